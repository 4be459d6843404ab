/* The cells of a table, from text as people write it. */
#pragma once

#include "server/codec/number.h"
#include "task/table.h"

enum { LONGEST_NUMERAL = 400 };

/* What a cell says, unless its column holds strings. */
typedef struct {
    enum { CELL_OTHER, CELL_MISSING, CELL_NUMBER } kind;
    Number number;
    /* The decimal mark that its spelling proves, or 0: a comma in 1,5 and a point in 1,234,567. */
    char mark;
    char doubt; /* the mark in 1,234 or 1.234, which may also be grouping thousands; or 0 */
    char plain[LONGEST_NUMERAL + 2];
} Cell;

/* A NUL follows `text`. A doubtful mark is read as the decimal one unless `mark` is the other. */
void cell_read(Cell *cell, String text, char mark);

/* These write a column's cell in a row. They return NULL, or what is wrong: "does not fit". */
const char *cell_put(char *row, const Column *column, const Cell *cell);
const char *cell_put_number(char *row, const Column *column, const Number *number);
const char *cell_put_missing(char *row, const Column *column);
void cell_put_string(Arena *arena, char *row, const Column *column, String text); /* copies it */

/* Raises "line 3, column 'age': 'x' is not a number". */
_Noreturn void cell_fail(const Columns *columns, const Column *column, const char *where,
                         String text, const char *problem);
