#include "runtime/train/optimizer.h"

#include <math.h>

#include "runtime/cpu/pool.h"

enum { NUMBERS_IN_TASK = 1 << 15 };

Optimizer optimizer_defaults(OptimizerKind kind)
{
    return (Optimizer){kind, 1e-3, kind == OPTIMIZER_ADAMW ? 1e-2 : 0, .betas = {0.9, 0.999},
                       .eps = 1e-8};
}

static void require_from_zero(const char *name, double value, double below)
{
    require(value >= 0 && value < below, "optimizer: %s is %g, expected 0 or more, and below %g",
            name, value, below);
}

void optimizer_check(const Optimizer *optimizer)
{
    const double within_float = 1e30;
    require_from_zero("lr", optimizer->lr, within_float);
    require_from_zero("weight_decay", optimizer->weight_decay, within_float);
    require_from_zero("clip_norm", optimizer->clip_norm, within_float);
    require_from_zero("eps", optimizer->eps, within_float);
    require_from_zero("momentum", optimizer->momentum, within_float);
    require_from_zero("betas[0]", optimizer->betas[0], 1);
    require_from_zero("betas[1]", optimizer->betas[1], 1);
}

size_t learner_moment_bytes(const Learner *learner)
{
    const Optimizer *optimizer = &learner->optimizer;
    size_t moments = optimizer->kind == OPTIMIZER_ADAMW ? 2 : optimizer->momentum > 0;
    return moments * learner->overlay->count * sizeof(float);
}

Learner learner_copy(Arena *arena, const Learner *from, Optimizer optimizer)
{
    OptimizerKind last = from->optimizer.kind;
    if (!optimizer.kind)
        optimizer = last ? from->optimizer : optimizer_defaults(OPTIMIZER_ADAMW);
    if (from->step > 0 && optimizer.kind != last)
        raise_error(ERR_CONFLICT,
                    "the session's weights have the state of %s; to change the optimizer, GET them "
                    "and PUT them back",
                    last == OPTIMIZER_SGD ? "sgd" : "adamw");
    Learner learner = {overlay_new(arena, &from->overlay->set), optimizer, from->step};
    size_t bytes = learner_moment_bytes(&learner);
    learner.moments = arena_zeroed(arena, bytes, 1);
    if (from->moments)
        bulk_copy(learner.moments, from->moments, MIN(bytes, learner_moment_bytes(from)));
    return learner;
}

/* Of one tensor. */
typedef struct {
    const Learner *learner;
    float scale;
    float *weights;
    const float *gradient;
    size_t count;
} Update;

static void descend(const Update *u, float *restrict w, const float *restrict g, size_t count)
{
    const Learner *learner = u->learner;
    const Optimizer *o = &learner->optimizer;
    float lr = (float)o->lr, decay = (float)o->weight_decay, scale = u->scale;
    float momentum = (float)o->momentum;
    if (o->momentum == 0) {
        for (size_t i = 0; i < count; i++)
            w[i] -= lr * (scale * g[i] + decay * w[i]);
        return;
    }
    float *restrict velocity = learner->moments + (w - learner->overlay->numbers);
    for (size_t i = 0; i < count; i++) {
        velocity[i] = momentum * velocity[i] + (scale * g[i] + decay * w[i]);
        w[i] -= lr * velocity[i];
    }
}

static void adapt(const Update *u, float *restrict w, const float *restrict g, size_t count)
{
    const Learner *learner = u->learner;
    const Optimizer *o = &learner->optimizer;
    float *restrict mean = learner->moments + (w - learner->overlay->numbers);
    float *restrict square = mean + learner->overlay->count;
    double step = (double)learner->step;
    float scale = u->scale, kept = (float)(1 - o->lr * o->weight_decay), eps = (float)o->eps;
    float rate = (float)(o->lr / (1 - pow(o->betas[0], step)));
    float growth = (float)(1 / sqrt(1 - pow(o->betas[1], step)));
    float fresh[] = {(float)(1 - o->betas[0]), (float)(1 - o->betas[1])}, old = (float)o->betas[1];
    for (size_t i = 0; i < count; i++) {
        float gradient = scale * g[i];
        mean[i] += fresh[0] * (gradient - mean[i]);
        square[i] = old * square[i] + fresh[1] * gradient * gradient;
        w[i] = kept * w[i] - rate * mean[i] / (sqrtf(square[i]) * growth + eps);
    }
}

static void update_part(void *context, size_t task, size_t worker)
{
    (void)worker;
    const Update *u = context;
    size_t first = task * NUMBERS_IN_TASK;
    (u->learner->optimizer.kind == OPTIMIZER_SGD ? descend : adapt)(
        u, u->weights + first, u->gradient + first, MIN(u->count - first, NUMBERS_IN_TASK));
}

static double norm_of(const Tensor *gradients, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++) {
        const float *numbers = gradients[i].data;
        EACH_STRETCH(begin, end, (size_t)tensor_count(&gradients[i]))
            for (size_t k = begin; k < end; k++)
                sum += (double)numbers[k] * numbers[k];
    }
    return sqrt(sum);
}

void learner_update(Learner *learner, const Tensor *gradients, double scale)
{
    const WeightSet *set = &learner->overlay->set;
    double most = learner->optimizer.clip_norm;
    if (most > 0)
        scale *= MIN(1, most / (scale * norm_of(gradients, set->all.count) + 1e-6));
    learner->step++;
    pool_enter();
    for (int i = 0; i < set->all.count; i++) {
        Update update = {learner, (float)scale, set->all.items[i].tensor.data, gradients[i].data,
                         (size_t)tensor_count(&gradients[i])};
        parallel_for((update.count + NUMBERS_IN_TASK - 1) / NUMBERS_IN_TASK, update_part, &update);
    }
    pool_leave();
    stop_check_found();
}

void learner_require_finite(const Learner *learner)
{
    const OwnWeight *own = overlay_first_non_finite(learner->overlay);
    if (own || !floats_are_finite(learner->moments, learner_moment_bytes(learner) / sizeof(float)))
        raise_coded(ERR_INVALID, "not_finite",
                    "%s%.500s%s would no longer be finite, so nothing has changed; try a lower lr, "
                    "or clip_norm",
                    own ? "'" : "", own ? own->name : "the optimizer's state", own ? "'" : "");
}
