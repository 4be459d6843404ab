#include "runtime/profile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/convert.h"
#include "ir/support/clock.h"
#include "ir/support/order.h"
#include "runtime/rerun.h"

typedef struct {
    Arena *arena;
    Profile profile;
    Dict layers_by_look;
    const Layer *first_non_finite;
    ExprList suspects; /* the imported values of the nodes that it came from */
    int timed_runs;
    int64_t start_ns;
} Profiler;

static void add_values(ValueStats *stats, const Tensor *tensor)
{
    enum { BLOCK = 512 };
    if (!dtype_in(tensor->dtype, TENSOR_TYPES & ~DT_SET(DT_STRING)))
        return;
    double numbers[BLOCK];
    for (int64_t done = 0, count = tensor_count(tensor); done < count; done += BLOCK) {
        int64_t length = MIN(count - done, BLOCK);
        convert_elements(DT_F64, numbers, tensor->dtype,
                         (const char *)tensor->data + (size_t)done * dtype_size(tensor->dtype),
                         length);
        for (int64_t i = 0; i < length; i++) {
            double number = numbers[i];
            if (!isfinite(number)) {
                ++*(isnan(number) ? &stats->nan_count : &stats->inf_count);
                continue;
            }
            if (!stats->finite_count++)
                stats->min = stats->max = number;
            stats->min = MIN(stats->min, number);
            stats->max = MAX(stats->max, number);
            stats->sum += number;
        }
    }
}

static bool is_finite(const Tensor *tensor)
{
    ValueStats stats = {0};
    add_values(&stats, tensor);
    return !stats.nan_count && !stats.inf_count;
}

static bool share_a_name(Names first, Names second)
{
    for (int i = 0; i < first.count; i++)
        if (names_find(second, first.items[i]) >= 0)
            return true;
    return false;
}

/* A step may be gone by the end of the run, with its plan, so the layer copies it. */
static Layer *layer_of(Profiler *p, const StepInfo *step)
{
    uint64_t look = hash_bytes((uint64_t)step->shape.rank, step->shape.dims,
                               (size_t)MAX(step->shape.rank, 0) * sizeof(int64_t));
    const char *const texts[] = {step->name, step->op, step->kernel};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        look = hash_bytes(look, texts[i], strlen(texts[i]));
    look = hash_bytes(look, step->origin.items, (size_t)step->origin.count * sizeof(char *));
    Layer *layer = dict_get_bytes(&p->layers_by_look, &look, sizeof look);
    if (layer)
        return layer;
    layer = ARENA_NEW(p->arena, Layer, 1);
    layer->step = *step;
    layer->step.flops = 0;
    layer->step.name = arena_printf(p->arena, "%s", step->name);
    layer->step.op = arena_printf(p->arena, "%s", step->op);
    layer->step.kernel = arena_printf(p->arena, "%s", step->kernel);
    layer->step.origin.items =
        arena_copy(p->arena, step->origin.items, (size_t)step->origin.count, sizeof(char *));
    dict_put_bytes(p->arena, &p->layers_by_look, arena_copy(p->arena, &look, 1, sizeof look),
                   sizeof look, layer);
    vec_push(p->arena, &p->profile.layers, layer);
    return layer;
}

static void examine_step(Run *run, const StepInfo *step, const Tensor *results, int result_count,
                         int64_t start_ns, int64_t end_ns)
{
    (void)start_ns, (void)end_ns;
    Profiler *p = run->context;
    Layer *layer = layer_of(p, step);
    layer->calls++;
    layer->step.flops += step->flops;
    p->profile.flops += step->flops;
    for (int i = 0; i < result_count; i++)
        add_values(&layer->values, &results[i]);
    if (!p->first_non_finite && (layer->values.nan_count || layer->values.inf_count))
        p->first_non_finite = layer;
}

