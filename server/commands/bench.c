/* `inferd bench`: latency, and where the time goes. */
#include <stdlib.h>
#include <string.h>

#include "ir/support/clock.h"
#include "runtime/kernels/dispatch.h"
#include "runtime/kernels/gemm.h"
#include "runtime/threads/pool.h"
#include "server/codec/tensor_json.h"
#include "server/commands/bench_inputs.h"
#include "server/commands/command.h"
#include "server/machine.h"

enum { LEAST_RUNS = 3, MAX_RUNS = 10000000, MAX_PROFILES = 15 };

/* Steps that look alike, such as those of a loop's iterations, are one layer. */
typedef struct {
    const char *name, *op, *kernel;
    Shape shape;
    int calls;
    double flops;
    double times[MAX_PROFILES];
    double us; /* their median */
} Layer;

typedef VEC(Layer *) Layers;

typedef struct {
    Arena *arena, run_arena;
    Budget budget;
    Model *model;
    Queries queries;

    double first_run_us, min_us, p50_us, p99_us, mean_us, flops, peak_gflops;
    int runs, profile;
    Layers layers;
    Dict layers_by_look;
} Bench;

static double time_run(Bench *bench, const Query *query, Run run)
{
    Answer answer;
    Error err;
    run.arena = &bench->run_arena;
    int64_t start_ns = clock_ns();
    bool ok = model_run(bench->model, query, &run, &answer, &err);
    arena_reset(run.arena);
    if (!ok)
        raise_again(&err);
    return (double)(clock_ns() - start_ns) / 1e3;
}

