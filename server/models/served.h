/* One version of a model, as it is being served. Immutable, and counted by reference. */
#pragma once

#include <pthread.h>

#include "config/model/model_config.h"
#include "runtime/session/tape.h"
#include "server/core/scheduler.h"
#include "server/models/adapters.h"
#include "server/models/locations.h"
#include "server/models/statistics.h"

/* An input or output as /v2 shows it, which a config can change. */
typedef struct {
    const Port *port;
    Shape shape;                /* with the batch dimension */
    const TensorConfig *config; /* or NULL */
} WirePort;

typedef VEC(WirePort) WirePorts;

typedef struct ServedModel {
    const char *name, *version;
    Model *model;
    const Task *task;
    Generator *generator;            /* if it generates */
    const struct Ensemble *ensemble; /* if it is one; `model` then only shows its steps */
    struct Sequences *sequences;     /* if its requests come in sequences */
    Adapters adapters;
    Queue *queue;

    const ModelConfig *config;
    WirePorts inputs, outputs;
    VersionStats *stats;
    pthread_mutex_t policy_lock;
    void *policy_state; /* under that lock; NULL while no request is waiting */
    double load_seconds;
    Fingerprint fingerprint; /* of its files when it was loaded */
    int64_t number;          /* the version */
    atomic_bool warned_of_batching;
    atomic_int references;
    struct ServedModel *next_retired;
    Arena *core; /* has the model, its config and its task; shared with a reload of only adapters */
    Arena arena;
} ServedModel;

ServedModel *served_retain(ServedModel *served);
/* Freeing a model takes long, so an I/O thread leaves that to the next served_free_retired. */
void served_release(ServedModel *served);
void served_free_retired(void);
/* Hands a reference to the arena. */
ServedModel *served_hold(Arena *arena, ServedModel *served);
/* For a session, which may keep it alive. */
Callee served_callee(ServedModel *served);

/* Fills the wire ports from the model and its config. Raises where the two disagree. */
void served_bind_config(ServedModel *served);
const WirePort *wire_port_find(const WirePorts *ports, const char *name); /* or NULL */

static inline bool port_is_optional(const Port *input)
{
    return is_constant(input->value);
}

static inline const char *served_platform(const ServedModel *served)
{
    return served->ensemble ? ENSEMBLE_PLATFORM : ONNX_PLATFORM;
}

static inline bool wire_is_optional(const ServedModel *served, const WirePort *input)
{
    return port_is_optional(input->port) || input->port->type.dtype == DT_OPTIONAL ||
           (served->ensemble && input->config && input->config->is_optional);
}

/* How many requests may wait: what the config says, or else the settings. */
int64_t served_queue_limit(const ModelConfig *config);

/* Whether a request's `timeout` counts. */
bool served_heeds_timeouts(const ModelConfig *config);

/* What the settings say. */
ModelOptions model_options(void);
/* Loads a file with those options. The arena keeps the model alive. Raises. */
Model *model_load_held(Arena *arena, const char *path);
/* Reads the side files in those folders, and logs those that cannot be used. Raises. */
const Task *model_load_task(Arena *arena, Model *model, Names folders, const ModelConfig *config);
/* NULL if the model does not generate. Raises. */
Generator *model_start_generator(Arena *arena, const Task *task);
/* Logs what import had to say of the file, if anything. */
void model_log_warning(const Model *model, const char *path);
