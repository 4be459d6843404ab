#include "ir/analysis/batch_rows.h"

#include <math.h>

#include "ir/graph/op.h"
#include "ir/graph/walk.h"
#include "ir/ops/shape/pad.h"
#include "ir/ops/shape/slice.h"

enum { NO_AXIS = -1, SEVERAL_AXES = -2, EVERY_COLUMN = -1 };

/* What a value has to do with the batch. Zeroed, it is the same for every row. */
typedef struct {
    /* Along its axis of rows, how many places in turn belong to one row. */
    int64_t run;
    /* Not 0 if it is made of `multiple` times the row's number, as in x[arange(batch), ...]. */
    int64_t multiple;
    int64_t column; /* the place on its last axis where those numbers are */
    bool counts;    /* it is known, and made from the size of the batch */
    bool is_veiled; /* and not only where it holds a multiple of that size, as in batch + 1 */
    /* A fault counts only if it reaches an output, since the value's shape may be all that does. */
    const Expr *culprit;
    const char *fault;
} Rows;

typedef struct {
    int64_t prime;
    const Expr *call;
    const Rows *args;
} Site;

/* A container's rows are in its items. */
static const Shape *item_shape(const Type *type)
{
    while (dtype_in(type->dtype, CONTAINER_TYPES))
        type = type->fields;
    return &type->shape;
}

static int row_axis(const Shape *shape, int64_t prime)
{
    int found = NO_AXIS;
    for (int axis = 0; axis < shape->rank; axis++)
        for (int64_t dim = shape->dims[axis]; dim > 0 && dim % prime == 0; dim /= prime)
            found = found == NO_AXIS ? axis : SEVERAL_AXES;
    return found;
}

static const Shape *arg_shape(const Site *site, int index)
{
    return item_shape(&site->call->args[index]->type);
}

static Rows faulty(const Site *site, const char *fault)
{
    return (Rows){.culprit = site->call, .fault = fault};
}

static Rows mixed(const Site *site)
{
    return faulty(site, "works across rows");
}

static bool holds_multiple(const Tensor *value, int64_t prime)
{
    for (int64_t i = 0; value && i < tensor_count(value); i++)
        if (tensor_double(value, i) != 0 && fmod(tensor_double(value, i), (double)prime) == 0)
            return true;
    return false;
}

static Rows uses_count(const Site *site)
{
    return faulty(site, "computes with the size of the batch");
}

/* Arithmetic on shapes is harmless until its result is used as data. */
static Rows follow_count(const Site *site)
{
    const Expr *call = site->call;
    bool shows = false;
    for (int i = 0; i < result_count(call); i++) {
        if (!result_type(call, i)->value)
            return uses_count(site);
        shows |= holds_multiple(result_type(call, i)->value, site->prime);
    }
    bool picks = IS_ONE_OF(call->op, OP(Gather), OP(Slice));
    bool copies = call->op->fusion == FUSE_VIEW || IS_ONE_OF(call->op, OP(Concat), OP(Cast));
    bool is_veiled = !picks && !(copies && shows);
    for (int i = 0; i < call->arg_count; i++)
        is_veiled |= site->args[i].is_veiled || (picks && i > 0 && site->args[i].counts);
    return (Rows){.counts = shows || is_veiled, .is_veiled = is_veiled};
}

static Rows number_rows(const Site *site)
{
    const Expr *range = site->call;
    int64_t run = range->type.shape.dims[0] / site->prime;
    double start, delta;
    if (!is_known_scalar(range->args[0], &start) || !is_known_scalar(range->args[2], &delta) ||
        start != 0 || delta < 1 || delta * (double)run > (double)MAX_ELEMENTS)
        return mixed(site);
    return (Rows){run, (int64_t)delta * run, EVERY_COLUMN};
}

static bool is_axis(const Expr *given, int64_t fallback, int axis, int rank)
{
    if (given && !given->type.value)
        return true;
    return axis_in(given ? tensor_int(given->type.value, 0) : fallback, rank) == axis;
}

