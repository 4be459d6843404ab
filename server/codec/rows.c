/* Rows in JSON. */
#include "server/codec/rows.h"

#include <string.h>

#include "ir/support/stop.h"
#include "server/codec/cells.h"
#include "server/codec/cursor.h"

typedef struct {
    Arena *arena; /* the table's; the ambient one lasts for one row */
    const Value *rows;
    Table *table;
    /* The keys of the last object and their columns, as the next will most likely have the same. */
    Arena *key_arena;
    Names keys;
    const Column **matched;
} RowReader;

typedef struct {
    String key;
    Value value;
} Member;

typedef VEC(Member) Members;

static const char *row_name(const RowReader *reader)
{
    return arena_printf(json_arena(), "rows[%d]", reader->table->rows.count - 1);
}

/* A value that is no string or container, as JSON has it. */
static String scalar_text(const Value *value, char buffer[DOUBLE_TEXT_MAX + 1])
{
    if (value->is_text)
        return (String){value->text.begin, (size_t)(value->text.end - value->text.begin)};
    char *end = value->kind == VALUE_INTEGER  ? write_signed(buffer, value->integer)
                : value->kind == VALUE_NUMBER ? write_double(buffer, value->number)
                : value->kind == VALUE_NULL   ? stpcpy(buffer, "null")
                                              : stpcpy(buffer, value->boolean ? "true" : "false");
    *end = '\0';
    return (String){buffer, (size_t)(end - buffer)};
}

static void put_value(const RowReader *reader, char *row, const Column *column, const Value *value)
{
    if (column->is_unused)
        return;
    require(value->kind != VALUE_LIST && value->kind != VALUE_OBJECT,
            "%s: a row holds numbers, strings, booleans and nulls, not %s", row_name(reader),
            value_kind(value));
    char buffer[DOUBLE_TEXT_MAX + 1];
    bool is_string = value->kind == VALUE_STRING;
    String text = is_string ? value_bytes(value, "rows") : scalar_text(value, buffer);
    const char *problem = NULL;
    Cell cell;
    if (value->kind == VALUE_NULL || (value->kind == VALUE_NUMBER && *text.bytes == 'N')) {
        problem = cell_put_missing(row, column);
    } else if (column->dtype == DT_STRING) {
        if (is_string)
            cell_put_string(reader->arena, row, column, text);
        else
            problem = "is not a string";
    } else if (is_string || value->kind == VALUE_BOOLEAN) {
        text.bytes = arena_string(json_arena(), text.bytes, text.length);
        cell_read(&cell, text, '.');
        problem =
            memchr(text.bytes, ',', text.length) ? "is not a number" : cell_put(row, column, &cell);
    } else {
        problem = number_scan(text.bytes, text.bytes + text.length, &cell.number) ==
                          text.bytes + text.length
                      ? cell_put_number(row, column, &cell.number)
                      : "is not a number";
    }
    if (problem)
        cell_fail(reader->table->columns, column, row_name(reader), text, problem);
}

static void read_list(const RowReader *reader, char *row, const Value *list)
{
    const Columns *columns = reader->table->columns;
    Cursor values = {*list};
    while (cursor_next(&values))
        if (values.count <= columns->all.count)
            put_value(reader, row, &columns->all.items[values.count - 1], &values.item);
    require(values.count == columns->all.count, "%s has %d values, and the model takes %d%s%s",
            row_name(reader), values.count, columns->all.count, columns->has_names ? ": " : "",
            columns->has_names ? columns_text(json_arena(), columns) : "");
}

static bool has_last_keys(const RowReader *reader, Members members)
{
    if (!reader->matched || members.count != reader->keys.count)
        return false;
    for (int i = 0; i < members.count; i++) {
        const char *last = reader->keys.items[i];
        if (!string_equal(members.items[i].key, (String){last, strlen(last)}))
            return false;
    }
    return true;
}

static void match_keys(RowReader *reader, Members members)
{
    arena_reset(reader->key_arena);
    const char **keys = ARENA_NEW(reader->key_arena, const char *, members.count);
    for (int i = 0; i < members.count; i++) {
        String key = members.items[i].key;
        keys[i] = arena_string(reader->key_arena, key.bytes, key.length);
        require(strlen(keys[i]) == key.length, "%s: a key has a NUL character", row_name(reader));
    }
    reader->keys = (Names){keys, members.count};
    reader->matched =
        columns_match(reader->key_arena, reader->table->columns, reader->keys, row_name(reader));
    for (int i = 0; i < members.count; i++)
        if (!reader->matched[i])
            table_ignore_column(reader->arena, reader->table, keys[i]);
}

