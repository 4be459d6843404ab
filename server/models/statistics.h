/* What each version of a model has done, counted as Triton counts it. */
#pragma once

#include "server/core/metrics.h"

typedef struct {
    Counter count, ns;
} Duration;

typedef struct {
    Duration input, infer, output;
} ComputeStats;

typedef enum {
    FAILED_REJECTED,
    FAILED_CANCELED,
    FAILED_BACKEND,
    FAILED_OTHER,
    FAILED_KINDS
} Failure;

enum { MAX_BATCH_STATS = 128 };

/* Kept across reloads of the version. */
typedef struct {
    Duration success, fail, queue;
    ComputeStats compute;
    Counter failures[FAILED_KINDS];
    Counter rows, executions, last_inference_ms;
    atomic_int pending; /* accepted, and not yet running */
    Histogram request_time, compute_time, first_token_time;
    ComputeStats batches[MAX_BATCH_STATS]; /* by batch size, from 1 */
} VersionStats;

/* One request's way through a model. A time is 0 if it never got that far. */
typedef struct {
    int64_t received_ns, queued_ns, started_ns, computed_ns;
    int64_t rows;     /* in its batch dimension */
    int64_t rows_run; /* with its batch-mates'; 0 if one of those ran the batch */
} Timeline;

/* Call it as the request ends. `error` is NULL if it ended well. */
void statistics_record(VersionStats *stats, Timeline timeline, const Error *error);
