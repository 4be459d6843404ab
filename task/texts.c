/* Texts to token ids, masks and types; or, for a model that takes strings, to those. */
#include "task/texts.h"

#include <string.h>
#include <utf8proc.h>

#include "ir/support/stop.h"
#include "ir/support/suggest.h"
#include "ir/support/utf8.h"
#include "runtime/cpu/pool.h"
#include "task/ports.h"
#include "task/token_ids.h"

enum {
    USUAL_MAX_LENGTH = 512,
    /* Enough rows for a product to run at full speed. More need more plans, and more cache. */
    TOKENS_PER_THREAD = 96,
    STRINGS_PER_RUN = 1024,
};

typedef enum { ROLE_IDS, ROLE_MASK, ROLE_TYPES, ROLE_POSITIONS, ROLE_COUNT } Role;

static const struct {
    const char *name;
    Role role;
} known_inputs[] = {
    {"input_ids", ROLE_IDS},          {"input_word_ids", ROLE_IDS},   {"ids", ROLE_IDS},
    {"attention_mask", ROLE_MASK},    {"input_mask", ROLE_MASK},      {"mask", ROLE_MASK},
    {"token_type_ids", ROLE_TYPES},   {"input_type_ids", ROLE_TYPES}, {"segment_ids", ROLE_TYPES},
    {"position_ids", ROLE_POSITIONS},
};

typedef struct {
    const Port *strings; /* its only input, if it needs no tokenizer */
    const Port *ports[ROLE_COUNT];
    int max_length, fixed_length;
} TextInputs;

/* TensorFlow's exporters put ":0" after a name. */
static Role role_of(const Port *port)
{
    size_t length = strcspn(port->name, ":");
    for (size_t i = 0; i < COUNT_OF(known_inputs); i++)
        if (strlen(known_inputs[i].name) == length &&
            memcmp(known_inputs[i].name, port->name, length) == 0)
            return known_inputs[i].role;
    return ROLE_COUNT;
}

static bool holds_one_string_a_row(const Port *port)
{
    int rank = port->type.shape.rank;
    return port->type.dtype == DT_STRING &&
           (rank == 1 || rank == UNKNOWN_RANK || (rank == 2 && port_dim(port, 1) == 1));
}

const Tokenizer *task_tokenizer(const Task *task)
{
    const char *problem = task->spec.problems[ITEM_TEXT];
    require(task->spec.tokenizer, "%s", problem ? problem : "there is no tokenizer.json beside it");
    return task->spec.tokenizer;
}

static const void *bind_texts(Arena *arena, const Task *task)
{
    Ports ports = task_inputs(arena, task);
    TextInputs *inputs = ARENA_NEW(arena, TextInputs, 1);
    if (ports.count == 1 && holds_one_string_a_row(ports.items[0])) {
        inputs->strings = ports.items[0];
        return inputs;
    }
    task_tokenizer(task);
    for (int i = 0; i < ports.count; i++) {
        const Port *port = ports.items[i];
        Role role = role_of(port);
        if (ports.count == 1 && dtype_in(port->type.dtype, INTEGER_TYPES))
            role = ROLE_IDS;
        int rank = port->type.shape.rank;
        require(role != ROLE_COUNT && !inputs->ports[role] && (rank == 2 || rank == UNKNOWN_RANK) &&
                    dtype_in(port->type.dtype, NUMBER_TYPES | DT_SET(DT_BOOL)),
                "a tokenizer fills input_ids, attention_mask, token_type_ids and position_ids, "
                "each [batch, tokens], but not its input %s",
                ports_text(arena, task, (Ports){&ports.items[i], 1}));
        inputs->ports[role] = port;
    }
    require(inputs->ports[ROLE_IDS], "it has no input named input_ids");
    int64_t fixed = port_dim(inputs->ports[ROLE_IDS], 1);
    require(fixed <= INT32_MAX, "its input_ids is too long");
    inputs->fixed_length = (int)MAX(fixed, 0);
    inputs->max_length = task->spec.max_length ? task->spec.max_length
                         : fixed > 0           ? (int)fixed
                                               : USUAL_MAX_LENGTH;
    if (fixed > 0)
        inputs->max_length = MIN(inputs->max_length, (int)fixed);
    return inputs;
}

