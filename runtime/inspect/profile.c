#include "runtime/inspect/profile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/support/clock.h"
#include "ir/support/order.h"
#include "ir/value/convert.h"
#include "runtime/inspect/non_finite.h"
#include "runtime/model/model.h"

typedef struct {
    Arena *arena;
    Profile profile;
    Dict layers_by_look;
    bool has_huge_values;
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

/* Products of these may overflow inside a fused layer that then hides it, as attention that zeroes
 * its NaNs does. Masks are huge too, but negative. */
static bool is_huge(const Tensor *tensor, const ValueStats *stats)
{
    return dtype_in(tensor->dtype, FLOAT_TYPES) &&
           (stats->max > 1e15 ||
            (stats->inf_count && non_finite_kinds(tensor) & HAS_POSITIVE_INFINITY));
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

static void examine_step(Run *run, const StepReport *step)
{
    Profiler *p = run->context;
    Layer *layer = layer_of(p, step->info);
    layer->calls++;
    layer->step.flops += step->info->flops;
    p->profile.flops += step->info->flops;
    for (int i = 0; i < step->result_count; i++) {
        add_values(&layer->values, &step->results[i]);
        p->has_huge_values |= is_huge(&step->results[i], &layer->values);
    }
}

static void time_step(Run *run, const StepReport *step)
{
    Profiler *p = run->context;
    Layer *layer = layer_of(p, step->info);
    TraceEvent event = {layer, (double)(step->start_ns - p->start_ns) / 1e3,
                        (double)(step->end_ns - step->start_ns) / 1e3};
    layer->times[p->timed_runs] += event.us;
    if (p->profile.trace.count < MAX_TRACE_EVENTS)
        vec_push(p->arena, &p->profile.trace, event);
}

/* A layer shows only its last value, so a run that gives cause for doubt is traced in full. */
static const char *find_culprit(const Profiler *p, Model *model, const Query *query, const Run *run,
                                const Answer *answer)
{
    const char *bad_output = NULL, *first_nan = NULL;
    for (int i = 0; !bad_output && i < answer->output_count; i++)
        if (non_finite_kinds(&answer->outputs[i].tensor))
            bad_output = answer->outputs[i].name;
    bool has_huge_values = p->has_huge_values;
    for (int i = 0; !first_nan && i < query->input_count; i++) {
        ValueStats stats = {0};
        add_values(&stats, &query->inputs[i].tensor);
        has_huge_values |= is_huge(&query->inputs[i].tensor, &stats);
        first_nan = stats.nan_count ? query->inputs[i].name : NULL;
    }
    for (int i = 0; !first_nan && i < p->profile.layers.count; i++)
        if (p->profile.layers.items[i]->values.nan_count)
            first_nan = p->profile.layers.items[i]->step.name;
    if (!bad_output && !first_nan && !has_huge_values)
        return NULL;
    const char *culprit = first_non_finite(model, query, run);
    /* Level 0 rounds differently, and may not overflow where this run did. */
    return culprit || !bad_output ? culprit : first_nan ? first_nan : bad_output;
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
    Answer answer = model_run(results, model, query, &run);
    p.profile.first_non_finite = find_culprit(&p, model, query, like, &answer);

    run.observe = time_step;
    int64_t end_ns = clock_ns() + (int64_t)(seconds * 1e9);
    do {
        arena_reset(results);
        p.profile.trace.count = 0;
        p.start_ns = clock_ns();
        p.profile.answer = model_run(results, model, query, &run);
    } while (++p.timed_runs < MAX_TIMED_RUNS && 2 * clock_ns() - p.start_ns < end_ns);

    settle_times(p.profile.layers, p.timed_runs);
    return p.profile;
}
