/* A byte that picks a gRPC method, and a message for its handler. The models are m0, m1 and so on.
 * Whatever is replied must decode as the method's response. */
#include "config/settings/settings.h"
#include "health.pb-c.h"
#include "reflection_v1alpha.pb-c.h"
#include "server/grpc/methods/message.h"
#include "server/models/registry.h"
#include "tests/fuzz/identities.h"

static const ProtobufCServiceDescriptor *const services[] = {
    &inference__grpcinference_service__descriptor,
    &grpc__health__v1__health__descriptor,
    &grpc__reflection__v1__server_reflection__descriptor,
    &grpc__reflection__v1alpha__server_reflection__descriptor,
};

typedef struct {
    const Method *method;
    const ProtobufCMessageDescriptor *response;
} Offered;

static Arena lasting;
static VEC(Offered) all_offered;

static const Method *method_at(const char *path)
{
    for (const MethodGroup *group = method_groups(); group; group = group->next)
        for (size_t i = 0; i < group->count; i++)
            if (strcmp(group->methods[i].path, path) == 0)
                return &group->methods[i];
    raise_error(ERR_INTERNAL, "%s is declared, but not served", path);
}

static void set_up(void)
{
    settings.max_queue = 1;
    settings.model_control = true;
    static ServedModel models[IDENTITY_COUNT];
    for (size_t i = 0; i < IDENTITY_COUNT; i++) {
        ServedModel *served = &models[i];
        load_identity(served, i);
        served->references = 1;
        ModelEntry *entry = registry_entry(arena_printf(&lasting, "m%zu", i));
        registry_adopt(entry, served);
        registry_publish(entry, (ServedModels){&served, 1}, MODEL_READY);
    }
    for (size_t i = 0; i < COUNT_OF(services); i++) {
        for (unsigned k = 0; k < services[i]->n_methods; k++) {
            const ProtobufCMethodDescriptor *declared = &services[i]->methods[k];
            const char *path = arena_printf(&lasting, "/%s/%s", services[i]->name, declared->name);
            vec_push(&lasting, &all_offered, (Offered){method_at(path), declared->output});
        }
    }
}

/* Stands in for the scheduler. A load or an unload is decoded, but not carried out. */
static void run_job(void *context)
{
    Message *message = context;
    Ticket *ticket = &message->job.ticket;
    message->method->handler(message);
    while (ticket->next && !strstr(message->method->path, "Repository")) {
        Continuation next = ticket->next;
        ticket->next = NULL;
        next(ticket->context);
    }
}

static void check_reply(const Offered *offered, Text *reply)
{
    size_t length = reply->length;
    const char *bytes = text_move(ambient_arena(), reply);
    ProtobufCMessage *response =
        protobuf_c_message_unpack(offered->response, NULL, length, (const uint8_t *)bytes);
    bool is_good = response && response->n_unknown_fields == 0;
    protobuf_c_message_free_unpacked(response, NULL);
    if (!is_good)
        raise_error(ERR_INTERNAL, "the reply is no %s", offered->response->name);
}

static void call_method(String input)
{
    if (all_offered.count == 0)
        set_up();
    if (input.length == 0)
        return;
    const Offered *offered = &all_offered.items[(unsigned char)input.bytes[0] % all_offered.count];
    Message message = {.job.arena.budget = ambient_arena()->budget, .method = offered->method};
    message.bytes.length = input.length - 1;
    message.bytes.bytes = arena_copy(ambient_arena(), input.bytes + 1, input.length - 1, 1);
    Job *job = &message.job;
    Arena *outer = ambient_arena_set(&job->arena);
    job->failed = !attempt(run_job, &message, &job->error);
    ambient_arena_set(outer);

    arena_run_cleanups(&job->arena);
    Text reply = {0};
    for (int i = 0; !job->failed && i < message.reply.count; i++)
        text_append(&reply, message.reply.items[i].bytes, message.reply.items[i].length);
    if (job->failed && offered->method->reply_error)
        offered->method->reply_error(&message, &reply);
    arena_free(&job->arena);
    check_reply(offered, &reply);
    if (job->failed)
        raise_again(&job->error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return try_text(call_method, data, size);
}
