/* Tree ensembles, a block of rows to a task. Those with no flat form, and float64 or integer rows,
 * take the reference's walk on the same pool. */
#include "runtime/kernels/trees/trees.h"

#include <math.h>

#include "ir/value/convert.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"
#include "runtime/lower/flat_forest.h"
#include "runtime/lower/lower.h"

enum {
    WALK_OPERATIONS = 8,
    MOST_STEADY_BRANCHES = 100000,
};

typedef struct {
    const Forest *forest;
    const FlatForest *flat; /* or NULL */
    DType x_type, y_type;
    size_t rows, width, block;
    size_t totals_bytes, scratch_bytes; /* of one worker; the totals come first */
    int x, y, scratch;
} Scoring;

typedef struct {
    const Scoring *scoring;
    void *const *operands;
} ScoringJob;

static void score_block(void *context, size_t index, size_t worker)
{
    const ScoringJob *job = context;
    const Scoring *s = job->scoring;
    size_t first = index * s->block, rows = size_min(s->block, s->rows - first);
    size_t targets = (size_t)s->forest->target_count;
    char *scratch = (char *)job->operands[s->scratch] + worker * s->scratch_bytes;
    double *totals = (double *)scratch;
    void *work = scratch + s->totals_bytes;
    const void *x = (const char *)job->operands[s->x] + first * s->width * dtype_size(s->x_type);
    if (s->flat) {
        trees_sum(s->flat, x, rows, s->width, totals, work);
        forest_finish(s->forest, (int64_t)rows, totals);
    } else {
        convert_elements(DT_F64, work, s->x_type, x, (int64_t)(rows * s->width));
        forest_score(s->forest, work, (int64_t)rows, (int64_t)s->width, totals);
    }
    convert_elements(s->y_type,
                     (char *)job->operands[s->y] + first * targets * dtype_size(s->y_type), DT_F64,
                     totals, (int64_t)(rows * targets));
}

static void run_scoring(const void *params, void *const *operands)
{
    const Scoring *s = params;
    parallel_for_exact(divide_up(s->rows, s->block), score_block, &(ScoringJob){s, operands});
}

static size_t work_bytes(const Scoring *s, size_t rows)
{
    return s->flat ? trees_scratch_bytes(s->flat, rows) : rows * s->width * sizeof(double);
}

static size_t block_rows(const Scoring *s)
{
    size_t row_bytes =
        work_bytes(s, FLAT_WALKS) / FLAT_WALKS + (size_t)s->forest->target_count * sizeof(double);
    /* Keys and totals stay in L2, and each tree is read once for a block. */
    size_t most = s->flat ? size_max(cpu.l2_bytes / 6 / row_bytes, FLAT_WALKS) : FOREST_ROWS;
    size_t worthwhile = s->rows * (size_t)s->forest->tree_count * WALK_OPERATIONS / cpu.hand_off;
    size_t workers = size_max(size_min(pool_size(), worthwhile), 1);
    size_t block = divide_up(s->rows, round_up(divide_up(s->rows, most), workers));
    return s->flat ? round_up(block, FLAT_WALKS) : block;
}

static bool lower_trees(Lowering *l, const Group *group)
{
    const Expr *call = group->call, *x = call->args[0];
    const Forest *forest = call->attrs->prepared;
    Scoring *s = ARENA_NEW(lower_arena(l), Scoring, 1);
    *s = (Scoring){forest,
                   x->type.dtype == DT_F32 ? flat_forest(forest) : NULL,
                   x->type.dtype,
                   call->type.dtype,
                   (size_t)x->type.shape.dims[0],
                   (size_t)x->type.shape.dims[1]};
    s->block = block_rows(s);
    s->totals_bytes = s->block * (size_t)forest->target_count * sizeof(double);
    s->scratch_bytes = align_up(s->totals_bytes + work_bytes(s, s->block), TENSOR_ALIGNMENT);
    Buffer *rows = lower_input(l, x), *scores = lower_result(l, 0);
    lower_step(l, s->flat ? "trees" : "trees-general", run_scoring, s,
               (double)s->rows * forest->tree_count *
                   log2(forest->leaf_count / (forest->tree_count + 1.0) + 2));
    s->x = step_reads(l, rows);
    s->y = step_writes(l, scores);
    s->scratch = step_scratch(l, pool_size() * s->scratch_bytes);
    return true;
}

/* Even if every row took the longest way down every tree. */
static bool walks_are_short(const Expr *call)
{
    const Forest *forest = call->attrs->prepared;
    return (double)call->type.shape.dims[0] * forest->tree_count * forest->depth <=
           MOST_STEADY_BRANCHES;
}

DEFINE_LOWERING(TreeEnsemble, .lower = lower_trees, .is_steady = walks_are_short);
DEFINE_LOWERING(TreeEnsembleRegressor, .lower = lower_trees, .is_steady = walks_are_short);
