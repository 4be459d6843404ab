/* POST /v1/chat/completions and /v1/completions, whole or as server-sent events. */
#include <math.h>
#include <time.h>

#include "server/codec/items_json.h"
#include "server/http/access.h"
#include "server/routes/openai/completion_request.h"
#include "server/routes/openai/errors.h"
#include "server/service/texts.h"

typedef struct {
    Bytes text; /* both only if the reply is whole */
    VEC(Pick) picks;
    int64_t characters; /* of the tokens that have been described */
    bool has_role;
} Gathered;

typedef struct {
    Request *request;
    const char *id;
    time_t created;
    bool includes_usage, has_written, is_full;
    Gathered choices[MOST_CHOICES];
} Completion;

static json_t *logprob_to_json(float logprob)
{
    return float_to_json(fmaxf(logprob, -9999)); /* OpenAI's stand-in for -inf */
}

static String bytes_of(const GenerateCall *call, TokenScore token)
{
    return tokenizer_bytes(json_arena(), call->generation->tokenizer, token.id);
}

static json_t *token_to_json(const GenerateCall *call, TokenScore token)
{
    String text = bytes_of(call, token);
    json_t *bytes = json_array();
    for (size_t i = 0; i < text.length; i++)
        json_add(bytes, json_integer((uint8_t)text.bytes[i]));
    return json_pack("{so so so si}", "token", json_text_n(text.bytes, text.length), "logprob",
                     logprob_to_json(token.value), "bytes", bytes, "id", token.id);
}

static json_t *chat_logprobs(const GenerateCall *call, Delta delta)
{
    json_t *content = json_array();
    for (const Pick *pick = delta.picks; pick < delta.picks + delta.count; pick++) {
        json_t *entry = token_to_json(call, pick->token), *likeliest = json_array();
        for (int i = 0; i < pick->likeliest_count; i++)
            json_add(likeliest, token_to_json(call, pick->likeliest[i]));
        json_put(entry, "top_logprobs", likeliest);
        json_add(content, entry);
    }
    return json_pack("{so sn}", "content", content, "refusal");
}

static json_t *completion_logprobs(const GenerateCall *call, Gathered *choice, Delta delta)
{
    json_t *tokens = json_array(), *values = json_array(), *tops = json_array();
    json_t *offsets = json_array();
    for (const Pick *pick = delta.picks; pick < delta.picks + delta.count; pick++) {
        String text = bytes_of(call, pick->token);
        json_add(tokens, json_text_n(text.bytes, text.length));
        json_add(values, logprob_to_json(pick->token.value));
        json_add(offsets, json_integer(choice->characters));
        for (size_t i = 0; i < text.length; i++)
            choice->characters += (text.bytes[i] & 0xC0) != 0x80;
        json_t *likeliest = json_object();
        for (int i = 0; i < pick->likeliest_count; i++) {
            text = bytes_of(call, pick->likeliest[i]);
            const json_t *key = json_text_n(text.bytes, text.length);
            if (!json_object_getn(likeliest, json_string_value(key), json_string_length(key)))
                json_object_setn_new(likeliest, json_string_value(key), json_string_length(key),
                                     logprob_to_json(pick->likeliest[i].value));
        }
        json_add(tops, likeliest);
    }
    return json_pack("{so so so so}", "tokens", tokens, "token_logprobs", values, "top_logprobs",
                     tops, "text_offset", offsets);
}

static json_t *logprobs_to_json(const GenerateCall *call, int index, Delta delta)
{
    if (!call->options.sampling.wants_logprobs || delta.count == 0)
        return json_null();
    Gathered *choice = &((Completion *)call->context)->choices[index];
    json_t *ids = json_array();
    for (int i = 0; i < delta.count; i++)
        json_add(ids, json_integer(delta.picks[i].token.id));
    json_t *logprobs =
        call->chat ? chat_logprobs(call, delta) : completion_logprobs(call, choice, delta);
    json_put(logprobs, "token_ids", ids);
    return logprobs;
}

/* `said` is a text, a message or a delta of one. */
static json_t *choice_to_json(const GenerateCall *call, int index, json_t *said, Delta delta,
                              Finish finish)
{
    const char *key = !call->chat ? "text" : call->is_streamed ? "delta" : "message";
    return json_pack("{si so so so}", "index", index, key, said, "logprobs",
                     logprobs_to_json(call, index, delta), "finish_reason",
                     json_text(finish_name(finish)));
}

static json_t *usage_to_json(const GenerateCall *call)
{
    Usage usage = generate_usage(call);
    return json_pack("{sI sI sI s{sI}}", "prompt_tokens", (json_int_t)usage.prompt,
                     "completion_tokens", (json_int_t)usage.completion, "total_tokens",
                     (json_int_t)usage.prompt + usage.completion, "prompt_tokens_details",
                     "cached_tokens", (json_int_t)usage.cached);
}

/* `usage` is left out if it is NULL. */
static json_t *envelope(const GenerateCall *call, json_t *choices, json_t *usage)
{
    const Completion *c = call->context;
    const char *object = !call->chat         ? "text_completion"
                         : call->is_streamed ? "chat.completion.chunk"
                                             : "chat.completion";
    return json_pack(
        "{so ss sI so so so*}", "id", json_text(c->id), "object", object, "created",
        (json_int_t)c->created, "model",
        json_text(text_model_name(json_arena(), call->inference->served, call->inference->adapter)),
        "choices", choices, "usage", usage);
}

static void gather(GenerateCall *call, int index, Delta delta)
{
    Completion *c = call->context;
    Arena *arena = &c->request->job.arena;
    Gathered *choice = &c->choices[index];
    bytes_append(arena, &choice->text, delta.text);
    for (int i = 0; i < delta.count && call->options.sampling.wants_logprobs; i++)
        vec_push(arena, &choice->picks, delta.picks[i]);
}

