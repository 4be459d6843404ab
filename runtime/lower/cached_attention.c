/* CachedAttention: one step, which reads its lengths when it runs. */
#include "ir/ops/attention/cached_attention.h"

#include "runtime/kernels/attention/paged.h"
#include "runtime/lower/lower.h"

enum { QUERY, KEY, VALUE, CACHE, OUT, SHARED, WORKSPACE };

typedef struct {
    CachedLayer layer;
    size_t rows;
    const size_t *workspace_stride;
} PagedStep;

static void run_paged(const void *params, void *const *operands)
{
    const PagedStep *s = params;
    paged_attention(&(PagedAttention){&s->layer, cache_view_at(operands[CACHE]), s->rows,
                                      operands[QUERY], operands[KEY], operands[VALUE],
                                      operands[OUT], operands[SHARED], operands[WORKSPACE],
                                      *s->workspace_stride});
}

static bool lower_cached_attention(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    PagedStep *s = ARENA_NEW(lower_arena(l), PagedStep, 1);
    *s = (PagedStep){cached_layer_of(call->attrs), (size_t)call->type.shape.dims[0]};
    lower_step(l, "paged-attention", run_paged, s, 0);
    for (int i = QUERY; i <= CACHE; i++)
        step_reads(l, lower_input(l, call->args[i]));
    step_writes(l, lower_result(l, 0));
    step_scratch(l, paged_shared_floats(&s->layer, s->rows) * sizeof(float));
    step_workspace(l, paged_worker_floats(&s->layer) * sizeof(float), &s->workspace_stride);
    return true;
}

DEFINE_LOWERING(CachedAttention, .lower = lower_cached_attention);