/* Whether the call treats the places along that axis of an argument apart, given that its results
 * still have the axis. Operators that are not named here know only a first axis as their batch. */
static bool keeps_apart(const Expr *call, int arg, int axis)
{
    const Op *op = call->op;
    int rank = item_shape(&call->args[arg]->type)->rank;
    SliceBox box;
    Padding padding;
    if (op->fusion == FUSE_ELEMENTWISE ||
        IS_ONE_OF(op, OP(Transpose), OP(Concat), OP(Split), OP(Expand), OP(Tile), OP(Gather),
                  OP(GatherND), OP(ScatterND), OP(MatMul), OP(MatMulInteger),
                  OP(MatMulIntegerToFloat), OP(QLinearMatMul), OP(MatMulNBits), OP(QGemm),
                  OP(BiasAdd), OP(QuantizeLinear), OP(DequantizeLinear), OP(ReduceSum),
                  OP(ReduceMean), OP(ReduceProd), OP(ReduceMax), OP(ReduceMin), OP(ArgMax),
                  OP(ArgMin), OP(OneHot), OP(SplitToSequence), OP(SequenceConstruct),
                  OP(SequenceInsert), OP(SequenceAt), OP(ConcatFromSequence)))
        return true;
    if (IS_ONE_OF(op, OP(GatherElements),
                  OP(ScatterElements))) /* indices may cover only a corner */
        return call->args[0]->type.shape.dims[axis] == call->args[1]->type.shape.dims[axis] ||
               (arg > 0 && axis == axis_in(attr_int(call->attrs, "axis", 0), rank));
    if (IS_ONE_OF(op, OP(Softmax), OP(LogSoftmax), OP(Hardmax), OP(TopK)))
        return axis != axis_in(attr_int(call->attrs, "axis", -1), rank);
    if (IS_ONE_OF(op, OP(LayerNormalization), OP(RMSNormalization)))
        return arg > 0 || axis < axis_in(attr_int(call->attrs, "axis", -1), rank);
    if (IS_ONE_OF(op, OP(CumSum), OP(CumProd)))
        return !is_axis(call->args[1], 0, axis, rank);
    if (op == OP(DFT))
        return !is_axis(call_arg(call, 2), -2, axis, rank);
    if (IS_ONE_OF(op, OP(LSTM), OP(GRU), OP(RNN)))
        return axis == (rank > 1 && !attr_int(call->attrs, "layout", 0));
    if (op == OP(ReverseSequence))
        return arg > 0 || axis == attr_int(call->attrs, "batch_axis", 1);
    if (op == OP(Trilu))
        return axis < rank - 2;
    if (op == OP(Slice))
        return slice_of_call(call, &box) && box.step[axis] == 1;
    if (op == OP(Pad))
        return padding_of_call(call, &padding) && padding.before[axis] == 0;
    return axis == 0 &&
           !IS_ONE_OF(op, OP(EyeLike), OP(RoiAlign), OP(MaxRoiPool), OP(If), OP(Loop), OP(Scan));
}

/* The rows of the arguments from `first` on must lie alike, and as in the results. */
static Rows follow_in_place(const Site *site, int first, const Shape *result)
{
    int64_t run = 0, length = result->dims[row_axis(result, site->prime)];
    for (int i = first; i < site->call->arg_count; i++) {
        if (!site->args[i].run)
            continue;
        const Shape *shape = arg_shape(site, i);
        int axis = row_axis(shape, site->prime);
        if (!keeps_apart(site->call, i, axis) || shape->dims[axis] != length ||
            (run && run != site->args[i].run))
            return mixed(site);
        run = site->args[i].run;
    }
    return (Rows){run};
}