static void read_object(RowReader *reader, char *row, const Value *object)
{
    const Columns *columns = reader->table->columns;
    require(columns->has_names,
            "%s: the model's columns have no names, so a row is a list of %d values; "
            "\"features\" in an inferd.json beside it can name them",
            row_name(reader), columns->all.count);
    Members members = {0};
    for (Cursor cursor = {*object}; cursor_next(&cursor);) {
        if (cursor.count > MAX_COLUMNS)
            raise_error(ERR_TOO_LARGE, "%s has more than %d columns", row_name(reader),
                        MAX_COLUMNS);
        vec_push(json_arena(), &members, (Member){cursor.key, cursor.item});
    }
    if (!has_last_keys(reader, members))
        match_keys(reader, members);
    for (int i = 0; i < members.count; i++)
        if (reader->matched[i])
            put_value(reader, row, reader->matched[i], &members.items[i].value);
}

static void read_row(RowReader *reader, const Value *value)
{
    const Columns *columns = reader->table->columns;
    char *row = table_add_row(reader->arena, reader->table, 0);
    stop_check(16 * (int64_t)columns->all.count);
    if (value->kind == VALUE_OBJECT)
        read_object(reader, row, value);
    else if (value->kind == VALUE_LIST)
        read_list(reader, row, value);
    else if (columns->all.count == 1)
        put_value(reader, row, columns->all.items, value);
    else
        raise_error(ERR_INVALID, "%s: expected an object or a list, got %s", row_name(reader),
                    value_kind(value));
}

/* A list of plain values is one row, unless the model has just one column. */
static bool is_one_row(const Value *rows, const Columns *columns)
{
    Cursor cursor = {*rows};
    return rows->kind != VALUE_LIST ||
           (columns->all.count > 1 && cursor_next(&cursor) && cursor.item.kind != VALUE_LIST &&
            cursor.item.kind != VALUE_OBJECT);
}

static void read_rows(void *context)
{
    RowReader *reader = context;
    if (is_one_row(reader->rows, reader->table->columns)) {
        read_row(reader, reader->rows);
        return;
    }
    for (Cursor cursor = {*reader->rows}; cursor_next(&cursor); arena_reset(json_arena()))
        read_row(reader, &cursor.item);
}

Items rows_from_json(const Value *rows, const Task *task)
{
    task_require_items(task, ITEM_ROW);
    Arena *arena = json_arena();
    Table *table = ARENA_NEW(arena, Table, 1);
    table->columns = task_columns(task);
    RowReader reader = {arena, rows, table, arena_child(arena)};
    Error err;
    ambient_arena_set(arena_child(arena));
    bool done = attempt(read_rows, &reader, &err);
    ambient_arena_set(arena);
    if (!done)
        raise_again(&err);
    return (Items){ITEM_ROW, table->rows.count, .table = table};
}

void columns_to_json(json_t *object, const Task *task)
{
    const Columns *columns = task_columns(task);
    if (!columns)
        return;
    json_t *list = json_array();
    for (int i = 0; i < columns->all.count; i++)
        json_add(list, json_pack("{so ss}", "name", json_text(columns->all.items[i].name),
                                 "datatype", dtype_name(columns->all.items[i].dtype)));
    json_put(object, "columns", list);
}

void ignored_to_json(json_t *reply, const Items *items)
{
    const Table *table = items && items->kind == ITEM_ROW ? items->table : NULL;
    if (!table || table->ignored_columns.count + table->ignored_lines.count == 0)
        return;
    json_t *columns = json_array(), *lines = json_array();
    for (int i = 0; i < table->ignored_columns.count; i++)
        json_add(columns, json_text(table->ignored_columns.items[i]));
    for (int i = 0; i < table->ignored_lines.count; i++)
        json_add(lines, json_integer(table->ignored_lines.items[i]));
    json_put(reply, "ignored", json_pack("{so so}", "columns", columns, "lines", lines));
}