const Port *task_ids_input(const Task *task)
{
    const TextInputs *inputs = task->parts[ITEM_TEXT];
    return inputs ? inputs->ports[ROLE_IDS] : NULL;
}

const Port *task_mask_input(const Task *task)
{
    const TextInputs *inputs = task->parts[ITEM_TEXT];
    return inputs ? inputs->ports[ROLE_MASK] : NULL;
}

int task_max_length(const Task *task)
{
    const TextInputs *inputs = task->parts[ITEM_TEXT];
    return inputs ? inputs->max_length : 0;
}

static const char *find_prompt(const Task *task, const char *name)
{
    Suggestions suggestions = {name};
    for (int i = 0; i < task->spec.prompts.count; i++) {
        if (strcmp(task->spec.prompts.items[i].name, name) == 0)
            return task->spec.prompts.items[i].text;
        suggestions_offer(&suggestions, task->spec.prompts.items[i].name);
    }
    raise_error(ERR_INVALID, "the model has no prompt named '%.200s'%s", name,
                suggestions_phrase(&suggestions));
}

String task_prompted(Arena *arena, const Task *task, String text, const char *prompt_name)
{
    const char *name = prompt_name ? prompt_name : task->spec.default_prompt;
    const char *prompt = name ? find_prompt(task, name) : "";
    size_t length = strlen(prompt);
    if (length == 0)
        return text;
    if (task->spec.pools_without_prompt)
        raise_error(ERR_UNSUPPORTED, "prompts are not supported where include_prompt is false");
    char *bytes = arena_buffer(arena, length + text.length, 1);
    memcpy(mempcpy(bytes, prompt, length), text.bytes, text.length);
    return (String){bytes, length + text.length};
}

/* A letter's lower case is at most half as long again. */
static String lowered(Arena *arena, String text)
{
    utf8proc_uint8_t *bytes = arena_buffer(arena, text.length + 2, 2);
    size_t length = 0;
    for (size_t at = 0; at < text.length;) {
        utf8proc_int32_t point;
        at += (size_t)utf8proc_iterate((const utf8proc_uint8_t *)text.bytes + at,
                                       (utf8proc_ssize_t)(text.length - at), &point);
        length += (size_t)utf8proc_encode_char(utf8proc_tolower(point), bytes + length);
    }
    return (String){(const char *)bytes, length};
}

static const char *describe_text(Arena *arena, const Items *items, int place)
{
    return items->count == 1 ? "the text" : arena_printf(arena, "text[%d]", place);
}

void require_text(String text, const char *what)
{
    if (text.length > MAX_TEXT_BYTES)
        raise_error(ERR_TOO_LARGE, "%s has %zu bytes, and the limit is %d", what, text.length,
                    MAX_TEXT_BYTES);
    require(utf8_valid(text.bytes, text.length), "%s is not UTF-8", what);
}

TextItem feed_encoded_text(Arena *arena, const Feed *feed, int place)
{
    const Task *task = feed->task;
    TextItem item = feed->items->texts[place];
    if (task->kind == TASK_TOKEN_CLASSIFICATION)
        return item;
    if (!item.ids)
        item.first = task_prompted(arena, task, item.first, feed->options->prompt_name);
    if (task->spec.lowers_case) {
        item.first = lowered(arena, item.first);
        item.second = item.second.bytes ? lowered(arena, item.second) : item.second;
    }
    return item;
}

static Tokens encode(Arena *arena, const Feed *feed, TextItem item, const char *what)
{
    const Task *task = feed->task;
    const TextInputs *inputs = task->parts[ITEM_TEXT];
    bool finds_entities = task->kind == TASK_TOKEN_CLASSIFICATION;
    require(!finds_entities || !item.second.bytes, "%s is a pair, and entities are of one text",
            what);
    EncodeOptions options = {true, finds_entities || feed->options->wants_offsets,
                             feed->options->truncates ? inputs->max_length : 0,
                             feed->options->cuts_left};
    Tokens tokens = item.ids ? tokens_of_ids(arena, task->spec.tokenizer, item.ids, options, what)
                             : tokenizer_encode(arena, task->spec.tokenizer, item.first,
                                                item.second.bytes ? &item.second : NULL, options);
    if (tokens.count > inputs->max_length)
        raise_coded(ERR_INVALID, "text_too_long", "%s has %d tokens, and the model takes %d", what,
                    tokens.count, inputs->max_length);
    require(tokens.count > 0, "%s has no tokens", what);
    return tokens;
}