static Rows follow_view(const Site *site, const Shape *to)
{
    const Shape *from = arg_shape(site, 0);
    if (shape_count(from) == 0)
        return (Rows){0};
    int old_axis = row_axis(from, site->prime), axis = row_axis(to, site->prime);
    int64_t elements = site->args[0].run * shape_span(from, old_axis + 1, from->rank);
    int64_t after = shape_span(to, axis + 1, to->rank), run = elements / after;
    if (elements % after != 0 || to->dims[axis] / site->prime % run != 0)
        return faulty(site, "deals the elements of one row out to several");
    return (Rows){run};
}

/* Which coordinate of a gather's or scatter's indices picks the row, or NO_AXIS. */
static int64_t row_coordinate(const Site *site)
{
    const Expr *call = site->call;
    bool has_one = IS_ONE_OF(call->op, OP(Gather), OP(GatherElements), OP(ScatterElements));
    if (!has_one && !IS_ONE_OF(call->op, OP(GatherND), OP(ScatterND)))
        return NO_AXIS;
    const Shape *data = arg_shape(site, 0), *indices = arg_shape(site, 1);
    int axis = row_axis(data, site->prime);
    if (has_one)
        return axis == axis_in(attr_int(call->attrs, "axis", 0), data->rank) ? 0 : NO_AXIS;
    int64_t coordinate = axis - attr_int(call->attrs, "batch_dims", 0);
    return coordinate >= 0 && coordinate < indices->dims[indices->rank - 1] ? coordinate : NO_AXIS;
}

/* Indices may pick rows only by each row's own number. */
static Rows follow_indexed(const Site *site, int64_t coordinate)
{
    const Op *op = site->call->op;
    const Rows *data = &site->args[0], *indices = &site->args[1];
    const Shape *shape = arg_shape(site, 0);
    bool is_own = indices->column == EVERY_COLUMN ||
                  (indices->column == coordinate && IS_ONE_OF(op, OP(GatherND), OP(ScatterND)));
    if (!is_own || data->multiple || (data->run && data->run != indices->multiple) ||
        shape->dims[row_axis(shape, site->prime)] / site->prime != indices->multiple)
        return faulty(site, "can pick another row");
    if (IS_ONE_OF(op, OP(Gather), OP(GatherElements), OP(GatherND)))
        return follow_in_place(site, 1, &site->call->type.shape);
    Rows updates =
        site->args[2].multiple ? mixed(site) : follow_in_place(site, 1, arg_shape(site, 1));
    return updates.fault ? updates : (Rows){indices->multiple};
}

static bool has_negative(const Tensor *value)
{
    for (int64_t i = 0; value && i < tensor_count(value); i++)
        if (tensor_double(value, i) < 0)
            return true;
    return false;
}

/* The operators by which exporters make indices of the rows' numbers, which argument `arg` holds.
 */
static Rows follow_numbers(const Site *site, int arg, Rows rows)
{
    const Expr *call = site->call;
    const Op *op = call->op;
    rows.multiple = site->args[arg].multiple;
    rows.column = site->args[arg].column;
    if (op == OP(Cast))
        return rows;
    bool is_whole = rows.column == EVERY_COLUMN;
    if (is_whole && (op->fusion == FUSE_VIEW || IS_ONE_OF(op, OP(Expand), OP(Transpose), OP(Tile))))
        return rows;
    int last = item_shape(&call->type)->rank - 1;
    if (is_whole && op == OP(Concat) &&
        axis_in(attr_int(call->attrs, "axis", 0), last + 1) == last) {
        rows.column = 0;
        for (int i = 0; i < arg; i++)
            rows.column += arg_shape(site, i)->dims[last];
        return rows;
    }
    /* An offset from a request could reach into the next row. A fixed one that does so takes the
     * last row out of range, and the batch fails. */
    if (is_whole && op == OP(Add) && !site->args[!arg].run &&
        !has_negative(call->args[!arg]->type.value))
        return rows;
    double factor;
    if (is_whole && op == OP(Mul) && is_known_scalar(call->args[!arg], &factor) && factor >= 1 &&
        factor * (double)rows.multiple <= (double)MAX_ELEMENTS) {
        rows.multiple *= (int64_t)factor;
        return rows;
    }
    return faulty(site, "computes with a row's place in the batch");
}