static int compare_times(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static void measure_latency(Bench *bench)
{
    VEC(double) times = {0};
    double total_us = 0;
    for (int64_t i = 0;
         settings.runs ? times.count < settings.runs
                       : times.count < LEAST_RUNS ||
                             (total_us < settings.seconds * 1e6 && times.count < MAX_RUNS);
         i++) {
        double us = time_run(bench, &bench->queries.items[i % bench->queries.count], (Run){0});
        if (i == 0)
            bench->first_run_us = us;
        if (i >= settings.warmup) {
            vec_push(bench->arena, &times, us);
            total_us += us;
        }
    }
    qsort(times.items, (size_t)times.count, sizeof(double), compare_times);
    bench->runs = times.count;
    bench->min_us = times.items[0];
    bench->p50_us = times.items[times.count / 2];
    bench->p99_us = times.items[(int64_t)times.count * 99 / 100];
    bench->mean_us = total_us / times.count;
}

static void note_step(Run *run, const StepInfo *step, const Tensor *results, int result_count,
                      int64_t start_ns, int64_t end_ns)
{
    (void)results, (void)result_count;
    Bench *bench = run->context;
    Arena *arena = bench->arena;
    char look[1024];
    snprintf(look, sizeof look, "%s %s %s %s", step->kernel, SHAPE_TEXT(&step->shape), step->name,
             step->op);
    Layer *layer = dict_get(&bench->layers_by_look, look);
    if (!layer) {
        layer = ARENA_NEW(arena, Layer, 1);
        *layer = (Layer){arena_printf(arena, "%s", step->name), arena_printf(arena, "%s", step->op),
                         arena_printf(arena, "%s", step->kernel), step->shape};
        dict_put(arena, &bench->layers_by_look, arena_printf(arena, "%s", look), layer);
        vec_push(arena, &bench->layers, layer);
    }
    layer->times[bench->profile] += (double)(end_ns - start_ns) / 1e3;
    if (bench->profile == 0) {
        layer->calls++;
        layer->flops += step->flops;
        bench->flops += step->flops;
    }
}

/* Of the first query. Even with no table, one run is needed to count the operations. */
static void measure_layers(Bench *bench)
{
    double affordable = settings.seconds * 1e6 / 2 / bench->p50_us;
    int profiles = settings.no_layers ? 1 : (int)MAX(LEAST_RUNS, MIN(affordable, MAX_PROFILES));
    for (bench->profile = 0; bench->profile < profiles; bench->profile++)
        time_run(bench, &bench->queries.items[0], (Run){.observe = note_step, .context = bench});
    if (settings.no_layers)
        bench->layers.count = 0;
    for (int i = 0; i < bench->layers.count; i++) {
        Layer *layer = bench->layers.items[i];
        qsort(layer->times, (size_t)profiles, sizeof(double), compare_times);
        layer->us = layer->times[profiles / 2];
    }
}

static double gflops(double flops, double us)
{
    return us > 0 ? flops / us / 1e3 : 0;
}

static int slowest_first(const void *a, const void *b)
{
    return compare_times(&(*(Layer *const *)b)->us, &(*(Layer *const *)a)->us);
}

static Layers totals_by_kernel(const Bench *bench)
{
    Layers totals = {0};
    Dict by_kernel = {0};
    for (int i = 0; i < bench->layers.count; i++) {
        const Layer *layer = bench->layers.items[i];
        const char *kernel = strcmp(layer->kernel, "reference") == 0
                                 ? arena_printf(bench->arena, "reference %s", layer->op)
                                 : layer->kernel;
        Layer *total = dict_get(&by_kernel, kernel);
        if (!total) {
            total = ARENA_NEW(bench->arena, Layer, 1);
            total->kernel = kernel;
            dict_put(bench->arena, &by_kernel, kernel, total);
            vec_push(bench->arena, &totals, total);
        }
        total->calls += layer->calls;
        total->flops += layer->flops;
        total->us += layer->us;
    }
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
    for (int i = 0; i < bench->layers.count; i++) {
        const Layer *layer = bench->layers.items[i];
        printf("%-36s %-28.28s %-22s %-20s %5d %10.1f %8.1f\n", tail(layer->name, 36), layer->op,
               layer->kernel, SHAPE_TEXT(&layer->shape), layer->calls, layer->us,
               gflops(layer->flops, layer->us));
        total_us += layer->us;
    }
    printf("\n%-36s %6s %10s %6s %8s\n", "kernel", "calls", "us", "share", "GFLOP/s");
    Layers totals = totals_by_kernel(bench);
    for (int i = 0; i < totals.count; i++) {
        const Layer *total = totals.items[i];
        printf("%-36s %6d %10.1f %5.1f%% %8.1f\n", total->kernel, total->calls, total->us,
               100 * total->us / MAX(total_us, 1e-3), gflops(total->flops, total->us));
    }
    printf("%-36s %6s %10.1f\n\n", "all", "", total_us);
}

static void print_table(const Bench *bench)
{
    if (bench->layers.count > 0)
        print_layers(bench);
    const Query *query = &bench->queries.items[0];
    for (int i = 0; i < query->input_count; i++)
        printf("input    %s %s\n", query->inputs[i].name,
               SHAPE_TEXT(&query->inputs[i].tensor.shape));
    printf("latency  p50 %.3f ms, p99 %.3f, min %.3f, mean %.3f over %d runs; first run %.3f\n",
           bench->p50_us / 1e3, bench->p99_us / 1e3, bench->min_us / 1e3, bench->mean_us / 1e3,
           bench->runs, bench->first_run_us / 1e3);
    double rate = gflops(bench->flops, bench->p50_us);
    printf("compute  %.1f GFLOP/s, %.0f%% of the peak of %zu thread%s with %s\n", rate,
           100 * rate / (bench->peak_gflops * (double)pool_size()), pool_size(),
           pool_size() == 1 ? "" : "s", kernel_isa_name(kernel_isa));
}

static void print_json(const Bench *bench)
{
    json_t *layers = json_array();
    for (int i = 0; i < bench->layers.count; i++) {
        const Layer *layer = bench->layers.items[i];
        json_add(layers,
                 json_pack("{so so so so si sf so so}", "name", json_text(layer->name), "op",
                           json_text(layer->op), "kernel", json_text(layer->kernel), "shape",
                           shape_to_json(&layer->shape, NULL), "calls", layer->calls, "us",
                           layer->us, "flops", json_number(layer->flops), "gflops",
                           json_number(gflops(layer->flops, layer->us))));
    }
    size_t length;
    puts(document_write(json_pack("{s{sf sf sf sf} si sf si ss sf so so}", "latency_us", "min",
                                  bench->min_us, "p50", bench->p50_us, "p99", bench->p99_us, "mean",
                                  bench->mean_us, "runs", bench->runs, "first_run_us",
                                  bench->first_run_us, "threads", (int)pool_size(), "isa",
                                  kernel_isa_name(kernel_isa), "peak_gflops", bench->peak_gflops,
                                  "flops", json_number(bench->flops), "layers", layers),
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
    bench->model = command_load_model(arena);
    bench->budget = (Budget){"one run", machine_memory() / 2, ERR_TOO_LARGE};
    bench->run_arena.budget = &bench->budget;
    arena_defer(arena, free_run_arena, bench);
    bench->queries = bench_queries(arena, bench->model);
    Error err;
    if (!model_warm(bench->model, &err))
        raise_again(&err);
    measure_latency(bench);
    measure_layers(bench);
    bench->peak_gflops = kernel_peak_gflops();
    (settings.json ? print_json : print_table)(bench);
    return 0;
}

COMMAND(
    "bench", FOR_BENCH, "FILE", "Measure a model's latency, and the time of each layer.", run_bench,
    "Unknown dimensions are 1, unless --shape sizes them on this input or, by their name, on\n"
    "another. The model is warmed as the daemon warms it; planning for other shapes is timed.\n")
