/* Counters, and the Prometheus text format. */
#pragma once

#include <stdint.h>

#include "ir/support/text.h"

typedef _Atomic uint64_t Counter;

static inline void counter_add(Counter *counter, uint64_t amount)
{
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

enum { HISTOGRAM_BOUNDS = 18 };

typedef struct {
    Counter buckets[HISTOGRAM_BOUNDS + 1], sum_ns;
} Histogram;

void histogram_add(Histogram *histogram, int64_t ns);

/* The HELP and TYPE lines. `type` is "gauge", "counter" or "histogram". */
void metric_begin(Text *out, const char *name, const char *type, const char *help);
/* `labels` is the text between the braces, or NULL. */
void metric_sample(Text *out, const char *name, const char *labels, double value);
void metric_histogram(Text *out, const char *name, const char *labels, const Histogram *histogram);
/* A whole metric that has no labels. */
void metric_single(Text *out, const char *name, const char *type, const char *help, double value);

/* name="value", escaped. */
void metric_label(Text *labels, const char *name, const char *value);
