#include "server/core/budgets.h"

#include <stdint.h>

#include "config/settings/settings.h"
#include "ir/support/heap.h"
#include "ir/support/ledger.h"
#include "ir/support/spares.h"
#include "server/core/log.h"
#include "server/core/machine.h"
#include "server/core/metrics.h"

enum {
    MIB = 1 << 20,
    /* For the program, stacks, connections and the kernel's buffers: this much, and this part. */
    LEAST_MARGIN = 32 * MIB,
    MARGIN_PART = 16,
    /* Each of malloc's heaps may keep some megabytes that nothing can make it give back. */
    BYTES_PER_HEAP = 512 * MIB,
    MOST_HEAPS = 64,
};

/* Of the ledger. The rest is always there for requests. */
static const double usual_sessions_share = 0.5, largest_sessions_share = 0.875;

Budget all_jobs = {"all requests", SIZE_MAX, ERR_UNAVAILABLE, &ledger};
Budget all_bodies = {"all request bodies (--max-bodies)", SIZE_MAX, ERR_UNAVAILABLE, &ledger};
Budget all_live_sequences = {"the states of all sequences", SIZE_MAX, ERR_UNAVAILABLE, &ledger,
                             .share = 0.25};

static void set_ledger_limit(void)
{
    if (settings.max_memory) {
        ledger.limit = (size_t)settings.max_memory;
        log_line(LOG_INFO, "memory limit: %.0f MiB beside the models (--max-memory)",
                 (double)ledger.limit / MIB);
        return;
    }
    size_t total = machine_memory(), part = total / MARGIN_PART;
    size_t usable = total - MIN(LEAST_MARGIN + part, total / 2);
    /* Models that fill it all are still served, out of the margin. */
    ledger_share_with_models(usable, part);
    log_line(LOG_INFO,
             "memory limit: %zu MiB less the models, of the %zu MiB that this process has",
             usable / MIB, total / MIB);
}

void budgets_start(void)
{
    set_ledger_limit();
    size_t limit = budget_limit(&ledger);
    heap_share((int)MIN(1 + limit / BYTES_PER_HEAP, MOST_HEAPS));
    all_bodies.limit = (size_t)(settings.max_bodies ? settings.max_bodies : 4 * settings.max_body);

    bool given = setting_was_given(&settings.max_sessions_memory);
    all_sessions.share = given ? largest_sessions_share : usual_sessions_share;
    if (given && budgets_sessions_limit() > budget_limit(&all_sessions))
        log_line(LOG_WARNING,
                 "--max-sessions-memory does not fit in the memory limit, so sessions get at most "
                 "%zu MiB; raise --max-memory",
                 budget_limit(&all_sessions) / MIB);
}

static size_t within_ledger(int64_t bytes)
{
    size_t limit = budget_limit(&ledger);
    return MIN((size_t)bytes, limit);
}

size_t budgets_job_limit(void)
{
    return within_ledger(settings.max_run_memory);
}

size_t budgets_body_limit(void)
{
    return within_ledger(settings.max_body);
}

size_t budgets_session_limit(void)
{
    return (size_t)settings.max_session_memory;
}

size_t budgets_sessions_limit(void)
{
    return (size_t)settings.max_sessions_memory;
}

void budgets_tick(void)
{
    spares_age();
}

void budgets_write_metrics(Text *out)
{
    static const char used[] = "inferd_memory_used_bytes";
    metric_single(out, "inferd_memory_limit_bytes", "gauge", "The limit on all kinds together.",
                  (double)budget_limit(&ledger));
    metric_begin(out, used, "gauge", "Memory that counts against the limit.");
    metric_sample(out, used, "kind=\"bodies\"", (double)all_bodies.used);
    metric_sample(out, used, "kind=\"requests\"",
                  (double)(all_jobs.used + in_transit.used + all_sequences.used));
    metric_sample(out, used, "kind=\"kv_caches\"", (double)all_kv_caches.used);
    metric_sample(out, used, "kind=\"sessions\"", (double)all_sessions.used);
    metric_sample(out, used, "kind=\"sequences\"", (double)all_live_sequences.used);
    metric_sample(out, used, "kind=\"plans\"", (double)all_plans.used);
    metric_sample(out, used, "kind=\"variants\"", (double)all_variants.used);
    metric_sample(out, used, "kind=\"idle\"", (double)spares_bytes());
    metric_single(out, "inferd_memory_models_bytes", "gauge",
                  "Memory of the models' graphs and weights.", (double)all_models.used);
}
