/* Lowering rules: from a Call with static shapes to steps on fast kernels. A Call that has no
 * rule, or whose rules decline, runs on its operator's reference. Rules run for every new input
 * shape, so they must be quick. Everything here may raise. */
#pragma once

#include "ir/graph/op.h"

typedef struct Lowering Lowering;
typedef struct Step Step;

/* A Call, or the contents of a Fused one: at most one anchor and element-wise Calls after it.
 * With an anchor, each Call of the tail has the anchor's shape, and only the tail uses it.
 * The exception is a chain from the bands pass, whose tail has all Calls but its first Conv. */
typedef struct {
    const Expr *call;  /* the lone Call or the anchor; NULL if all are element-wise */
    Expr *const *tail; /* in post order; the last gives the group's result */
    int tail_count;
} Group;

typedef struct {
    const Op *op; /* NULL for the rule that takes element-wise groups, even of one Call */
    /* Returns false, having made no step, to decline. Results are never all empty. */
    bool (*lower)(Lowering *l, const Group *group);
    /* Whether this anchor can take a tail, or this element-wise Call can be in one. */
    bool (*can_fuse)(const Expr *call);
    /* Optional: whether no values can make this Call slow on this rule, whatever op_cost says. */
    bool (*is_steady)(const Expr *call);
} LoweringRule;

/* DEFINE_LOWERING(MatMul, .lower = lower_matmul, .can_fuse = matmul_takes_tail); */
#define DEFINE_LOWERING(id, ...)                                         \
    extern const Op op_##id;                                             \
    static const LoweringRule rule_##id = {.op = &op_##id, __VA_ARGS__}; \
    REGISTER(inferd_lowerings, LoweringRule, rule_##id)
#define DEFINE_ELEMENTWISE_LOWERING(...)                        \
    static const LoweringRule rule_elementwise = {__VA_ARGS__}; \
    REGISTER(inferd_lowerings, LoweringRule, rule_elementwise)

Arena *lower_arena(Lowering *l); /* the plan's, for parameters and tables */
int lower_opt_level(const Lowering *l);
bool lower_may_round(const Lowering *l);           /* the operands of products; see rounded.h */
bool lower_may_quantize(const Lowering *l);        /* activations, where the file allows it */
bool lower_folds(const Lowering *l, size_t depth); /* a product with weights; see gemm.h */
Expr *lower_whole_function(const Lowering *l);

/* Memory whose address is known only in a run. Results and temporaries are tensor-aligned unless
 * they lie within another buffer; a model's inputs are aligned only to their element. */
typedef struct Buffer Buffer;

/* An argument of any Call of the group. For a Constant this holds its original for the life of
 * the plan, so use lower_packed instead where a packed form serves. */
Buffer *lower_input(Lowering *l, const Expr *arg);
Buffer *lower_result(Lowering *l, int index); /* of the group */
Buffer *lower_temporary(Lowering *l, size_t bytes);

/* A weight in a form that all plans share. */
const void *lower_packed(Lowering *l, Weight *weight, const Packing *packing);
/* As an operand, the run's Overlay or NULL: overlay_packed may have the form of a weight that is no
 * Constant. */
Buffer *lower_overlay(Lowering *l);
/* The packed weights that a later step will read, for prefetching. The plan's next lower_packed
 * fills this in; with none it stays empty. */
typedef struct {
    const void *data;
    size_t bytes;
} Upcoming;
const Upcoming *lower_upcoming(Lowering *l);

/* A Constant's numbers, valid only until the rule returns. */
const Tensor *lower_peek(Lowering *l, const Expr *constant);

/* In place of lower_result: the result is these bytes of `whole`, and needs no step. */
void lower_result_is_view(Lowering *l, int index, Buffer *whole, size_t offset);
/* Asks that whoever makes `part` write it at this offset of `whole`. If not, copy it. */
bool lower_place_within(Buffer *part, Buffer *whole, size_t offset);

/* `operands` holds the addresses of the step's buffers. It runs on the request's thread, and may
 * raise there, as for an index out of range. */
typedef void (*StepFunction)(const void *params, void *const *operands);

/* Appends a step. `kernel` and `params` must live as long as the plan. */
Step *lower_step(Lowering *l, const char *kernel, StepFunction function, const void *params,
                 double flops);

/* Each adds an operand to the newest step and returns its index. A NULL buffer gives a NULL
 * address. Scratch is a temporary that only this step uses: size it for all workers. */
int step_reads(Lowering *l, Buffer *buffer);
int step_writes(Lowering *l, Buffer *buffer);
int step_scratch(Lowering *l, size_t bytes);

/* Scratch of `bytes` for each worker, at the same place in every step that asks for it, so that
 * it never moves between cores' caches. **stride, in bytes, is right once the plan is made. */
int step_workspace(Lowering *l, size_t bytes, const size_t **stride);

/* The newest step works if `result` is `input`, which the planner grants when nothing else needs
 * the input any more. Both are already its operands. */
void step_may_overwrite(Lowering *l, Buffer *input, Buffer *result);
