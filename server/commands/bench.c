/* `inferd bench`: latency, and where the time goes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "config/side/load.h"
#include "ir/support/clock.h"
#include "ir/support/order.h"
#include "runtime/cpu/dispatch.h"
#include "runtime/cpu/pool.h"
#include "runtime/kernels/product/gemm.h"
#include "server/codec/graph_json.h"
#include "server/codec/tensor_json.h"
#include "server/commands/bench_inputs.h"
#include "server/commands/command.h"
#include "server/commands/generating.h"
#include "server/core/machine.h"
#include "server/models/locations.h"
#include "server/models/served.h"

enum { LEAST_RUNS = 3, MAX_RUNS = 10000000 };

typedef struct {
    Arena *arena, run_arena;
    Budget budget;
    Model *model;
    Queries queries;

    double first_run_us, min_us, p50_us, p99_us, mean_us, peak_gflops;
    double error; /* against exact, if the precision is fast */
    int runs;
    Profile profile;
    GenerationRates generation; /* of a decoder */
} Bench;

static double time_run(Bench *bench, const Query *query)
{
    Answer answer;
    Error err;
    Run run = {&bench->run_arena};
    int64_t start_ns = clock_ns();
    bool ok = model_try_run(bench->model, query, &run, &answer, &err);
    arena_reset(run.arena);
    if (!ok && !settings.inputs && err.kind == ERR_INVALID)
        fail_within(&err, "the generated inputs do not suit the model; give --shape or --inputs");
    if (!ok)
        raise_again(&err);
    return (double)(clock_ns() - start_ns) / 1e3;
}

static bool wants_more(int runs, double total_us)
{
    if (settings.runs > 0)
        return runs < settings.runs;
    return runs < LEAST_RUNS || (total_us < settings.seconds * 1e6 && runs < MAX_RUNS);
}

static void measure_latency(Bench *bench)
{
    VEC(double) times = {0};
    double total_us = 0;
    for (int64_t i = 0; times.count == 0 || wants_more(times.count, total_us); i++) {
        double us = time_run(bench, &bench->queries.items[i % bench->queries.count]);
        if (i == 0)
            bench->first_run_us = us;
        if (i >= settings.warmup) {
            vec_push(bench->arena, &times, us);
            total_us += us;
        }
    }
    qsort(times.items, (size_t)times.count, sizeof(double), compare_doubles);
    bench->runs = times.count;
    bench->min_us = times.items[0];
    bench->p50_us = times.items[times.count / 2];
    bench->p99_us = times.items[(int64_t)times.count * 99 / 100];
    bench->mean_us = total_us / times.count;
}

/* Of the first query. Even with no table, one run is needed to count the operations. */
static void measure_layers(Bench *bench)
{
    bench->profile =
        model_profile(bench->model, &bench->queries.items[0], &(Run){&bench->run_arena},
                      settings.no_layers ? 0 : settings.seconds / 2);
    if (settings.no_layers)
        bench->profile.layers.count = 0;
}

static double relative_error(const Tensor *got, const Tensor *wanted)
{
    if (!shape_equal(&got->shape, &wanted->shape))
        return INFINITY;
    double errors = 0, squares = 0;
    for (int64_t i = 0, count = tensor_count(wanted); i < count; i++) {
        double x = tensor_double(got, i), exact = tensor_double(wanted, i);
        if (x != exact && !(isnan(x) && isnan(exact)))
            errors += isfinite(x - exact) ? (x - exact) * (x - exact) : INFINITY;
        squares += isfinite(exact) ? exact * exact : 0;
    }
    return errors > 0 ? sqrt(errors / squares) : 0;
}

/* The largest relative L2 error of any float output, for the first query. */
static void measure_error(Bench *bench)
{
    Query query = bench->queries.items[0];
    Answer fast = model_run(&bench->run_arena, bench->model, &query, &(Run){0});
    query.is_exact = true;
    Answer exact = model_run(&bench->run_arena, bench->model, &query, &(Run){0});
    for (int i = 0; i < exact.output_count; i++)
        if (dtype_in(exact.outputs[i].tensor.dtype, FLOAT_TYPES))
            bench->error = fmax(bench->error,
                                relative_error(&fast.outputs[i].tensor, &exact.outputs[i].tensor));
    arena_reset(&bench->run_arena);
}

static int slowest_first(const void *a, const void *b)
{
    return compare_doubles(&(*(Layer *const *)b)->us, &(*(Layer *const *)a)->us);
}

static Layers totals_by_kernel(const Bench *bench)
{
    Layers totals = {0};
    Dict by_kernel = {0};
    for (int i = 0; i < bench->profile.layers.count; i++) {
        const Layer *layer = bench->profile.layers.items[i];
        const char *kernel = strcmp(layer->step.kernel, "reference") == 0
                                 ? arena_printf(bench->arena, "reference %s", layer->step.op)
                                 : layer->step.kernel;
        Layer *total = dict_get(&by_kernel, kernel);
        if (!total) {
            total = ARENA_NEW(bench->arena, Layer, 1);
            total->step.kernel = kernel;
            dict_put(bench->arena, &by_kernel, kernel, total);
            vec_push(bench->arena, &totals, total);
        }
        total->calls += layer->calls;
        total->step.flops += layer->step.flops;
        total->us += layer->us;
    }
    if (totals.count > 1)
        qsort(totals.items, (size_t)totals.count, sizeof(Layer *), slowest_first);
    return totals;
}

/* The end of a long name says more than its start. */
static const char *tail(const char *text, size_t width)
{
    size_t length = strlen(text);
    return text + (length > width ? length - width : 0);
}

