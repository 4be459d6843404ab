/* GET /metrics, with Triton's names wherever it has one. */
#include "server/core/metrics.h"

#include "runtime/cpu/dispatch.h"
#include "runtime/cpu/pool.h"
#include "server/core/budgets.h"
#include "server/core/log_writer.h"
#include "server/core/machine.h"
#include "server/core/reactor.h"
#include "server/core/version.h"
#include "server/grpc/report.h"
#include "server/http/report.h"
#include "server/http/route.h"
#include "server/models/registry.h"
#include "server/models/sequences.h"
#include "server/service/sessions.h"

typedef struct {
    const char *labels;
    const ServedModel *served;
    ModelStats runtime;
    GeneratorStats generator;
} Subject;

typedef struct {
    const char *name, *help;
    size_t offset; /* of a Counter in VersionStats */
    uint64_t divisor;
} CounterMetric;

#define COUNTED(member) offsetof(VersionStats, member), 1
#define MICROSECONDS(member) offsetof(VersionStats, member.ns), 1000

static const CounterMetric counters[] = {
    {"nv_inference_request_success", "Requests that succeeded.", COUNTED(success.count)},
    {"nv_inference_count", "Batch rows inferred.", COUNTED(rows)},
    {"nv_inference_exec_count", "Runs of the model.", COUNTED(executions)},
    {"nv_inference_request_duration_us", "Time of successful requests.", MICROSECONDS(success)},
    {"nv_inference_queue_duration_us", "Time that they waited.", MICROSECONDS(queue)},
    {"nv_inference_compute_input_duration_us", "Time reading their inputs.",
     MICROSECONDS(compute.input)},
    {"nv_inference_compute_infer_duration_us", "Time running them.", MICROSECONDS(compute.infer)},
    {"nv_inference_compute_output_duration_us", "Time writing their outputs.",
     MICROSECONDS(compute.output)},
};

/* One metric over all subjects; `value` is an expression in `s`. */
#define EACH_SUBJECT(name, type, help, value)                        \
    do {                                                             \
        metric_begin(out, name, type, help);                         \
        for (const Subject *s = subjects; s < subjects + count; s++) \
            metric_sample(out, name, s->labels, (double)(value));    \
    } while (0)

static uint64_t counter_of(const Subject *subject, const CounterMetric *metric)
{
    const char *stats = (const char *)subject->served->stats;
    return *(const Counter *)(stats + metric->offset) / metric->divisor;
}

static void write_failures(Text *out, const Subject *subjects, int count)
{
    static const char *const reasons[FAILED_KINDS] = {"REJECTED", "CANCELED", "BACKEND", "OTHER"};
    static const char name[] = "nv_inference_request_failure";
    metric_begin(out, name, "counter", "Requests that failed.");
    for (const Subject *s = subjects; s < subjects + count; s++)
        for (int kind = 0; kind < FAILED_KINDS; kind++)
            text_printf(out, "%s{%s,reason=\"%s\"} %llu\n", name, s->labels, reasons[kind],
                        (unsigned long long)s->served->stats->failures[kind]);
}

static void write_histograms(Text *out, const Subject *subjects, int count)
{
    static const char request[] = "inferd_request_duration_seconds";
    static const char compute[] = "inferd_compute_duration_seconds";
    metric_begin(out, request, "histogram", "From a request's last byte to its reply.");
    for (const Subject *s = subjects; s < subjects + count; s++)
        metric_histogram(out, request, s->labels, &s->served->stats->request_time);
    metric_begin(out, compute, "histogram", "Runs of the model.");
    for (const Subject *s = subjects; s < subjects + count; s++)
        metric_histogram(out, compute, s->labels, &s->served->stats->compute_time);
}

