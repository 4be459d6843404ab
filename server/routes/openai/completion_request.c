#include "server/routes/openai/completion_request.h"

#include <inttypes.h>
#include <string.h>

#include "config/json/json.h"
#include "server/codec/texts_json.h"
#include "task/texts.h"

enum { MOST_STOPS = 64, MOST_STOP_BYTES = 4096, COMPLETION_TOKENS = 16 };

/* Keys of OpenAI's and of other servers' that would change the answer, and the words that do not.
 */
static const struct {
    const char *key, *harmless[2];
} unsupported[] = {
    {"tools"},
    {"tool_choice", {"none", "auto"}},
    {"functions"},
    {"function_call", {"none", "auto"}},
    {"response_format", {"text"}},
    {"modalities", {"text"}},
    {"audio"},
    {"web_search_options"},
    {"echo"},
    {"suffix"},
    {"prompt_logprobs"},
    {"min_tokens"},
    {"stop_token_ids"},
    {"include_stop_str_in_output"},
    {"bad_words"},
    {"allowed_token_ids"},
    {"use_beam_search"},
    {"chat_template"},
    {"continue_final_message"},
    {"grammar"},
    {"json_schema"},
    {"structured_outputs"},
    {"guided_json"},
    {"guided_regex"},
    {"guided_choice"},
    {"guided_grammar"},
};

static bool is_harmless(const Value *value, const char *key, const char *const words[2])
{
    if (!value)
        return true;
    if (value->kind == VALUE_OBJECT)
        return words[0] && is_harmless(field(value, "type"), key, words) && field(value, "type");
    if (value->kind == VALUE_LIST) {
        Values items = value_list(value, key);
        return items.count == 0 ||
               (items.count == 1 && words[0] && is_harmless(items.items, key, words));
    }
    if (value->kind != VALUE_STRING)
        return value->kind == VALUE_BOOLEAN ? !value->boolean
                                            : value->kind == VALUE_INTEGER && !value->integer;
    const char *word = value_string(value, key);
    return !*word || (words[0] && strcmp(word, words[0]) == 0) ||
           (words[1] && strcmp(word, words[1]) == 0);
}

static _Noreturn void refuse(const char *what)
{
    raise_coded(ERR_UNSUPPORTED, "unsupported_parameter", "%s is not supported", what);
}

static int bounded_int(const Value *body, const char *key, int least, int most, int fallback)
{
    int64_t number = field_int(body, key, fallback);
    require(!field(body, key) || (number >= least && number <= most),
            "%s: expected a whole number from %d to %d, got %" PRId64, key, least, most, number);
    return (int)number;
}

static void read_stops(ChoiceOptions *options, const Value *given)
{
    Values stops =
        given && given->kind == VALUE_STRING ? (Values){given, 1} : value_list(given, "stop");
    require(stops.count <= MOST_STOPS, "stop: there are more than %d", MOST_STOPS);
    String *kept = ARENA_NEW(json_arena(), String, stops.count);
    size_t bytes = 0;
    for (int i = 0; i < stops.count; i++) {
        String stop = value_bytes(&stops.items[i], "stop");
        require((bytes += stop.length) <= MOST_STOP_BYTES, "stop: there are more than %d bytes",
                MOST_STOP_BYTES);
        require_text(stop, "stop");
        if (stop.length > 0)
            kept[options->stop_count++] = stop;
    }
    options->stops = kept;
}

static void read_biases(GenerateCall *call, const Value *given)
{
    Values members = value_members(given, "logit_bias");
    TokenScore *biases = ARENA_NEW(json_arena(), TokenScore, members.count);
    for (int i = 0; i < members.count; i++) {
        int64_t id;
        require(parse_count(members.items[i].key, &id), "logit_bias: '%.40s' is not a token's id",
                members.items[i].key);
        biases[i] = (TokenScore){decoder_token(call->generation->decoder, id),
                                 (float)value_number(&members.items[i], "logit_bias")};
    }
    call->options.sampling.biases = biases;
    call->options.sampling.bias_count = members.count;
}

static void read_float(const Value *body, const char *key, float *number)
{
    *number = (float)field_number(body, key, *number);
}

static void read_options(GenerateCall *call, const Value *body, int usual_tokens)
{
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const char *key = unsupported[i].key;
        if (!is_harmless(field(body, key), key, unsupported[i].harmless))
            refuse(arena_printf(json_arena(),
                                unsupported[i].harmless[0] ? "'%s' other than %s" : "'%s'%s", key,
                                unsupported[i].harmless[0] ? unsupported[i].harmless[0] : ""));
    }
    ChoiceOptions *options = &call->options;
    Sampling *sampling = &options->sampling;
    call->choices_each = bounded_int(body, "n", 1, MOST_CHOICES, 1);
    if (field_int(body, "best_of", call->choices_each) != call->choices_each)
        refuse("'best_of' other than n");
    call->is_streamed = field_bool(body, "stream", false);
    options->max_tokens = bounded_int(body, "max_completion_tokens", 1, INT32_MAX,
                                      bounded_int(body, "max_tokens", 1, INT32_MAX, usual_tokens));
    options->ignores_end = field_bool(body, "ignore_eos", false);
    read_stops(options, field(body, "stop"));
    read_float(body, "temperature", &sampling->temperature);
    read_float(body, "top_p", &sampling->top_p);
    read_float(body, "min_p", &sampling->min_p);
    read_float(body, "presence_penalty", &sampling->presence_penalty);
    read_float(body, "frequency_penalty", &sampling->frequency_penalty);
    read_float(body, "repeat_penalty", &sampling->repetition_penalty); /* llama.cpp's name */
    read_float(body, "repetition_penalty", &sampling->repetition_penalty);
    int top_k = bounded_int(body, "top_k", -1, INT32_MAX, sampling->top_k);
    sampling->top_k = MAX(top_k, 0);
    sampling->seed = (uint64_t)field_int(body, "seed", (int64_t)sampling->seed);
    read_biases(call, field(body, "logit_bias"));
}

