/* FusedAttention: one task for each block of queries of each head. */
#include "runtime/kernels/attention/attention.h"

#include <string.h>

#include "ir/ops/attention/fused_attention.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"
#include "runtime/kernels/product/gemm.h"
#include "runtime/lower/lower.h"
#include "runtime/lower/matrices.h"

enum { TASKS_PER_WORKER = 3, MIN_TASK_ROWS = 48 };

_Static_assert(FUSED_MAX_ARGS - FUSED_MASKS == ATTENTION_MAX_MASKS, "the kernel takes every mask");

typedef struct {
    Tiling tiling;
    Matrices matrices;
} Heads;

typedef struct {
    Attention head; /* all but its addresses */
    Heads *args, result;
    bool hides_rows;
    size_t heads, queries, height, blocks;
    size_t tasks_per_turn; /* all of them, if they are too small to share */
    int scratch;
    const size_t *scratch_stride;
} AttentionStep;

typedef struct {
    const AttentionStep *step;
    void *const *operands;
} AttentionJob;

static Operand head_of(const AttentionJob *job, const Heads *heads, size_t index)
{
    return matrix_at(&heads->matrices, &heads->tiling, job->operands, index);
}

static void attention_turn(void *context, size_t turn, size_t worker)
{
    const AttentionJob *job = context;
    const AttentionStep *s = job->step;
    Attention head = s->head;
    float *scratch = (float *)((char *)job->operands[s->scratch] + worker * *s->scratch_stride);
    for (size_t task = turn * s->tasks_per_turn; task < (turn + 1) * s->tasks_per_turn; task++) {
        size_t index = task / s->blocks, row = task % s->blocks * s->height;
        head.q = head_of(job, &s->args[FUSED_Q], index);
        head.k = head_of(job, &s->args[FUSED_K], index);
        head.v = head_of(job, &s->args[FUSED_V], index);
        if (s->hides_rows)
            head.hidden = head_of(job, &s->args[FUSED_HIDDEN], index);
        head.out = (float *)head_of(job, &s->result, index).data;
        for (size_t i = 0; i < head.mask_count; i++)
            head.masks[i].values = head_of(job, &s->args[FUSED_MASKS + i], index);
        attention_rows(&head, row, size_min(s->height, s->queries - row), scratch);
    }
}

static void run_attention(const void *params, void *const *operands)
{
    const AttentionStep *s = params;
    parallel_for(s->heads * s->blocks / s->tasks_per_turn, attention_turn,
                 &(AttentionJob){s, operands});
}

static Heads heads_of(const StridedView *view, DType dtype, int slot)
{
    int rank = view->shape.rank;
    Heads heads = {{view->shape, rank - 2, rank - 1},
                   {slot, dtype_size(dtype), (size_t)view->offset}};
    memcpy(heads.matrices.strides, view->strides, sizeof view->strides);
    matrices_fit(&heads.matrices, &heads.tiling);
    return heads;
}

static size_t from_end(const StridedView *view, int place)
{
    return (size_t)view->shape.dims[view->shape.rank - place];
}

static bool lower_attention(Lowering *l, const Group *group)
{
    FusedAttention a = fused_attention_of(group->call);
    StridedView result = fused_attention_result(&a);
    AttentionStep *s = ARENA_NEW(lower_arena(l), AttentionStep, 1);
    Attention *head = &s->head;
    *head = (Attention){from_end(&a.views[FUSED_K], 1),
                        from_end(&a.views[FUSED_K], 2),
                        from_end(&result, 1),
                        .scale = a.scale,
                        .mask_count = (size_t)(a.count - FUSED_MASKS),
                        .zeroes_nan = a.zeroes_nan};
    s->heads = (size_t)shape_span(&a.shape, 0, a.shape.rank - 2);
    s->queries = from_end(&result, 2);
    size_t wanted = pool_size() > 1 ? divide_up(pool_size() * TASKS_PER_WORKER, s->heads) : 1;
    size_t height =
        size_min(size_max(divide_up(s->queries, wanted), MIN_TASK_ROWS), ATTENTION_MAX_ROWS);
    s->height = even_block(s->queries, height, GEMM_ROWS);
    s->blocks = divide_up(s->queries, s->height);
    double flops = 2.0 * (double)(s->heads * s->queries) * (double)head->keys *
                   (double)(head->depth + head->value_depth);
    s->tasks_per_turn = pays_to_share(flops / 8) ? 1 : s->heads * s->blocks;

    lower_step(l, "attention", run_attention, s, flops);
    s->args = ARENA_NEW(lower_arena(l), Heads, a.count);
    s->hides_rows = a.views[FUSED_HIDDEN].base != NULL;
    for (int i = 0; i < a.count; i++) {
        const Expr *base = a.views[i].base;
        if (!base)
            continue;
        s->args[i] = heads_of(&a.views[i], base->type.dtype, step_reads(l, lower_input(l, base)));
        if (i < FUSED_MASKS)
            continue;
        MaskKind kind = base->type.dtype != DT_BOOL ? MASK_ADD : a.drops[i] ? MASK_DROP : MASK_KEEP;
        head->masks[i - FUSED_MASKS] = (AttentionMask){kind, a.fills[i]};
    }
    s->result = heads_of(&result, DT_F32, step_writes(l, lower_result(l, 0)));
    head->out_stride = s->result.matrices.row_stride;
    s->scratch =
        step_workspace(l, attention_scratch_floats(head) * sizeof(float), &s->scratch_stride);
    return true;
}

DEFINE_LOWERING(FusedAttention, .lower = lower_attention);
