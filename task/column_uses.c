/* What a model's graph tells of its columns: which it reads, and how each says "missing". */
#include <math.h>
#include <string.h>

#include "ir/graph/op.h"
#include "ir/graph/walk.h"
#include "ir/ops/ml/ml.h"
#include "task/table.h"

typedef struct {
    Arena *arena;
    Columns *columns;
    Map inputs; /* from a Var to its ColumnInput */
} Uses;

static int64_t width_of(const Expr *e)
{
    const Shape *shape = &e->type.shape;
    return shape->rank == 1 ? 1 : shape->rank == 2 ? shape->dims[1] : UNKNOWN_DIM;
}

static bool is_along_columns(const Expr *call)
{
    int64_t axis = attr_int(call->attrs, "axis", 0);
    return call->type.shape.rank == 2 && (axis == 1 || axis == -1);
}

/* The model's column that is column `at` of the value, if it was only moved there; or NULL. */
static Column *source_of(const Uses *uses, const Expr *e, int64_t at)
{
    while (e->kind == EXPR_CALL) {
        const Expr *from = call_arg(e, 0);
        if (e->op == OP(Concat) && is_along_columns(e)) {
            for (int i = 1; i < e->arg_count && width_of(from) >= 0 && at >= width_of(from); i++) {
                at -= width_of(from);
                from = e->args[i];
            }
        } else if (e->op == OP(ArrayFeatureExtractor) ||
                   (e->op == OP(Gather) && is_along_columns(e))) {
            const Tensor *picks = e->args[1]->type.value;
            if (!picks || at >= tensor_count(picks))
                return NULL;
            at = tensor_int(picks, at);
        } else if ((e->op != OP(Cast) && e->op->fusion != FUSE_VIEW) ||
                   width_of(from) != width_of(e)) {
            return NULL;
        }
        if (at < 0 || at >= width_of(from))
            return NULL;
        e = from;
    }
    const ColumnInput *input = map_get(&uses->inputs, e);
    return input && at < input->width ? &uses->columns->all.items[input->first + at] : NULL;
}

/* `mark` is one value, which stands for a missing one in all columns of x. */
static void mark_missing(const Uses *uses, const Expr *x, const Tensor *mark)
{
    for (int64_t at = 0; at < MIN(width_of(x), MAX_COLUMNS); at++) {
        Column *column = source_of(uses, x, at);
        if (!column || column->missing ||
            (column->dtype == DT_STRING) != (mark->dtype == DT_STRING))
            continue;
        Tensor cell = tensor_as(uses->arena, mark, column->dtype);
        if (mark->dtype == DT_STRING || tensor_double(&cell, 0) == tensor_double(mark, 0))
            column->missing = tensor_clone(uses->arena, &cell).data;
    }
}

/* An Imputer is imported as Where(Equal(x, mark), filling, x). For strings skl2onnx writes the
 * same, with a LabelEncoder of one key as the test. */
static void read_imputer(const Uses *uses, const Module *module, const Expr *where)
{
    const Expr *test = where->args[0], *x = where->args[2];
    const FileNode *node =
        where->origin.count ? map_get(&module->nodes, where->origin.items) : NULL;
    if (node && strcmp(node->op_type, "Imputer") == 0 && is_call(test, OP(Equal)) &&
        test->args[1]->type.value)
        mark_missing(uses, x, test->args[1]->type.value);
    const Expr *encoder = is_call(test, OP(Cast)) ? test->args[0] : NULL;
    if (!is_call(encoder, OP(LabelEncoder)) || encoder->args[0] != x)
        return;
    Tensor keys = attr_vector(encoder->attrs, "keys_strings");
    if (tensor_count(&keys) == 1)
        mark_missing(uses, x, &keys);
}

/* An encoder that was fitted on missing values has Python's word for them as a category. */
static void read_encoder(const Uses *uses, const Expr *encoder, const char *list)
{
    Strings categories = attr_strings(encoder->attrs, list);
    for (int64_t i = 0; i < categories.count; i++)
        if (strcmp(categories.items[i].bytes, "nan") == 0)
            mark_missing(uses, encoder->args[0],
                         &(Tensor){DT_STRING, SCALAR_SHAPE, (void *)&categories.items[i]});
}

static const void *usual_missing(Arena *arena, DType dtype)
{
    if (dtype == DT_STRING)
        return arena_copy(arena, &(String){"", 0}, 1, sizeof(String));
    if (!dtype_in(dtype, FLOAT_TYPES))
        return NULL;
    void *cell = arena_zeroed(arena, 1, sizeof(double));
    convert_elements(dtype, cell, DT_F64, &(double){NAN}, 1);
    return cell;
}

void columns_read_graph(Arena *arena, Columns *columns, const Module *module)
{
    Arena *scratch = arena_child(arena);
    Uses uses = {arena, columns};
    for (int i = 0; i < columns->inputs.count; i++)
        map_put(scratch, &uses.inputs, columns->inputs.items[i].port->value,
                &columns->inputs.items[i]);
    Walk walk = ir_walk(scratch, function_body(module->main), 0);
    for (int i = 0; i < walk.order.count; i++) {
        const Expr *e = walk.order.items[i];
        if (is_call(e, OP(Where)))
            read_imputer(&uses, module, e);
        else if (is_call(e, OP(OneHotEncoder)))
            read_encoder(&uses, e, "cats_strings");
        else if (is_call(e, OP(LabelEncoder)))
            read_encoder(&uses, e, "keys_strings");
    }
    for (int i = 0; i < columns->inputs.count; i++) {
        const ColumnInput *input = &columns->inputs.items[i];
        const void *usual = usual_missing(arena, input->port->type.dtype);
        bool is_unused = walk_place(&walk, input->port->value) < 0;
        for (int k = input->first; k < input->first + input->width; k++) {
            Column *column = &columns->all.items[k];
            column->missing = column->missing ? column->missing : usual;
            column->is_unused = is_unused;
        }
    }
    arena_free(scratch);
}
