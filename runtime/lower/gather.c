/* Gather from a table that is narrow, or that a product reads too, as tied embeddings are. Its rows
 * are read from the packed form, so that the table is held once. */
#include "ir/graph/walk.h"
#include "ir/ops/shared/elements.h"
#include "runtime/lower/panels.h"

enum { PIECE = 256 }; /* of a row */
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

static bool is_multiplied(Lowering *l, const Expr *table)
{
    Arena *scratch = arena_child(lower_arena(l));
    ExprList all = ir_walk(scratch, lower_whole_function(l), WALK_FUNCTIONS).order;
    bool found = false;
    for (int i = 0; i < all.count && !found; i++) {
        const Expr *e = all.items[i];
        found = is_call(e, OP(MatMul)) && is_constant(e->args[1]) &&
                stored_weight(e->args[1]) == table->weight;
    }
    arena_free(scratch);
    return found;
}

static bool lower_lookup(Lowering *l, const Group *group)
{
    const Expr *call = group->call, *table = call->args[0], *indices = call->args[1];
    const Shape *shape = &table->type.shape;
    if (!is_constant(table) || table->type.value || shape->rank != 2 ||
        axis_in(attr_int(call->attrs, "axis", 0), 2) != 0 ||
        !dtype_in(table->type.dtype, DT_SET(DT_F32) | HALF_TYPES))
        return false;
    Factor layout = matrix_factor((size_t)shape->dims[1], (size_t)shape->dims[0], true);
    if (!stays_narrow(table, layout) && !is_packed_already(table, layout) &&
        !is_multiplied(l, table))
        return false;
    Lookup *p = ARENA_NEW(lower_arena(l), Lookup, 1);
    *p = (Lookup){lower_exact_panels(l, table, layout),
                  layout.k,
                  layout.n,
                  {indices->type.dtype, indices->type.shape},
                  call->type.dtype};
    lower_step(l, "gather-packed", run_lookup, p, 0);
    step_reads(l, lower_input(l, indices));
    step_writes(l, lower_result(l, 0));
    step_scratch(l, (PIECE + EXPANSION_MARGIN) * gemm_kernels()->panel * sizeof(float));
    return true;
}

DEFINE_LOWERING(Gather, .lower = lower_lookup);
