/* What is being served, and what could be. */
#pragma once

#include "server/models/registry.h"

Names server_extensions(void);

/* These raise `not_ready`: until every model has loaded, or that one has; and after SIGTERM. */
void require_server_ready(void);
const ServedModel *require_model_ready(Arena *arena, const char *model, const char *version);

/* That version of a model, or all of its versions, or with a NULL name those of every model. */
ServedModels catalog_versions(Arena *arena, const char *model, const char *version);

/* As Open Inference Protocol has them: a container as its items, and -1 for what is unknown. */
typedef struct {
    const char *name;
    DType dtype;
    Shape shape;
} TensorMetadata;

TensorMetadata port_metadata(const WirePort *wire);

typedef struct {
    const char *name;
    const char *version, *state, *reason; /* each may be NULL */
} IndexEntry;

typedef VEC(IndexEntry) IndexEntries;

IndexEntries catalog_index(Arena *arena, bool only_ready);

typedef struct {
    const char *model;
    bool unloads;
    bool with_members;  /* of an ensemble that it unloads: Triton's `unload_dependents` */
    String config_json; /* in place of its config.pbtxt, unless the bytes are NULL */
} RepositoryChange;

void require_model_control(void);
void require_no_upload(const char *load_parameter);
/* In place of job_continue. Changes go one at a time. */
void catalog_change(Job *job, RepositoryChange change, Continuation answer, void *context);

/* Whether some model has learned anything: it has a task, or a float weight that is no scalar. */
bool weights_are_served(void);
