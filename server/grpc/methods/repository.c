/* Triton's model repository extension, and KServe's own form of loading and unloading. */
#include <string.h>

#include "server/codec/v2_models.h"
#include "server/grpc/methods/message.h"

#define KIND(name) INFERENCE__MODEL_REPOSITORY_PARAMETER__PARAMETER_CHOICE_##name##_PARAM

static void require_no_repository(const char *name)
{
    if (*name)
        raise_error(ERR_UNSUPPORTED, "repository_name is not supported; leave it empty");
}

static void repository_index(Message *message)
{
    const Inference__RepositoryIndexRequest *request =
        message_request(message, &inference__repository_index_request__descriptor);
    require_no_repository(request->repository_name);
    IndexEntries index = catalog_index(&message->job.arena, request->ready);
    message_reply_json(message, &inference__repository_index_response__descriptor,
                       json_pack("{so}", "models", v2_index_json(index)));
}

static void reply_nothing(void *message)
{
    (void)message;
}

/* Its reply to both is {model_name = 1, whether it was done = 2}. */
static void reply_to_kserve(void *context)
{
    Message *message = context;
    Arena *arena = &message->job.arena;
    String model = {message->context, strlen(message->context)};
    vec_push(arena, &message->reply, field_prefix(arena, 1, model.length));
    vec_push(arena, &message->reply, model);
    vec_push(arena, &message->reply, (String){"\x10\x01", 2});
}

/* KServe's requests have the model's name where Triton's have the repository's. */
static void submit(Message *message, char *repository, RepositoryChange change)
{
    bool is_kserve = !*change.model;
    if (is_kserve)
        change.model = message->context = repository;
    else
        require_no_repository(repository);
    require(*change.model, "model_name is missing");
    catalog_change(&message->job, change, is_kserve ? reply_to_kserve : reply_nothing, message);
}

static void model_load(Message *message)
{
    require_model_control();
    const Inference__RepositoryModelLoadRequest *request =
        message_request(message, &inference__repository_model_load_request__descriptor);
    RepositoryChange change = {request->model_name};
    for (size_t i = 0; i < request->n_parameters; i++) {
        const char *key = request->parameters[i]->key;
        const Inference__ModelRepositoryParameter *value = request->parameters[i]->value;
        require_no_upload(key);
        if (strcmp(key, "config") != 0)
            continue;
        require(value && value->parameter_choice_case == KIND(STRING),
                "config: expected a string_param");
        change.config_json =
            (String){unless_empty(value->string_param), strlen(value->string_param)};
    }
    submit(message, request->repository_name, change);
}

static void model_unload(Message *message)
{
    const Inference__RepositoryModelUnloadRequest *request =
        message_request(message, &inference__repository_model_unload_request__descriptor);
    RepositoryChange change = {request->model_name, .unloads = true};
    for (size_t i = 0; i < request->n_parameters; i++) {
        const Inference__ModelRepositoryParameter *value = request->parameters[i]->value;
        if (strcmp(request->parameters[i]->key, "unload_dependents") != 0)
            continue;
        require(value && value->parameter_choice_case == KIND(BOOL),
                "unload_dependents: expected a bool_param");
        change.with_members = value->bool_param;
    }
    submit(message, request->repository_name, change);
}

static const Method methods[] = {
    {INFERENCE_METHOD("RepositoryIndex"), repository_index},
    {INFERENCE_METHOD("RepositoryModelLoad"), model_load, METHOD_SMALL_MESSAGE},
    {INFERENCE_METHOD("RepositoryModelUnload"), model_unload, METHOD_SMALL_MESSAGE},
};

METHOD_GROUP(methods)
