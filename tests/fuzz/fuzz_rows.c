/* A CSV, or a JSON body with rows, into columns with names and columns without. */
#include <string.h>

#include "ir/support/utf8.h"
#include "server/codec/rows.h"
#include "task/table.h"
#include "tests/fuzz/trial.h"

typedef struct {
    Column columns[5];
    int count;
    bool goes_by_position;
} Layout;

static const float missing_number = __builtin_nanf("");
static const String missing_text = {"", 0};

static const Layout layouts[] = {
    {{{"a", DT_F32, .missing = &missing_number},
      {"b", DT_I8},
      {"c d", DT_STRING, .missing = &missing_text},
      {"e", DT_BOOL, .is_unused = true},
      {"f", DT_F16}},
     5},
    {{{NULL, DT_F32, .missing = &missing_number}, {NULL, DT_F64}}, 2, true},
    {{{"a", DT_U64}}, 1, true},
};

static const Layout *layout;

static const Columns *make_columns(Arena *arena)
{
    Columns *columns = ARENA_NEW(arena, Columns, 1);
    for (int i = 0; i < layout->count; i++) {
        vec_push(arena, &columns->all, layout->columns[i]);
        columns->all.items[i].offset = columns->row_bytes;
        columns->row_bytes += dtype_size(layout->columns[i].dtype);
    }
    columns->has_names = layout->columns[0].name;
    columns->goes_by_position = layout->goes_by_position;
    columns_index(arena, columns);
    return columns;
}

/* Every string outlives the reading and is UTF-8, and rows keep their order. */
static void check_table(const Table *table)
{
    for (int i = 0; i < table->rows.count; i++) {
        const Row *row = &table->rows.items[i];
        if (i > 0 && row->line && row->line <= row[-1].line)
            abort();
        for (int k = 0; k < table->columns->all.count; k++) {
            const Column *column = &table->columns->all.items[k];
            String text = missing_text;
            if (column->dtype == DT_STRING)
                memcpy(&text, row->cells + column->offset, sizeof text);
            if (!text.bytes || !utf8_valid(text.bytes, text.length))
                abort();
        }
    }
}

static void read_table(String input)
{
    Task task = {.parts[ITEM_ROW] = make_columns(json_arena())};
    Items items =
        *input.bytes == '{'
            ? rows_from_json(field_required(document_parse(input.bytes, input.length), "rows", ""),
                             &task)
            : rows_from_csv(input, &task);
    check_table(items.table);
    ignored_to_json(json_object(), &items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (layout = layouts; layout < layouts + COUNT_OF(layouts); layout++)
        try_text(read_table, data, size);
    return 0;
}
