#include "ir/decoder/lengths.h"

#include "ir/ops/shared/algebra.h"

Rows rows_at(Builder *b, Expr *positions)
{
    return (Rows){positions, CALL(b, Size, positions)};
}

static bool has_fixed_shape(const Probes *p, int place)
{
    const Shape *near = probed_shape(p, PROBE_NEAR, place);
    for (ProbeKind kind = 1; kind < PROBE_COUNT; kind++)
        if (!shape_equal(probed_shape(p, kind, place), near))
            return false;
    return shape_is_static(near);
}

static Expr *as_constant(Builder *b, Probes *p, int place)
{
    const Tensor *near = probed_value(p, PROBE_NEAR, place);
    for (ProbeKind kind = 1; kind < PROBE_COUNT; kind++)
        if (!tensor_equal(probed_value(p, kind, place), near))
            return NULL;
    return ir_constant(b, near);
}

/* Each number is some base plus a multiple of the count of rows, as those of a shape are. */
static Expr *as_sizes(Builder *b, Probes *p, int place, const Rows *rows)
{
    const Tensor *one = probed_value(p, PROBE_SINGLE, place);
    const Tensor *two = probed_value(p, PROBE_NEAR, place);
    if (!dtype_in(one->dtype, INDEX_TYPES))
        return NULL;
    Tensor bases = tensor_new(p->b.arena, DT_I64, &one->shape);
    Tensor slopes = tensor_new(p->b.arena, DT_I64, &one->shape);
    for (int64_t i = 0; i < tensor_count(one); i++) {
        int64_t slope = checked_add(tensor_int(two, i), checked_mul(tensor_int(one, i), -1));
        int64_t base = checked_add(tensor_int(one, i), checked_mul(slope, -1));
        for (ProbeKind kind = 0; kind < PROBE_COUNT; kind++)
            if (tensor_int(probed_value(p, kind, place), i) !=
                checked_add(base, checked_mul(slope, p->at[kind].rows)))
                return NULL;
        ((int64_t *)bases.data)[i] = base;
        ((int64_t *)slopes.data)[i] = slope;
    }
    Expr *grown = ir_mul(b, ir_constant(b, &slopes), rows->count);
    return ir_cast(b, ir_add(b, grown, ir_constant(b, &bases)), one->dtype);
}

/* Whether its first `count` numbers, or with 0 one for each row, count on from the past. */
static bool counts_from_past(Probes *p, int place, int64_t count, double *offset)
{
    *offset = tensor_double(probed_value(p, PROBE_NEAR, place), 0) - (double)p->at[PROBE_NEAR].past;
    for (ProbeKind kind = 0; kind < PROBE_COUNT; kind++)
        for (int64_t i = 0; i < (count ? count : p->at[kind].rows); i++)
            if (tensor_double(probed_value(p, kind, place), i) !=
                (double)(p->at[kind].past + i) + *offset)
                return false;
    return true;
}

static Expr *positions_like(Builder *b, const Rows *rows, const Shape *shape, double offset)
{
    Expr *positions = CALL(b, Reshape, rows->positions, ir_ints(b, shape->dims, shape->rank));
    return ir_plus(b, positions, offset);
}

static Expr *as_positions(Builder *b, Probes *p, int place, const Rows *rows)
{
    Shape shape = *probed_shape(p, PROBE_SINGLE, place);
    DType dtype = p->walk.order.items[place]->type.dtype;
    double offset;
    if (row_axis(p, place) < 0 || shape_count(&shape) != 1 || !dtype_in(dtype, NUMBER_TYPES) ||
        !counts_from_past(p, place, 0, &offset) || offset != (double)(int32_t)offset)
        return NULL;
    shape.dims[row_axis(p, place)] = -1;
    return ir_cast(b, positions_like(b, rows, &shape, offset), dtype);
}

enum { SLICED, STARTS, ENDS, AXES, STEPS };

static const int *args_at(const Probes *p, int place)
{
    return p->walk.arg_places.items[place];
}

/* Whether it is a Slice of a weight along one axis, with no stride. */
static bool slices_table(const Probes *p, int place)
{
    const Expr *e = p->walk.order.items[place];
    double step = 1;
    return is_call(e, OP(Slice)) && p->sources[args_at(p, place)[SLICED]] == FROM_WEIGHTS &&
           has_fixed_shape(p, args_at(p, place)[STARTS]) &&
           shape_count(probed_shape(p, PROBE_NEAR, args_at(p, place)[STARTS])) == 1 &&
           (!call_arg(e, STEPS) || (is_known_scalar(e->args[STEPS], &step) && step == 1));
}

/* table[past : past + rows], and table[: past + rows][positions]. */
static Expr *as_lookup(Builder *b, Probes *p, int place, const Rows *rows)
{
    const Expr *e = p->walk.order.items[place];
    const int *args = args_at(p, place);
    double offset, start;
    if (slices_table(p, place) && row_axis(p, place) >= 0 &&
        counts_from_past(p, args[STARTS], 1, &offset) && offset >= 0)
        return CALL_WITH(b, Gather, ATTRS(b, INT_ATTR("axis", row_axis(p, place))), e->args[SLICED],
                         positions_like(b, rows, &SHAPE(-1), offset));
    if (!is_call(e, OP(Gather)) || !slices_table(p, args[0]) ||
        !is_known_scalar(e->args[0]->args[STARTS], &start) || start != 0 ||
        !grows_with_past(p, args[0]))
        return NULL;
    Expr *positions = as_positions(b, p, args[1], rows);
    return positions ? CALL_WITH(b, Gather, e->attrs, e->args[0]->args[SLICED], positions) : NULL;
}

/* A value with one number throughout, such as token types or a mask of the new rows. */
static Expr *as_fill(Builder *b, Probes *p, int place, const Rows *rows)
{
    const Tensor *single = probed_value(p, PROBE_SINGLE, place);
    if (tensor_count(single) != 1 || !dtype_in(single->dtype, NUMBER_TYPES | DT_SET(DT_BOOL)))
        return NULL;
    for (ProbeKind kind = 0; kind < PROBE_COUNT; kind++)
        for (int64_t i = 0; i < p->at[kind].rows; i++)
            if (tensor_double(probed_value(p, kind, place), i) != tensor_double(single, 0))
                return NULL;
    Shape shape = single->shape;
    shape.dims[row_axis(p, place)] = -1;
    return CALL(b, Expand, ir_constant(b, single),
                CALL(b, Shape, positions_like(b, rows, &shape, 0)));
}

Expr *from_rows(Builder *b, Probes *p, int place, const Rows *rows)
{
    if (!dtype_in(p->walk.order.items[place]->type.dtype, TENSOR_TYPES))
        return NULL;
    if (has_fixed_shape(p, place)) {
        Expr *constant = as_constant(b, p, place);
        return constant ? constant : as_sizes(b, p, place, rows);
    }
    Expr *made = as_lookup(b, p, place, rows);
    if (made || row_axis(p, place) < 0 || shape_count(probed_shape(p, PROBE_SINGLE, place)) != 1)
        return made;
    made = as_positions(b, p, place, rows);
    return made ? made : as_fill(b, p, place, rows);
}