static void prepare_texts(Arena *arena, Feed *feed)
{
    const TextInputs *inputs = feed->task->parts[ITEM_TEXT];
    Tokens *all = feed->prepared = ARENA_NEW(arena, Tokens, feed->items->count);
    Arena *scratch = arena_child(arena);
    int tokens_per_run = TOKENS_PER_THREAD * (int)pool_available();
    for (int i = 0; i < feed->items->count; i++) {
        TextItem item = feed->items->texts[i];
        const char *what = describe_text(scratch, feed->items, i);
        stop_check((int64_t)item.first.length + 1);
        require_text(item.first, what);
        require_text(item.second, what);
        if (inputs->strings) {
            require(!item.second.bytes, "%s is a pair, and the model takes single strings", what);
            require(!item.ids, "%s is token ids, and the model takes strings", what);
            feed->fits[i].most_together = STRINGS_PER_RUN;
        } else {
            all[i] = encode(scratch, feed, feed_encoded_text(scratch, feed, i), what);
            all[i].items = arena_copy(arena, all[i].items, (size_t)all[i].count, sizeof(Token));
            int length = MAX(all[i].count, inputs->fixed_length);
            feed->fits[i] = (ItemFit){length, tokens_per_run / length};
            feed->results[i] = (ItemResult){.token_count = all[i].count, .was_cut = all[i].was_cut};
        }
        arena_reset(scratch);
    }
}

const Tokens *feed_tokens(const Feed *feed, int place)
{
    return (const Tokens *)feed->prepared + place;
}

static int64_t token_input(Role role, const Tokens *tokens, int at, const TaskSpec *spec)
{
    if (at >= tokens->count)
        return role == ROLE_IDS ? spec->pad_id : 0;
    const Token *token = &tokens->items[at];
    return (int64_t[ROLE_COUNT]){token->id, 1, token->type_id,
                                 (int64_t)spec->first_position + at}[role];
}

static void fill_strings(Arena *arena, const Feed *feed, const Port *port, ItemGroup *group)
{
    Shape shape = port->type.shape.rank == 2 ? SHAPE(group->count, 1) : SHAPE(group->count);
    Tensor tensor = tensor_new(arena, DT_STRING, &shape);
    for (int row = 0; row < group->count; row++)
        ((String *)tensor.data)[row] = feed->items->texts[group->places[row]].first;
    vec_push(arena, &group->inputs, (NamedTensor){port->name, tensor});
}

static void fill_texts(Arena *arena, const Feed *feed, ItemGroup *group)
{
    const TextInputs *inputs = feed->task->parts[ITEM_TEXT];
    if (inputs->strings) {
        fill_strings(arena, feed, inputs->strings, group);
        return;
    }
    int longest = inputs->fixed_length, shortest = INT32_MAX;
    for (int row = 0; row < group->count; row++) {
        longest = MAX(longest, feed_tokens(feed, group->places[row])->count);
        shortest = MIN(shortest, feed_tokens(feed, group->places[row])->count);
    }
    require(shortest == longest || inputs->ports[ROLE_MASK] || inputs->fixed_length,
            "the model has no attention_mask, so here its texts must have one length, not %d and "
            "%d tokens",
            shortest, longest);
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const Port *port = inputs->ports[role];
        if (!port)
            continue;
        Tensor tensor = tensor_new(arena, DT_I64, &SHAPE(group->count, longest));
        int64_t *out = tensor.data;
        for (int row = 0; row < group->count; row++)
            for (int at = 0; at < longest; at++)
                *out++ =
                    token_input(role, feed_tokens(feed, group->places[row]), at, &feed->task->spec);
        vec_push(arena, &group->inputs,
                 (NamedTensor){port->name, tensor_as(arena, &tensor, port->type.dtype)});
    }
}

const Feeder text_feeder = {bind_texts, prepare_texts, fill_texts, describe_text};
