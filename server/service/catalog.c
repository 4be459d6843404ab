#include "server/service/catalog.h"

#include <string.h>

#include "config/settings/settings.h"
#include "ir/support/ambient.h"
#include "server/core/lifecycle.h"
#include "server/models/loader.h"
#include "server/models/locations.h"

static Queue changes = {"model loads", 1, 256, .strict = true};

Names server_extensions(void)
{
    static const char *const names[] = {"binary_tensor_data",
                                        "classification",
                                        "model_configuration",
                                        "model_repository",
                                        "model_repository(unload_dependents)",
                                        "schedule_policy",
                                        "sequence",
                                        "statistics"};
    return (Names){names, COUNT_OF(names)};
}

static void require_not_draining(void)
{
    if (daemon_state() != STATE_SERVING)
        raise_coded(ERR_UNAVAILABLE, "not_ready", "the server is shutting down");
}

void require_server_ready(void)
{
    require_not_draining();
    if (!loader_ready())
        raise_coded(ERR_UNAVAILABLE, "not_ready", "the models are still loading");
    if (settings.strict_readiness && registry_has_failures())
        raise_coded(ERR_UNAVAILABLE, "not_ready",
                    "a model has failed to load; see the repository's index");
}

const ServedModel *require_model_ready(Arena *arena, const char *model, const char *version)
{
    require_not_draining();
    return registry_find(arena, model, version);
}

ServedModels catalog_versions(Arena *arena, const char *model, const char *version)
{
    ServedModel *named = model ? registry_find(arena, model, version) : NULL;
    ServedModels versions = version ? (ServedModels){0} : registry_list(arena, model);
    if (named && versions.count == 0)
        vec_push(arena, &versions, named);
    return versions;
}

TensorMetadata port_metadata(const WirePort *wire)
{
    const Type *type = &wire->port->type;
    Shape shape = wire->shape;
    while (dtype_in(type->dtype, CONTAINER_TYPES) && type->field_count > 0) {
        type = &type->fields[type->field_count - 1];
        shape = type->shape;
    }
    shape = shape.rank == UNKNOWN_RANK ? SHAPE(UNKNOWN_DIM) : shape;
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = MAX(shape.dims[i], UNKNOWN_DIM);
    return (TensorMetadata){wire->port->name, type->dtype, shape};
}

static IndexEntry entry_of(const ModelStatus *status, const char *version)
{
    const char *state = status->state == MODEL_READY     ? "READY"
                        : status->state == MODEL_LOADING ? "LOADING"
                                                         : "UNAVAILABLE";
    const char *reason = status->state == MODEL_UNLOADED ? "unloaded" : status->reason;
    return (IndexEntry){status->name, version, state, reason ? reason : ""};
}

static void add_unserved(Arena *arena, IndexEntries *index, ModelStatuses statuses)
{
    Dict known = {0};
    for (int i = 0; i < statuses.count; i++) {
        dict_put(arena, &known, statuses.items[i].name, &statuses.items[i]);
        if (statuses.items[i].state != MODEL_READY)
            vec_push(arena, index, entry_of(&statuses.items[i], NULL));
    }
    Locations locations = locations_scan(arena);
    for (int i = 0; i < locations.count; i++)
        if (!dict_get(&known, locations.items[i].name))
            vec_push(arena, index, (IndexEntry){locations.items[i].name});
}

IndexEntries catalog_index(Arena *arena, bool only_ready)
{
    ModelStatuses statuses = registry_statuses(arena);
    IndexEntries index = {0};
    for (int i = 0; i < statuses.count; i++) {
        const ModelStatus *status = &statuses.items[i];
        ServedModels versions = registry_list(arena, status->name);
        for (int j = 0; status->state == MODEL_READY && j < versions.count; j++)
            vec_push(arena, &index, entry_of(status, versions.items[j]->version));
    }
    if (!only_ready)
        add_unserved(arena, &index, statuses);
    return index;
}

void require_model_control(void)
{
    if (!settings.model_control)
        raise_error(ERR_FORBIDDEN, "loading and unloading are switched off; see --model-control");
}

void require_no_upload(const char *load_parameter)
{
    if (strncmp(load_parameter, "file:", 5) == 0)
        raise_error(ERR_UNSUPPORTED,
                    "'%s': models cannot be uploaded; put the file in the repository and then "
                    "load it",
                    load_parameter);
}

typedef struct {
    Job *job;
    RepositoryChange change;
    Continuation answer;
    void *context;
} QueuedChange;

static void make_change(void *context)
{
    const QueuedChange *queued = context;
    const RepositoryChange *change = &queued->change;
    if (change->unloads)
        loader_unload(&queued->job->arena, change->model, change->with_members);
    else
        loader_load(&queued->job->arena, change->model, change->config_json);
    queued->answer(queued->context);
}

void catalog_change(Job *job, RepositoryChange change, Continuation answer, void *context)
{
    require_model_control();
    QueuedChange *queued = ARENA_NEW(&job->arena, QueuedChange, 1);
    *queued = (QueuedChange){job, change, answer, context};
    job_continue(job, &changes, make_change, queued);
}

bool weights_are_served(void)
{
    ServedModels all = registry_list(ambient_arena(), NULL);
    bool found = false;
    for (int i = 0; i < all.count && !found; i++) {
        const Module *module = model_module(all.items[i]->model);
        found = task_has_results(all.items[i]->task);
        for (int k = 0; k < module->stored.count && !found; k++) {
            const Expr *weight = module->stored.items[k].value;
            found = is_float_weight(weight) && weight->type.shape.rank > 0;
        }
    }
    return found;
}