static void reply_whole(GenerateCall *call)
{
    const Completion *c = call->context;
    json_t *choices = json_array();
    for (int i = 0; i < call->choice_count; i++) {
        const Gathered *choice = &c->choices[i];
        String text = bytes_text(choice->text);
        json_t *said = json_text_n(text.bytes, text.length);
        if (call->chat)
            said = json_pack("{ss so sn}", "role", "assistant", "content", said, "refusal");
        Delta all = {.picks = choice->picks.items, choice->picks.count};
        json_add(choices, choice_to_json(call, i, said, all, call->choices[i].finish));
    }
    reply_json(c->request, envelope(call, choices, usage_to_json(call)));
}

static void send(Completion *c, const char *bytes, size_t length)
{
    Job *job = &c->request->job;
    c->is_full = !job->sink->write(job, (String){bytes, length});
    c->has_written = true;
}

static void send_event(Completion *c, const char *data)
{
    const char *event = arena_printf(json_arena(), "data: %s\n\n", data);
    send(c, event, strlen(event));
}

static void send_chunk(GenerateCall *call, json_t *choices, json_t *usage)
{
    size_t length;
    char *text = document_write(envelope(call, choices, usage), 1, &length);
    text[length] = '\0';
    send_event(call->context, text);
}

static void send_choice(GenerateCall *call, int index, json_t *said, Delta delta, Finish finish)
{
    const Completion *c = call->context;
    send_chunk(call, json_pack("[o]", choice_to_json(call, index, said, delta, finish)),
               c->includes_usage ? json_null() : NULL);
}

/* Nothing is sent before the first token, so that a refusal until then has a status of its own. */
static void stream_delta(GenerateCall *call, int index, Delta delta)
{
    Gathered *choice = &((Completion *)call->context)->choices[index];
    if (call->chat && !choice->has_role)
        send_choice(call, index, json_pack("{ss ss}", "role", "assistant", "content", ""),
                    (Delta){0}, FINISH_NONE);
    choice->has_role = true;
    json_t *text = json_text_n(delta.text.bytes, delta.text.length);
    if (delta.text.length > 0 || (delta.count > 0 && call->options.sampling.wants_logprobs))
        send_choice(call, index, call->chat ? json_pack("{so}", "content", text) : text, delta,
                    FINISH_NONE);
    if (call->choices[index].finish)
        send_choice(call, index, call->chat ? json_object() : json_text(""), (Delta){0},
                    call->choices[index].finish);
}

static bool stream_has_room(GenerateCall *call)
{
    Completion *c = call->context;
    if (c->is_full)
        send(c, "", 0);
    return !c->is_full;
}

static void end_stream(GenerateCall *call)
{
    Completion *c = call->context;
    if (c->includes_usage)
        send_chunk(call, json_array(), usage_to_json(call));
    send_event(c, "[DONE]");
}

/* However the job ends: also at a deadline, when none of its continuations runs. */
static void tell_of_failure(void *context)
{
    Completion *c = context;
    if (!c->request->job.failed || !c->has_written)
        return;
    Text event = {0};
    text_puts(&event, "data: ");
    openai_errors.write(&event, c->request, error_status(c->request->job.error.kind));
    text_puts(&event, "\n");
    if (!event.failed)
        send(c, event.bytes, event.length);
    text_free(&event);
}

static void complete(Request *request, const char *kind,
                     void (*read)(GenerateCall *call, const Value *body))
{
    const Value *body = request_json(request);
    Arena *arena = &request->job.arena;
    request_read_timeout(request, body);
    GenerateCall *call = generate_open(&request->job, field_string(body, "model", NULL),
                                       field_string(body, "adapter", NULL), access_key(request));
    read(call, body);
    Completion *c = call->context = ARENA_NEW(arena, Completion, 1);
    c->request = request;
    c->id = arena_printf(arena, "%s-%s", kind, request->id);
    c->created = time(NULL);
    call->take = call->is_streamed ? stream_delta : gather;
    call->finish = call->is_streamed ? end_stream : reply_whole;
    if (call->is_streamed) {
        c->includes_usage = field_bool(field(body, "stream_options"), "include_usage", false);
        call->has_room = stream_has_room;
        reply_stream(request, "text/event-stream");
        reply_header(request, "Cache-Control", "no-cache");
        reply_header(request, "X-Accel-Buffering", "no"); /* or nginx holds events back */
        arena_defer(arena, tell_of_failure, c);
    }
    generate_submit(call);
}

static void post_chat(Request *request)
{
    complete(request, "chatcmpl", read_chat_request);
}

static void post_completion(Request *request)
{
    complete(request, "cmpl", read_completion_request);
}

#define COMPLETION_REPLY \
    "id:string object:string created:integer model:string choices:[object] usage:object"

static const Route routes[] = {
    {"POST", "/v1/chat/completions", post_chat, ROUTE_SMALL_BODY, .lenient = true,
     .body = "messages:[object] logprobs?:boolean top_logprobs?:integer "
             "add_generation_prompt?:boolean chat_template_kwargs?:object " COMPLETION_OPTIONS,
     .reply = COMPLETION_REPLY, .summary = "Answer a chat; with stream, as server-sent events"},
    {"POST", "/v1/completions", post_completion, ROUTE_SMALL_BODY, .lenient = true,
     .body = "prompt:any logprobs?:integer " COMPLETION_OPTIONS, .reply = COMPLETION_REPLY,
     .summary = "Continue a text; with stream, as server-sent events"},
};

ROUTE_GROUP(routes, .tag = "openai", .errors = &openai_errors, .is_offered = generation_is_served)
