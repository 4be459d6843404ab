/* A model's Triton configuration: the parts that change how it is served. */
#pragma once

#include "ir/support/containers.h"
#include "ir/value/dtype.h"
#include "ir/value/shape.h"

#define ONNX_PLATFORM "onnxruntime_onnx"
#define ENSEMBLE_PLATFORM "ensemble"

typedef struct {
    const char *name;
    DType dtype;   /* undefined if not given */
    Shape dims;    /* on the wire, without the batch dimension; UNKNOWN_SHAPE if not given */
    Shape reshape; /* the same for the model; UNKNOWN_SHAPE if it is `dims` */
    const char *label_filename;
    Names labels;
    const char *format; /* or NULL */
    bool is_optional;   /* matters only to an ensemble */
    int line;           /* 0 if it came from JSON */
} TensorConfig;

typedef VEC(TensorConfig) TensorConfigs;
typedef VEC(int64_t) Int64s;

/* One row of an input, for a warm-up or a sequence's first state. Without the last two it is zeros.
 */
typedef struct {
    const char *name;
    DType dtype; /* a warm-up may leave these two to the model */
    Shape dims;
    bool is_random;
    const char *filename;
} SampleTensor;

typedef struct {
    const char *name;
    int64_t batch_size, count;
    VEC(SampleTensor) inputs;
} WarmupSample;

typedef struct {
    const char *algorithm, *filename, *digest;
} Checksum;

/* A member's input or output, and the ensemble's tensor that it reads or writes. */
typedef struct {
    const char *port, *tensor;
} StepLink;

typedef VEC(StepLink) StepLinks;

enum { LATEST_VERSION = -1 };

typedef struct {
    const char *model;
    int64_t version;
    bool names_version; /* if not, it is version 0 where there is one, as in Triton */
    StepLinks inputs, outputs;
    int line;
} StepConfig;

typedef enum { CONTROL_START, CONTROL_READY, CONTROL_END, CONTROL_ID, CONTROL_KINDS } ControlKind;

typedef struct {
    const char *name; /* of the input; NULL if the model has none of this kind */
    DType dtype;
    double when[2]; /* false and true */
} ControlConfig;

typedef struct {
    TensorConfig input, output;
    SampleTensor initial;
    const char *initial_name; /* NULL if the config gives no initial_state */
} StateConfig;

typedef struct {
    int64_t idle_us, candidates;
    bool is_oldest;
    ControlConfig controls[CONTROL_KINDS];
    VEC(StateConfig) states;
} SequenceConfig;

typedef enum { VERSIONS_LATEST, VERSIONS_ALL, VERSIONS_SPECIFIC } VersionPolicy;

typedef struct {
    const char *parameters; /* the text of a JSON object */
    const char *filename;
    int64_t max_batch_size;
    TensorConfigs inputs, outputs;

    VersionPolicy version_policy;
    int64_t latest_count;
    Int64s specific_versions;

    bool dynamic_batching; /* sequence_batching sets these three too */
    Int64s preferred_batch_sizes;
    int64_t max_queue_delay_us;

    bool has_queue_policy; /* which holds even where nothing is batched */
    int64_t max_queue_size, default_timeout_us;
    bool serves_late; /* timeout_action is DELAY: the default timeout refuses nothing */
    bool allows_timeouts, forbids_timeouts; /* allow_timeout_override is true; is given as false */

    const SequenceConfig *sequences; /* or NULL */
    VEC(StepConfig) steps;           /* of an ensemble, in the file's order */

    VEC(Checksum) checksums;
    VEC(WarmupSample) warmup;
    const char *warmup_problem; /* why model_warmup cannot be read, or NULL */

    const char *ignored; /* the fields that only tune Triton, for a warning; NULL if none */
} ModelConfig;

/* From config.pbtxt, or the JSON that the load route takes. `text` is followed by a NUL, and
 * empty pbtxt gives the defaults. `model_name` may be NULL. These raise, with the line, on a fault
 * or on a feature that we lack. The result is in the ambient arena. */
ModelConfig *model_config_from_pbtxt(const char *text, size_t length, const char *model_name);
ModelConfig *model_config_from_json(const char *text, size_t length, const char *model_name);

/* What follows "TYPE_" in a data_type. */
const char *model_config_type_name(DType dtype);
const char *model_config_control_name(ControlKind kind);
/* The field that holds a control's two values of that type. */
const char *model_config_pair_name(DType dtype);