static void print_layers(const Bench *bench)
{
    printf("%-36s %-28s %-22s %-20s %5s %10s %8s\n", "name", "op", "kernel", "shape", "calls", "us",
           "GFLOP/s");
    double total_us = 0;
    for (int i = 0; i < bench->profile.layers.count; i++) {
        const Layer *layer = bench->profile.layers.items[i];
        printf("%-36s %-28.28s %-22s %-20s %5d %10.1f %8.1f\n", tail(layer->step.name, 36),
               layer->step.op, layer->step.kernel, SHAPE_TEXT(&layer->step.shape),
               (int)layer->calls, layer->us, gflops_of(layer->step.flops, layer->us));
        total_us += layer->us;
    }
    printf("\n%-36s %6s %10s %6s %8s\n", "kernel", "calls", "us", "share", "GFLOP/s");
    Layers totals = totals_by_kernel(bench);
    for (int i = 0; i < totals.count; i++) {
        const Layer *total = totals.items[i];
        printf("%-36s %6d %10.1f %5.1f%% %8.1f\n", total->step.kernel, (int)total->calls, total->us,
               100 * total->us / MAX(total_us, 1e-3), gflops_of(total->step.flops, total->us));
    }
    printf("%-36s %6s %10.1f\n\n", "all", "", total_us);
}

static void print_table(const Bench *bench)
{
    if (bench->profile.layers.count > 0)
        print_layers(bench);
    const Query *query = &bench->queries.items[0];
    for (int i = 0; i < query->input_count; i++)
        printf("input    %s %s\n", query->inputs[i].name,
               SHAPE_TEXT(&query->inputs[i].tensor.shape));
    printf("latency  p50 %.3f ms, p99 %.3f, min %.3f, mean %.3f over %d runs; first run %.3f\n",
           bench->p50_us / 1e3, bench->p99_us / 1e3, bench->min_us / 1e3, bench->mean_us / 1e3,
           bench->runs, bench->first_run_us / 1e3);
    double rate = gflops_of(bench->profile.flops, bench->p50_us);
    printf("compute  %.1f GFLOP/s, %.0f%% of the peak of %zu thread%s with %s\n", rate,
           100 * rate / (bench->peak_gflops * (double)pool_size()), pool_size(),
           pool_size() == 1 ? "" : "s", kernel_isa_name(kernel_isa));
    if (model_rounds_products(bench->model))
        printf("error    %.1e of the outputs' L2 norm, against --precision exact\n", bench->error);
    const GenerationRates *rates = &bench->generation;
    if (rates->prompt_tokens)
        printf("prompt   %.1f tokens/s, for %d tokens\ndecode   %.1f tokens/s, for the %d after "
               "them\n",
               rates->prompt_rate, rates->prompt_tokens, rates->decode_rate, rates->reply_tokens);
}

static json_t *rates_to_json(const GenerationRates *rates)
{
    return json_pack("{si sf si sf}", "prompt_tokens", rates->prompt_tokens, "prompt_tokens_per_s",
                     rates->prompt_rate, "decode_tokens", rates->reply_tokens,
                     "decode_tokens_per_s", rates->decode_rate);
}

static void print_json(const Bench *bench)
{
    const Query *query = &bench->queries.items[0];
    json_t *shapes = json_object();
    for (int i = 0; i < query->input_count; i++)
        json_put(shapes, query->inputs[i].name,
                 shape_to_json(&query->inputs[i].tensor.shape, NULL));
    size_t length;
    puts(document_write(
        json_pack("{s{sf sf sf sf} si sf si ss sf so so so so* so*}", "latency_us", "min",
                  bench->min_us, "p50", bench->p50_us, "p99", bench->p99_us, "mean", bench->mean_us,
                  "runs", bench->runs, "first_run_us", bench->first_run_us, "threads",
                  (int)pool_size(), "isa", kernel_isa_name(kernel_isa), "peak_gflops",
                  bench->peak_gflops, "flops", json_number(bench->profile.flops), "shapes", shapes,
                  "layers", layers_to_json(&bench->profile), "error_against_exact",
                  model_rounds_products(bench->model) ? json_number(bench->error) : NULL,
                  "generation",
                  bench->generation.prompt_tokens ? rates_to_json(&bench->generation) : NULL),
        0, &length));
}

static void free_run_arena(void *bench)
{
    arena_free(&((Bench *)bench)->run_arena);
}

static int run_bench(Arena *arena)
{
    Bench *bench = ARENA_NEW(arena, Bench, 1);
    bench->arena = arena;
    command_start_engine(arena);
    const char *path = model_file_of(arena, settings.operands.items[0]);
    bench->model = model_load_held(arena, path);
    const Task *task = model_load_task(arena, bench->model, side_folders(arena, path), NULL);
    bench->budget = (Budget){"one run", machine_memory() / 2, ERR_TOO_LARGE};
    bench->run_arena.budget = &bench->budget;
    arena_defer(arena, free_run_arena, bench);
    bench->queries = bench_queries(arena, bench->model);
    Error err;
    if (!model_try_warm(bench->model, &err))
        raise_again(&err);
    measure_latency(bench);
    if (model_rounds_products(bench->model))
        measure_error(bench);
    measure_layers(bench);
    if (task_generation(task) && !settings.inputs)
        bench->generation = measure_generation(arena, task);
    bench->peak_gflops = kernel_peak_gflops();
    (settings.json ? print_json : print_table)(bench);
    return 0;
}

COMMAND(
    "bench", FOR_BENCH, "FILE", "Measure a model's latency, and the time of each layer.", run_bench,
    "Unknown dimensions get usual sizes that suit the model, unless --shape sizes them on this\n"
    "input or, by their name, on another. The model is warmed as the daemon warms it; planning\n"
    "for other shapes is timed.\n")
