/* Rows to a model's inputs: one for each column, or a matrix of them. */
#include <string.h>

#include "ir/graph/op.h"
#include "ir/graph/walk.h"
#include "task/feeder.h"
#include "task/ports.h"
#include "task/table.h"

enum { ROWS_PER_RUN = 1024, CELLS_PER_RUN = 1 << 20 };

#define CELL_TYPES (NUMBER_TYPES | DT_SET(DT_BOOL) | DT_SET(DT_STRING))

static bool is_classical(Arena *arena, const Module *module)
{
    Arena *scratch = arena_child(arena);
    Walk walk = ir_walk(scratch, module->main, 0);
    bool found = false;
    for (int i = 0; i < walk.order.count; i++) {
        const Expr *e = walk.order.items[i];
        const char *domain = e->kind == EXPR_CALL ? e->op->domain : NULL;
        found |= is_call(e, OP(AsRows)) || (domain && strcmp(domain, DOMAIN_ML) == 0);
    }
    arena_free(scratch);
    return found;
}

/* How many columns the input holds. */
static int64_t input_width(Arena *arena, const Task *task, Ports ports, const Port *port)
{
    int rank = port->type.shape.rank, named = task->spec.features.count;
    const char *shown = ports_text(arena, task, (Ports){&port, 1});
    require(dtype_in(port->type.dtype, CELL_TYPES) && rank != 0 && rank <= 2 &&
                (rank != 1 || port_dim(port, 0) <= 1) &&
                port_dim(port, 0) == port_dim(ports.items[0], 0),
            "rows fill inputs of [rows] or [rows, columns], and it has %s", shown);
    int64_t width = rank == 1 ? 1 : port_dim(port, 1);
    if (width == UNKNOWN_DIM && ports.count == 1 && named)
        return named;
    require(width > 0 && (named || width == 1 || ports.count == 1),
            "the columns of its input %s are not known; \"features\" in an inferd.json beside it "
            "can name them",
            shown);
    require(named || width == 1 || !dtype_in(port->type.dtype, INTEGER_TYPES) ||
                is_classical(arena, model_module(task->model)),
            "its input %s looks like token ids; if those are columns, \"features\" in an "
            "inferd.json beside it can name them",
            shown);
    return width;
}

static void add_input(Arena *arena, Columns *columns, const Port *port, int64_t width)
{
    require(width <= MAX_COLUMNS - columns->all.count, "it has more than %d columns", MAX_COLUMNS);
    vec_push(arena, &columns->inputs, (ColumnInput){port, columns->all.count, (int)width});
    for (int64_t i = 0; i < width; i++) {
        vec_push(arena, &columns->all,
                 (Column){width == 1 ? port->name : NULL, port->type.dtype, columns->row_bytes});
        columns->row_bytes += dtype_size(port->type.dtype);
    }
}

static const void *bind_rows(Arena *arena, const Task *task)
{
    Names features = task->spec.features;
    Ports ports = task_inputs(arena, task);
    require(ports.count > 0, "it has no inputs");
    require(features.count || !task->spec.tokenizer, "it takes text, through its tokenizer");
    Columns *columns = ARENA_NEW(arena, Columns, 1);
    for (int i = 0; i < ports.count; i++)
        add_input(arena, columns, ports.items[i], input_width(arena, task, ports, ports.items[i]));
    require(!features.count || features.count == columns->all.count,
            "there are %d features, but the model takes %d columns: %s", features.count,
            columns->all.count, ports_text(arena, task, ports));
    for (int i = 0; i < features.count; i++)
        columns->all.items[i].name = features.items[i];
    columns->has_names = columns->all.items[0].name;
    /* A header of strings could not be told from a row of them. */
    columns->goes_by_position =
        !features.count && ports.count == 1 && ports.items[0]->type.dtype != DT_STRING;
    columns_index(arena, columns);
    columns_read_graph(arena, columns, model_module(task->model));
    return columns;
}

char *table_add_row(Arena *arena, Table *table, int line)
{
    if (table->rows.count == MAX_ROWS)
        raise_error(ERR_TOO_LARGE, "there are more than %d rows, which is the limit", MAX_ROWS);
    char *cells = arena_zeroed(arena, table->columns->row_bytes, 1);
    vec_push(arena, &table->rows, (Row){cells, line});
    return cells;
}

void table_ignore_column(Arena *arena, Table *table, const char *name)
{
    Names known = {table->ignored_columns.items, table->ignored_columns.count};
    if (known.count < MOST_IGNORED && names_find(known, name) < 0)
        vec_push(arena, &table->ignored_columns, arena_string(arena, name, strlen(name)));
}

static void prepare_rows(Arena *arena, Feed *feed)
{
    (void)arena;
    int most = MIN(ROWS_PER_RUN, CELLS_PER_RUN / task_columns(feed->task)->all.count);
    for (int i = 0; i < feed->items->count; i++)
        feed->fits[i].most_together = most;
}

static void fill_rows(Arena *arena, const Feed *feed, ItemGroup *group)
{
    const Columns *columns = task_columns(feed->task);
    const Row *rows = feed->items->table->rows.items;
    for (int i = 0; i < columns->inputs.count; i++) {
        const ColumnInput *input = &columns->inputs.items[i];
        const Type *type = &input->port->type;
        Shape shape =
            type->shape.rank == 1 ? SHAPE(group->count) : SHAPE(group->count, input->width);
        Tensor tensor = tensor_new(arena, type->dtype, &shape);
        size_t offset = columns->all.items[input->first].offset;
        size_t bytes = (size_t)input->width * dtype_size(type->dtype);
        char *out = tensor.data;
        for (int row = 0; row < group->count; row++)
            out = mempcpy(out, rows[group->places[row]].cells + offset, bytes);
        vec_push(arena, &group->inputs, (NamedTensor){input->port->name, tensor});
    }
}

static const char *describe_row(Arena *arena, const Items *items, int place)
{
    int line = items->table->rows.items[place].line;
    return line ? arena_printf(arena, "line %d", line) : arena_printf(arena, "rows[%d]", place);
}

const Feeder row_feeder = {bind_rows, prepare_rows, fill_rows, describe_row};
