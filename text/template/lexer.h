/* A template's source as lexemes, with the white space around its tags already trimmed. */
#pragma once

#include "text/template/datum.h"

typedef enum {
    LEXEME_END,
    LEXEME_TEXT,  /* between tags */
    LEXEME_MARK,  /* an operator, a bracket or a tag's delimiter */
    LEXEME_NAME,  /* or a keyword */
    LEXEME_VALUE, /* a number or a string */
} LexemeKind;

typedef struct {
    LexemeKind kind;
    int line;
    String spelling;
    Datum value;
} Lexeme;

/* The list is in `scratch`, and what it points to in `arena`. *line follows the work, so that the
 * catcher of an error can name it. */
const Lexeme *template_lex(Arena *arena, Arena *scratch, String source, int *line);