static Rows follow_rows(const Site *site)
{
    const Expr *call = site->call;
    int64_t coordinate = row_coordinate(site);
    if (coordinate != NO_AXIS)
        return follow_indexed(site, coordinate);
    Rows rows = {0};
    for (int i = 0; i < result_count(call) && !rows.fault; i++) {
        const Shape *result = item_shape(result_type(call, i));
        rows = call->op->fusion == FUSE_VIEW ? follow_view(site, result)
                                             : follow_in_place(site, 0, result);
    }
    for (int i = 0; i < call->arg_count && !rows.fault; i++)
        if (site->args[i].multiple)
            return follow_numbers(site, i, rows);
    return rows;
}

/* Unless other axes are merged into that of the rows, all places along it stay alike. */
static Rows follow_filled_view(const Site *site, const Shape *to)
{
    const Shape *from = arg_shape(site, 0);
    int old_axis = row_axis(from, site->prime), axis = row_axis(to, site->prime);
    if (shape_count(from) == 0 ||
        (shape_span(to, 0, axis) % shape_span(from, 0, old_axis) == 0 &&
         shape_span(to, axis + 1, to->rank) % shape_span(from, old_axis + 1, from->rank) == 0))
        return (Rows){0};
    Rows filled = {.run = from->dims[old_axis] / site->prime};
    return follow_view(&(Site){site->prime, site->call, &filled}, to);
}

/* No argument has rows. A value that was only filled to the size of the batch must stay the same
 * in every row; the first rows of a table are not. */
static Rows follow_filling(const Site *site)
{
    const Expr *call = site->call;
    const Shape *result = item_shape(result_type(call, 0));
    int axis = row_axis(result, site->prime);
    bool is_filled = false;
    for (int i = 0; i < call->arg_count; i++) {
        int from = call->args[i] ? row_axis(arg_shape(site, i), site->prime) : NO_AXIS;
        if (from == NO_AXIS)
            continue;
        if (axis == NO_AXIS && i == 0 &&
            IS_ONE_OF(call->op, OP(Gather), OP(ReduceMax), OP(ReduceMin)))
            return (Rows){0}; /* any row stands for all */
        if (from < 0 || axis < 0)
            return uses_count(site);
        if (call->op->fusion == FUSE_VIEW)
            return follow_filled_view(site, result);
        if (!keeps_apart(call, i, from) || row_coordinate(site) != NO_AXIS ||
            arg_shape(site, i)->dims[from] != result->dims[axis])
            return mixed(site);
        is_filled = true;
    }
    if (axis == NO_AXIS || is_filled || IS_ONE_OF(call->op, OP(Expand), OP(ConstantOfShape)))
        return (Rows){0};
    if (call->op != OP(Tile))
        return uses_count(site);
    int64_t period = arg_shape(site, 0)->dims[axis];
    return (Rows){period > 1 ? period : 0};
}

/* Whether the size of the batch, in an argument that decides the shape, only gives it its rows. */
static bool sizes_its_rows(const Site *site)
{
    const Expr *call = site->call;
    const Shape *result = item_shape(result_type(call, 0));
    int axis = row_axis(result, site->prime);
    if (axis >= 0 && call->op == OP(Slice))
        return shape_count(arg_shape(site, 1)) == 1 &&
               is_axis(call_arg(call, 3), 0, axis, result->rank);
    return axis >= 0 &&
           (call->op->fusion == FUSE_VIEW ||
            IS_ONE_OF(call->op, OP(Expand), OP(ConstantOfShape), OP(Tile), OP(Range), OP(Resize)));
}

static Rows follow_shape(const Site *site)
{
    bool is_veiled = site->args[0].fault; /* it may have a row more than the batch */
    return (Rows){.counts = is_veiled || holds_multiple(site->call->type.value, site->prime),
                  .is_veiled = is_veiled};
}

