#include "server/core/metrics.h"

#include <stdio.h>
#include <string.h>

#include "ir/support/utf8.h"

static const double bounds[HISTOGRAM_BOUNDS] = {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005,
                                                0.01,   0.025,   0.05,   0.1,   0.25,   0.5,
                                                1,      2.5,     5,      10,    30,     60};

void histogram_add(Histogram *histogram, int64_t ns)
{
    int bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && (double)ns > bounds[bucket] * 1e9)
        bucket++;
    counter_add(&histogram->buckets[bucket], 1);
    counter_add(&histogram->sum_ns, (uint64_t)ns);
}

void metric_begin(Text *out, const char *name, const char *type, const char *help)
{
    text_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void metric_sample(Text *out, const char *name, const char *labels, double value)
{
    if (labels)
        text_printf(out, "%s{%s} %.15g\n", name, labels, value);
    else
        text_printf(out, "%s %.15g\n", name, value);
}

void metric_histogram(Text *out, const char *name, const char *labels, const Histogram *histogram)
{
    double count = 0;
    for (int i = 0; i <= HISTOGRAM_BOUNDS; i++) {
        char bound[16] = "+Inf";
        if (i < HISTOGRAM_BOUNDS)
            snprintf(bound, sizeof bound, "%g", bounds[i]);
        count += (double)histogram->buckets[i];
        text_printf(out, "%s_bucket{%s,le=\"%s\"} %.15g\n", name, labels, bound, count);
    }
    text_printf(out, "%s_sum{%s} %.15g\n", name, labels, (double)histogram->sum_ns / 1e9);
    text_printf(out, "%s_count{%s} %.15g\n", name, labels, count);
}

void metric_single(Text *out, const char *name, const char *type, const char *help, double value)
{
    metric_begin(out, name, type, help);
    metric_sample(out, name, NULL, value);
}

void metric_label(Text *labels, const char *name, const char *value)
{
    text_printf(labels, "%s%s=\"", labels->length ? "," : "", name);
    while (*value) {
        size_t plain = strcspn(value, "\\\"\n");
        utf8_append(labels, value, plain);
        value += plain;
        if (*value) {
            text_printf(labels, "\\%c", *value == '\n' ? 'n' : *value);
            value++;
        }
    }
    text_puts(labels, "\"");
}