static void write_models(Text *out, const Subject *subjects, int count)
{
    for (const CounterMetric *metric = counters; metric < counters + COUNT_OF(counters); metric++)
        EACH_SUBJECT(metric->name, "counter", metric->help, counter_of(s, metric));
    write_failures(out, subjects, count);
    EACH_SUBJECT("nv_inference_pending_request_count", "gauge", "Requests waiting to run.",
                 s->served->stats->pending);
    EACH_SUBJECT("nv_model_load_duration_secs", "gauge", "Time of the last load.",
                 s->served->load_seconds);
    write_histograms(out, subjects, count);
    EACH_SUBJECT("inferd_plan_cache_hits_total", "counter", "Plans found in the cache.",
                 s->runtime.plan_hits);
    EACH_SUBJECT("inferd_plan_cache_misses_total", "counter", "Plans made.",
                 s->runtime.plan_misses);
    EACH_SUBJECT("inferd_plan_cache_evictions_total", "counter", "Plans dropped for room.",
                 s->runtime.plan_evictions);
    EACH_SUBJECT("inferd_plan_cache_plans", "gauge", "Plans in the cache.", s->runtime.plan_count);
    EACH_SUBJECT("inferd_plan_cache_bytes", "gauge", "Memory of those plans.",
                 s->runtime.plan_bytes);
    EACH_SUBJECT("inferd_weight_bytes", "gauge", "Memory of the weights.", s->runtime.weight_bytes);
}

static void write_decoders(Text *out, const Subject *subjects, int count)
{
    static const char first_token[] = "inferd_time_to_first_token_seconds";
    if (count == 0)
        return;
    EACH_SUBJECT("inferd_prompt_tokens_total", "counter",
                 "Tokens of the prompts that were answered.", s->generator.prompt_tokens);
    EACH_SUBJECT("inferd_cached_tokens_total", "counter", "Those that came from the KV cache.",
                 s->generator.cached_tokens);
    EACH_SUBJECT("inferd_generated_tokens_total", "counter", "Tokens generated.",
                 s->generator.generated_tokens);
    EACH_SUBJECT("inferd_generation_steps_total", "counter", "Runs of a decoder.",
                 s->generator.steps);
    EACH_SUBJECT("inferd_sequences", "gauge", "Replies that are being generated, or wait to be.",
                 s->generator.sequences);
    EACH_SUBJECT("inferd_sequences_preempted_total", "counter",
                 "Times that one gave up its cache, to compute it again later.",
                 s->generator.preemptions);
    EACH_SUBJECT("inferd_kv_cache_limit_bytes", "gauge", "What the KV cache may hold.",
                 s->generator.cache.limit);
    EACH_SUBJECT("inferd_kv_cache_used_bytes", "gauge", "What sequences hold of it.",
                 s->generator.cache.used);
    EACH_SUBJECT("inferd_kv_cache_idle_bytes", "gauge", "Prefixes that it keeps for reuse.",
                 s->generator.cache.idle);
    metric_begin(out, first_token, "histogram", "From a request's last byte to its first token.");
    for (const Subject *s = subjects; s < subjects + count; s++)
        metric_histogram(out, first_token, s->labels, &s->served->stats->first_token_time);
}

static void write_sequences(Text *out, const Subject *subjects, int count)
{
    if (count > 0)
        EACH_SUBJECT("inferd_live_sequences", "gauge", "Sequences that have started and not ended.",
                     sequences_count(s->served->sequences));
}

/* A cached form is a model of its own, whose weights are its source's. */
static ModelStats runtime_stats(const ServedModel *served)
{
    ModelStats stats = model_stats(served->model);
    Model *cached = served->generator ? task_generation(served->task)->decoder->cached : NULL;
    ModelStats more = cached ? model_stats(cached) : (ModelStats){0};
    stats.plan_hits += more.plan_hits;
    stats.plan_misses += more.plan_misses;
    stats.plan_evictions += more.plan_evictions;
    stats.plan_count += more.plan_count;
    stats.plan_bytes += more.plan_bytes;
    return stats;
}