static Rows follow_call(const Site *site)
{
    const Expr *call = site->call;
    if (call->op->flags & OP_SHAPE_ONLY && call->type.value)
        return follow_shape(site);
    bool has_rows = false, counts = false, is_sized = false;
    for (int i = 0; i < call->arg_count; i++) {
        if (site->args[i].fault)
            return site->args[i];
        has_rows |= site->args[i].run != 0;
        *(is_shape_arg(call->op, i) ? &is_sized : &counts) |= site->args[i].counts;
    }
    for (int i = 0; i < result_count(call); i++) {
        const Shape *shape = item_shape(result_type(call, i));
        if (!shape_is_static(shape))
            return faulty(site, "has a shape that only running it tells");
        int axis = row_axis(shape, site->prime);
        if (axis == SEVERAL_AXES || (axis == NO_AXIS && has_rows))
            return mixed(site);
    }
    if (counts)
        return follow_count(site);
    if (is_sized && !sizes_its_rows(site))
        return uses_count(site);
    if (call->op == OP(Range) && row_axis(&call->type.shape, site->prime) == 0)
        return number_rows(site);
    return has_rows ? follow_rows(site) : follow_filling(site);
}

static Rows follow(const Site *site)
{
    const Expr *e = site->call;
    if (e->kind == EXPR_CALL)
        return follow_call(site);
    if (e->kind == EXPR_VAR && dtype_in(e->type.dtype, TENSOR_TYPES)) {
        require(row_axis(&e->type.shape, site->prime) == 0,
                "the rows of input '%s' cannot be told from its other axes", e->name);
        return (Rows){.run = 1};
    }
    if (e->kind != EXPR_TUPLE_GET_ITEM)
        return (Rows){0};
    if (is_call(e->args[0], OP(MaxPool)) && e->index == 1 && site->args[0].run)
        return (Rows){.culprit = e->args[0], .fault = "counts its indices through the whole batch"};
    return site->args[0];
}

static const char *output_fault(Arena *arena, const Type *type, const Rows *rows, int64_t prime)
{
    const Expr *culprit = rows->culprit;
    if (culprit && culprit->origin.count)
        return arena_printf(arena, "%s in node '%.200s' %s", culprit->op->name,
                            culprit->origin.items[0], rows->fault);
    if (culprit)
        return arena_printf(arena, "%s %s", culprit->op->name, rows->fault);
    if (!dtype_in(type->dtype, TENSOR_TYPES) || row_axis(&type->shape, prime) != 0 ||
        type->shape.dims[0] != prime)
        return "its first axis is not the batch";
    return rows->multiple ? "it holds a row's place in the batch" : NULL;
}

RowsFault rows_find_fault(Builder *b, Unrolled graph, int64_t rows)
{
    Arena *arena = b->arena;
    Expr *outputs = graph.root;
    Walk walk = ir_walk(arena, ir_tuple(b, (Expr *[]){outputs, graph.decisions}, 2), 0);
    Rows *known = ARENA_NEW(arena, Rows, walk.order.count);
    for (int i = 0; i < walk.order.count; i++) {
        const Expr *e = walk.order.items[i];
        const int *places = walk.arg_places.items[i];
        Rows *args = ARENA_NEW(arena, Rows, e->arg_count);
        for (int k = 0; places && k < e->arg_count; k++)
            args[k] = places[k] < 0 ? (Rows){0} : known[places[k]];
        known[i] = follow(&(Site){rows, e, args});
    }
    for (int i = 0; i < graph.decisions->arg_count; i++) {
        const Rows *decision = &known[walk_place(&walk, graph.decisions->args[i])];
        if (decision->counts || decision->fault)
            return (RowsFault){-1, "the size of the batch decides an If, a Loop or a Scan"};
    }
    for (int i = 0; i < outputs->arg_count; i++) {
        const Expr *output = outputs->args[i];
        const char *reason =
            output_fault(arena, &output->type, &known[walk_place(&walk, output)], rows);
        if (reason)
            return (RowsFault){i, reason};
    }
    return (RowsFault){0};
}