static Datum *plain_text(String text, const char *what)
{
    require_text(text, what);
    return datum_text(json_arena(), text, true);
}

/* A document's depth is bounded, and so is this recursion. */
static Datum *datum_of(const Value *value, const char *what)
{
    Arena *arena = json_arena();
    switch (value->kind) {
    case VALUE_NULL:
        return datum_none(arena);
    case VALUE_BOOLEAN:
        return datum_bool(arena, value->boolean);
    case VALUE_INTEGER:
        return datum_int(arena, value->integer);
    case VALUE_NUMBER:
        return datum_float(arena, value_number(value, what));
    case VALUE_STRING:
        return plain_text(value_bytes(value, what), what);
    default:
        break;
    }
    bool is_list = value->kind == VALUE_LIST;
    Values parts = is_list ? value_list(value, what) : value_members(value, what);
    Datum *whole = is_list ? datum_list(arena) : datum_dict(arena);
    for (const Value *part = parts.items; part < parts.items + parts.count; part++) {
        if (is_list)
            datum_append(arena, whole, datum_of(part, what));
        else
            datum_put(arena, whole, plain_text((String){part->key, strlen(part->key)}, what),
                      datum_of(part, what));
    }
    return whole;
}

/* Parts are joined by line feeds. */
static String content_of(const Value *content)
{
    if (!content || content->kind != VALUE_LIST)
        return content ? value_bytes(content, "a message's content") : (String){"", 0};
    Values parts = value_list(content, "content");
    String *texts = ARENA_NEW(json_arena(), String, parts.count);
    size_t length = 0;
    for (int i = 0; i < parts.count; i++) {
        const Value *part = value_object(&parts.items[i], "a part of a message");
        const char *type = field_string(part, "type", "text");
        if (strcmp(type, "text") != 0)
            refuse(arena_printf(json_arena(), "a part of type '%.40s'", type));
        texts[i] = value_bytes(field_required(part, "text", "a part of a message"), "text");
        length += texts[i].length + (i > 0);
    }
    char *joined = arena_uncleared(json_arena(), length + 1), *end = joined;
    for (int i = 0; i < parts.count; i++) {
        end = texts[i].length ? mempcpy(end, texts[i].bytes, texts[i].length) : end;
        *end++ = '\n';
    }
    return (String){joined, length};
}

static Datum *read_message(const Value *given)
{
    static const char *const extras[] = {"name", "reasoning_content", "tool_call_id"};
    value_object(given, "a message");
    if (!is_harmless(field(given, "tool_calls"), "tool_calls", (const char *[2]){0}))
        refuse("a message with 'tool_calls'");
    const char *role = value_string(field_required(given, "role", "a message"), "role");
    if (strcmp(role, "assistant") != 0)
        field_required(given, "content", "a message");
    Datum *message = chat_message(json_arena(), role, content_of(field(given, "content")));
    for (size_t i = 0; i < COUNT_OF(extras); i++)
        if (field(given, extras[i]))
            chat_put(json_arena(), message, extras[i],
                     datum_of(field(given, extras[i]), extras[i]));
    return message;
}

void read_chat_request(GenerateCall *call, const Value *body)
{
    Arena *arena = json_arena();
    read_options(call, body, 0);
    Sampling *sampling = &call->options.sampling;
    sampling->wants_logprobs = field_bool(body, "logprobs", false);
    sampling->likeliest_count = bounded_int(body, "top_logprobs", 0, MOST_LIKELIEST, 0);
    require(sampling->wants_logprobs || !sampling->likeliest_count,
            "top_logprobs needs logprobs to be true");

    Values given = value_list(field_required(body, "messages", "the body"), "messages");
    require(given.count > 0, "'messages' is empty");
    Datum *messages = datum_list(arena);
    for (int i = 0; i < given.count; i++)
        datum_append(arena, messages, read_message(&given.items[i]));
    const Value *extras = field(body, "chat_template_kwargs");
    call->chat =
        extras ? datum_of(value_object(extras, extras->key), extras->key) : datum_dict(arena);
    chat_put(arena, call->chat, "messages", messages);
    chat_put(arena, call->chat, "add_generation_prompt",
             datum_bool(arena, field_bool(body, "add_generation_prompt", true)));
}

void read_completion_request(GenerateCall *call, const Value *body)
{
    read_options(call, body, COMPLETION_TOKENS);
    const Value *logprobs = field(body, "logprobs");
    Sampling *sampling = &call->options.sampling;
    bool is_switch = logprobs && logprobs->kind == VALUE_BOOLEAN;
    sampling->wants_logprobs = is_switch ? logprobs->boolean : logprobs != NULL;
    sampling->likeliest_count = is_switch ? 0 : bounded_int(body, "logprobs", 0, MOST_LIKELIEST, 0);
    call->prompts = texts_or_ids_from_json(body, "prompt");
}
