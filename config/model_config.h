/* A model's Triton configuration: the parts that change how it is served. */
#pragma once

#include "config/json.h"
#include "ir/dtype.h"
#include "ir/shape.h"
#include "ir/support/containers.h"

typedef struct {
    const char *name;
    DType dtype;
    Shape dims;    /* on the wire, without the batch dimension */
    Shape reshape; /* the same for the model; UNKNOWN_SHAPE if it is `dims` */
    const char *label_filename;
    Names labels;
} TensorConfig;

typedef VEC(TensorConfig) TensorConfigs;

typedef enum { VERSIONS_LATEST, VERSIONS_ALL, VERSIONS_SPECIFIC } VersionPolicy;

typedef struct {
    json_t *json; /* every field that was given, in the form of GET /v2/models/M/config */
    const char *filename;
    int64_t max_batch_size;
    TensorConfigs inputs, outputs;

    VersionPolicy version_policy;
    int64_t latest_count;
    VEC(int64_t) specific_versions;

    bool dynamic_batching;
    VEC(int64_t) preferred_batch_sizes;
    int64_t max_queue_delay_us, max_queue_size, default_timeout_us;

    const char *ignored; /* the fields that only tune Triton, for a warning; NULL if none */
} ModelConfig;

/* From config.pbtxt, or the JSON that the load route takes. `text` is followed by a NUL, and an
 * empty one gives the defaults. These raise, with the line, on a fault or on a feature that we
 * lack. The result is in the current JSON arena. */
ModelConfig *model_config_from_pbtxt(const char *text, size_t length, const char *model_name);
ModelConfig *model_config_from_json(const char *text, size_t length, const char *model_name);
