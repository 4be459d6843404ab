/* What the parsers of statements and of expressions share. */
#pragma once

#include "text/template/lexer.h"
#include "text/template/syntax.h"

enum { MOST_NESTING = 200 };

typedef struct {
    Arena *arena;
    const Lexeme *next;
    int line; /* for an error */
    int nesting;
    bool is_in_loop;
} Parser;

static inline bool is_next(const Parser *p, const char *word)
{
    return (p->next->kind == LEXEME_MARK || p->next->kind == LEXEME_NAME) &&
           is_same(p->next->spelling, (String){word, strlen(word)});
}

static inline const Lexeme *advance(Parser *p)
{
    stop_check(STEP);
    p->line = p->next->line;
    return p->next++;
}

static inline bool take(Parser *p, const char *word)
{
    return is_next(p, word) && advance(p);
}

static inline Syntax *new_syntax(Parser *p, SyntaxKind kind, const Syntax *a)
{
    Syntax syntax = {kind, p->line, .a = a};
    return arena_copy(p->arena, &syntax, 1, sizeof syntax);
}

static inline void add_part(Parser *p, Syntax *whole, const Syntax *part)
{
    vec_push(p->arena, &whole->parts, part);
}

static inline void nest(Parser *p)
{
    if (++p->nesting > MOST_NESTING)
        raise_error(ERR_TOO_LARGE, "it is nested more than %d deep", MOST_NESTING);
}

void parser_expect(Parser *p, const char *word);
Datum parser_name(Parser *p);
/* Takes the comma or the closing bracket before the item with this index, if there is one. */
bool parser_has_item(Parser *p, int index, const char *bracket);

typedef const Syntax *SyntaxRule(Parser *p);

SyntaxRule parser_expression;
SyntaxRule parser_disjunction; /* an expression without an inline if */
/* What `rule` reads, or a tuple of several with commas between them. */
const Syntax *parser_tuple(Parser *p, SyntaxRule *rule);
const Syntax *parser_filter(Parser *p, const Syntax *input);
