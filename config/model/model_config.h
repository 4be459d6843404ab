/* A model's Triton configuration: the parts that change how it is served. */
#pragma once

#include "ir/support/containers.h"
#include "ir/value/dtype.h"
#include "ir/value/shape.h"

typedef struct {
    const char *name;
    DType dtype;   /* undefined if not given */
    Shape dims;    /* on the wire, without the batch dimension; UNKNOWN_SHAPE if not given */
    Shape reshape; /* the same for the model; UNKNOWN_SHAPE if it is `dims` */
    const char *label_filename;
    Names labels;
    const char *format; /* or NULL */
    int line;           /* 0 if it came from JSON */
} TensorConfig;

typedef VEC(TensorConfig) TensorConfigs;
typedef VEC(int64_t) Int64s;

typedef enum { VERSIONS_LATEST, VERSIONS_ALL, VERSIONS_SPECIFIC } VersionPolicy;

typedef struct {
    const char *parameters; /* the text of a JSON object */
    const char *filename;
    int64_t max_batch_size;
    TensorConfigs inputs, outputs;

    VersionPolicy version_policy;
    int64_t latest_count;
    Int64s specific_versions;

    bool dynamic_batching;
    Int64s preferred_batch_sizes;
    int64_t max_queue_delay_us;

    bool has_queue_policy; /* which holds even where nothing is batched */
    int64_t max_queue_size, default_timeout_us;
    bool serves_late;      /* timeout_action is DELAY: the default timeout refuses nothing */
    bool ignores_timeouts; /* of /v2 requests, as the file says allow_timeout_override: false */

    const char *ignored; /* the fields that only tune Triton, for a warning; NULL if none */
} ModelConfig;

/* From config.pbtxt, or the JSON that the load route takes. `text` is followed by a NUL, and
 * empty pbtxt gives the defaults. `model_name` may be NULL. These raise, with the line, on a fault
 * or on a feature that we lack. The result is in the ambient arena. */
ModelConfig *model_config_from_pbtxt(const char *text, size_t length, const char *model_name);
ModelConfig *model_config_from_json(const char *text, size_t length, const char *model_name);

/* What follows "TYPE_" in a data_type. */
const char *model_config_type_name(DType dtype);
