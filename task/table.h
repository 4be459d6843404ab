/* The columns that a model takes, and rows of them. */
#pragma once

#include "task/task.h"

/* A spreadsheet holds as many rows, and fewer columns. */
enum { MAX_ROWS = 1 << 20, MAX_COLUMNS = 1 << 16, MOST_IGNORED = 100 };

typedef struct {
    const char *name; /* NULL if the columns have none */
    DType dtype;
    size_t offset;       /* of its cell in a row */
    const void *missing; /* the cell that says so to the model, or NULL if none does */
    bool is_unused;      /* no output depends on it, so it may be left out */
} Column;

/* `width` columns from `first` on. */
typedef struct {
    const Port *port;
    int first, width;
} ColumnInput;

typedef struct {
    VEC(Column) all;
    VEC(ColumnInput) inputs;
    size_t row_bytes;
    bool has_names;
    bool goes_by_position; /* a CSV's header need not name them */
    Dict by_name, by_loose_name;
} Columns;

typedef struct {
    char *cells; /* not aligned */
    int line;    /* in its CSV, or 0 */
} Row;

typedef struct Table {
    const Columns *columns;
    VEC(Row) rows;
    /* The first MOST_IGNORED of each, so that a reply can own up to them. */
    VEC(const char *) ignored_columns;
    VEC(int) ignored_lines;
} Table;

/* NULL if the model takes no rows. */
static inline const Columns *task_columns(const Task *task)
{
    return task->parts[ITEM_ROW];
}

/* Returns the new row's cells, zeroed. Raises past the limit. */
char *table_add_row(Arena *arena, Table *table, int line);
void table_ignore_column(Arena *arena, Table *table, const char *name);

/* Of column_names.c. */
void columns_index(Arena *arena, Columns *columns);
/* The column that a name stands for, or NULL. */
const Column *columns_find(const Columns *columns, const char *name);
/* The column of each name, or NULL for one to ignore. Raises if one is missing or doubled. */
const Column **columns_match(Arena *arena, const Columns *columns, Names names, const char *where);
const char *columns_text(Arena *arena, const Columns *columns); /* "'age', 'income'" */

/* Of column_uses.c. Sets `missing` and `is_unused` by what the graph does with each column. */
void columns_read_graph(Arena *arena, Columns *columns, const Module *module);