static void write_process(Text *out)
{
    SchedulerLoad load = scheduler_load();
    metric_single(out, "inferd_queued_requests", "gauge", "Requests in any queue.", load.queued);
    metric_single(out, "inferd_running_requests", "gauge", "Requests on a worker.",
                  load.running - 1);
    metric_single(out, "inferd_parked_requests", "gauge",
                  "Requests waiting for a flow, a slot or a batch.", load.parked);
    metric_single(out, "inferd_worker_threads", "gauge", "Threads started for requests.",
                  load.workers);
    metric_single(out, "inferd_compute_threads", "gauge", "Threads that share the models' work.",
                  (double)pool_size());
    metric_single(out, "inferd_io_threads", "gauge", "Threads that serve the connections.",
                  reactor_count());
    metric_single(out, "inferd_request_body_bytes", "gauge", "Memory that holds request bodies.",
                  (double)all_bodies.used);
    metric_single(out, "inferd_request_memory_bytes", "gauge",
                  "Memory of the requests being served.", (double)all_jobs.used);
    metric_single(out, "inferd_log_lines_dropped_total", "counter",
                  "Lines of the log that its reader was too slow for.",
                  (double)log_lines_dropped());
    metric_single(out, "process_cpu_seconds_total", "counter", "CPU time used.",
                  process_cpu_seconds());
    metric_single(out, "process_resident_memory_bytes", "gauge", "Resident memory.",
                  (double)process_resident_bytes());
    MachineUse use = machine_use();
    metric_single(out, "nv_cpu_utilization", "gauge",
                  "The machine's busy share, from 0 to 1, since the last scrape.", use.cpu_share);
    metric_single(out, "nv_cpu_memory_total_bytes", "gauge", "The machine's memory.",
                  (double)use.total_bytes);
    metric_single(out, "nv_cpu_memory_used_bytes", "gauge", "The machine's memory in use.",
                  (double)use.used_bytes);
    metric_begin(out, "inferd_build_info", "gauge", "The version, and the kernels in use.");
    text_printf(out, "inferd_build_info{version=\"" INFERD_VERSION "\",isa=\"%s\"} 1\n",
                kernel_isa_name(kernel_isa));
}

static void get_metrics(Request *request)
{
    /* Or --allow-metrics and --metrics-address would hide nothing. */
    if (settings.follows_triton && !request->site->only_path)
        raise_error(ERR_NOT_FOUND, "under tritonserver, /metrics is only on --metrics-port");
    Arena *arena = &request->job.arena;
    ServedModels models = registry_list(arena, NULL);
    Subject *subjects = ARENA_NEW(arena, Subject, models.count + 1);
    VEC(Subject) decoders = {0}, stateful = {0};
    for (int i = 0; i < models.count; i++) {
        const ServedModel *served = models.items[i];
        Text labels = {0};
        metric_label(&labels, "model", served->name);
        metric_label(&labels, "version", served->version);
        subjects[i] = (Subject){text_move(arena, &labels), served, runtime_stats(served)};
        if (served->config->sequences)
            vec_push(arena, &stateful, subjects[i]);
        if (served->generator) {
            subjects[i].generator = generator_stats(served->generator);
            vec_push(arena, &decoders, subjects[i]);
        }
    }
    Text out = {0};
    write_models(&out, subjects, models.count);
    write_decoders(&out, decoders.items, decoders.count);
    write_sequences(&out, stateful.items, stateful.count);
    http_write_metrics(&out);
    grpc_write_metrics(&out);
    budgets_write_metrics(&out);
    write_process(&out);
    sessions_write_metrics(&out);
    reply_text(request, request->route->reply_type, &out);
}

static const Route routes[] = {
    {"GET", "/metrics", get_metrics, ROUTE_MONITOR, .lenient = true,
     .reply_type = "text/plain; version=0.0.4; charset=utf-8",
     .summary = "Metrics in Prometheus's text format"},
};

ROUTE_GROUP(routes, .tag = "operations")
