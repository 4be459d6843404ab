/* Gather from a table that is narrow, or that a product reads too, as tied embeddings are. Its rows
 * are read from the packed form, so that the table is held once. */
#include <string.h>

#include "ir/graph/walk.h"
#include "ir/ops/quantized/nbits.h"
#include "ir/ops/shared/elements.h"
#include "runtime/lower/nbits.h"

enum { PIECE = 256 }; /* of a row */
enum { CELL = 4 };    /* bytes, of codes */
enum { OPERAND_INDICES, OPERAND_Y, OPERAND_SCRATCH };

typedef struct {
    Panels table; /* a row of the table is a column here */
    size_t length, rows;
    Tensor indices; /* but for its data */
    DType dtype;
} Lookup;

static void run_lookup(const void *params, void *const *operands)
{
    const Lookup *p = params;
    Tensor indices = p->indices;
    indices.data = operands[OPERAND_INDICES];
    float *slab = operands[OPERAND_SCRATCH], piece[PIECE];
    char *y = operands[OPERAND_Y];
    for (int64_t i = 0, count = tensor_count(&indices); i < count; i++) {
        size_t row = (size_t)index_in(tensor_int(&indices, i), (int64_t)p->rows);
        size_t lane = row % gemm_kernels()->panel, width = panel_width(p->rows, row - lane);
        for (size_t first = 0; first < p->length; first += PIECE) {
            size_t length = size_min(PIECE, p->length - first);
            stop_check(PIECE);
            panels_expand(&p->table, p->length, p->rows, row - lane, first, length, slab);
            for (size_t j = 0; j < length; j++)
                piece[j] = slab[j * width + lane];
            convert_elements(p->dtype, y, DT_F32, piece, (int64_t)length);
            y += length * dtype_size(p->dtype);
        }
    }
}

/* A row of bytes is the cells of its column, one after another. */
static void run_byte_lookup(const void *params, void *const *operands)
{
    const Lookup *p = params;
    Tensor indices = p->indices;
    indices.data = operands[OPERAND_INDICES];
    char *y = operands[OPERAND_Y];
    for (int64_t i = 0, count = tensor_count(&indices); i < count; i++, y += p->length) {
        size_t row = (size_t)index_in(tensor_int(&indices, i), (int64_t)p->rows);
        size_t lane = row % gemm_kernels()->panel, width = panel_width(p->rows, row - lane);
        const char *cells = (const char *)p->table.cells + (row - lane) * round_up(p->length, CELL);
        stop_check((int64_t)p->length);
        for (size_t at = 0; at < p->length; at += CELL)
            memcpy(y + at, cells + at * width + lane * CELL, size_min(CELL, p->length - at));
    }
}

typedef struct {
    const Expr *call; /* or NULL */
    int arg;
} Reader;

static bool packs_by_rows(const Expr *e, int arg, const Expr *table)
{
    const Expr *weights = call_arg(e, arg);
    if (!weights || !is_constant(weights) || stored_weight(weights) != table->weight)
        return false;
    if (is_call(e, OP(MatMul)))
        return arg == 1 && table->type.dtype != DT_U8;
    return nbits_layout(e->attrs).n == table->type.shape.dims[0];
}

static Reader product_that_reads(Lowering *l, const Expr *table)
{
    Arena *scratch = arena_child(lower_arena(l));
    ExprList all = ir_walk(scratch, lower_whole_function(l), WALK_FUNCTIONS).order;
    Reader found = {0};
    for (int i = 0; i < all.count && !found.call; i++) {
        const Expr *e = all.items[i];
        bool is_product = e->kind == EXPR_CALL &&
                          IS_ONE_OF(e->op, OP(MatMul), OP(MatMulNBits), OP(TurnedMatMulNBits));
        for (int arg = 1; is_product && arg < e->arg_count; arg++)
            if (packs_by_rows(e, arg, table))
                found = (Reader){e, arg};
    }
    arena_free(scratch);
    return found;
}

static bool lower_lookup(Lowering *l, const Group *group)
{
    const Expr *call = group->call, *table = call->args[0], *indices = call->args[1];
    const Shape *shape = &table->type.shape;
    bool has_bytes = table->type.dtype == DT_U8;
    bool has_floats = dtype_in(table->type.dtype, DT_SET(DT_F32) | HALF_TYPES) && shape->rank == 2;
    if (!is_constant(table) || table->type.value || !(has_bytes || has_floats) ||
        axis_in(attr_int(call->attrs, "axis", 0), shape->rank) != 0)
        return false;
    Factor layout =
        matrix_factor((size_t)shape_span(shape, 1, shape->rank), (size_t)shape->dims[0], true);
    bool is_packed =
        has_floats && (stays_narrow(table, layout) || is_packed_already(table, layout));
    Reader reader = is_packed ? (Reader){0} : product_that_reads(l, table);
    if (!is_packed && !reader.call)
        return false;
    Lookup *p = ARENA_NEW(lower_arena(l), Lookup, 1);
    *p = (Lookup){has_bytes ? lower_nbits_rows(l, reader.call, reader.arg)
                            : lower_exact_panels(l, table, layout),
                  layout.k,
                  layout.n,
                  {indices->type.dtype, indices->type.shape},
                  call->type.dtype};
    lower_step(l, "gather-packed", has_bytes ? run_byte_lookup : run_lookup, p, 0);
    step_reads(l, lower_input(l, indices));
    step_writes(l, lower_result(l, 0));
    if (has_floats)
        step_scratch(l, (PIECE + EXPANSION_MARGIN) * gemm_kernels()->panel * sizeof(float));
    return true;
}

DEFINE_LOWERING(Gather, .lower = lower_lookup);