static void time_step(Run *run, const StepInfo *step, const Tensor *results, int result_count,
                      int64_t start_ns, int64_t end_ns)
{
    (void)results, (void)result_count;
    Profiler *p = run->context;
    Layer *layer = layer_of(p, step);
    TraceEvent event = {layer, (double)(start_ns - p->start_ns) / 1e3,
                        (double)(end_ns - start_ns) / 1e3};
    layer->times[p->timed_runs] += event.us;
    if (p->profile.trace.count < MAX_TRACE_EVENTS)
        vec_push(p->arena, &p->profile.trace, event);
}

/* The ONNX name of a step's result, or NULL if that is only a part of its node's work. */
static const char *value_name(const Profiler *p, const StepInfo *step, int index, int result_count)
{
    for (int i = 0; i < p->suspects.count; i++) {
        const Expr *value = p->suspects.items[i];
        if (result_count == 1 ? strcmp(value->name, step->name) == 0
                              : value->kind == EXPR_TUPLE_GET_ITEM && value->index == index &&
                                    share_a_name(value->args[0]->origin, step->origin))
            return value->name;
    }
    return NULL;
}

static void find_culprit(Run *run, const StepInfo *step, const Tensor *results, int result_count,
                         int64_t start_ns, int64_t end_ns)
{
    (void)start_ns, (void)end_ns;
    Profiler *p = run->context;
    for (int i = 0; i < result_count && !p->profile.first_non_finite; i++) {
        const char *name = value_name(p, step, i, result_count);
        if (name && !is_finite(&results[i]))
            p->profile.first_non_finite = name;
    }
}

/* A layer shows only its last value, so the model runs again, one operator at a time. */
static void name_first_non_finite(Profiler *p, Model *model, Query query, Run run, Arena *scratch)
{
    for (int i = 0; i < query.input_count; i++)
        if (!is_finite(&query.inputs[i].tensor)) {
            p->profile.first_non_finite = query.inputs[i].name;
            return;
        }
    if (!p->first_non_finite)
        return;
    Walk walk = ir_walk(scratch, model_module(model)->main, WALK_FUNCTIONS);
    for (int i = 0; i < walk.order.count; i++) {
        Expr *e = walk.order.items[i], *call = e->kind == EXPR_TUPLE_GET_ITEM ? e->args[0] : e;
        if (e->name && share_a_name(call->origin, p->first_non_finite->step.origin))
            vec_push(scratch, &p->suspects, e);
    }
    query.has_opt_level = true;
    query.opt_level = 0;
    run.observe = find_culprit;
    model_run_in(scratch, model, &query, &run);
    if (!p->profile.first_non_finite)
        p->profile.first_non_finite = p->first_non_finite->step.name;
}

static double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof(double), compare_doubles);
    return values[(count - 1) / 2];
}

/* On a busy machine every run stalls somewhere, but in no one layer often, so the layers' medians
 * fall short of a run. They give each layer its share, and the median run gives the total. */
static void settle_times(Layers layers, int runs)
{
    double totals[MAX_TIMED_RUNS] = {0}, sum_of_medians = 0;
    for (int i = 0; i < layers.count; i++) {
        Layer *layer = layers.items[i];
        for (int run = 0; run < runs; run++)
            totals[run] += layer->times[run];
        layer->us = median(layer->times, runs);
        sum_of_medians += layer->us;
    }
    double scale = sum_of_medians > 0 ? median(totals, runs) / sum_of_medians : 1;
    for (int i = 0; i < layers.count; i++)
        layers.items[i]->us *= scale;
}

Profile model_profile(Model *model, const Query *query, const Run *like, double seconds)
{
    Profiler p = {like->arena};
    Arena *results = arena_child(p.arena);
    Run run = *like;
    run.context = &p;
    run.observe = examine_step;
    model_run_in(results, model, query, &run);
    name_first_non_finite(&p, model, *query, run, results);

    run.observe = time_step;
    int64_t end_ns = clock_ns() + (int64_t)(seconds * 1e9);
    do {
        arena_reset(results);
        p.profile.trace.count = 0;
        p.start_ns = clock_ns();
        p.profile.answer = model_run_in(results, model, query, &run);
    } while (++p.timed_runs < MAX_TIMED_RUNS && 2 * clock_ns() - p.start_ns < end_ns);

    settle_times(p.profile.layers, p.timed_runs);
    return p.profile;
}
