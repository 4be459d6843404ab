#include "task/generation.h"

#include <string.h>

#include "task/ports.h"
#include "task/texts.h"

bool generation_recognises(const Task *task)
{
    const Port *logits = model_output(task->model, "logits");
    bool lacks_head = !logits && model_output(task->model, "last_hidden_state");
    return (has_decoder_ports(model_module(task->model)) && !lacks_head) ||
           ((architecture_has(task, "CausalLM") || architecture_has(task, "LMHeadModel")) &&
            logits && logits->type.shape.rank == 3);
}

const void *generation_bind(Arena *arena, const Task *task)
{
    Generation *generation = ARENA_NEW(arena, Generation, 1);
    generation->tokenizer = task_tokenizer(task);
    generation->spec = &task->spec.generation;
    DecoderFacts facts = {task->spec.max_length, generation->spec->key_heads,
                          generation->spec->head_size};
    const Decoder *decoder = generation->decoder = decoder_new(arena, task->model, facts);
    const char *logits = decoder->ports->logits->name;
    /* A tokenizer may have some added tokens that the model never learned. */
    require(strcmp(logits, "logits") == 0 ||
                decoder->vocabulary >= tokenizer_size(generation->tokenizer) / 10 * 9,
            "it has no output named logits, and '%s' has %d numbers for a vocabulary of %d", logits,
            decoder->vocabulary, tokenizer_size(generation->tokenizer));
    return generation;
}

const Generation *task_require_generation(const Task *task)
{
    task_require_kind(task, TASK_GENERATION);
    if (!task_generation(task))
        raise_coded(ERR_INVALID, "no_task", "the model cannot generate: %s",
                    task->problems[PART_GENERATION]);
    return task_generation(task);
}

Model *task_form(const Task *task, const char *form)
{
    if (!form || strcmp(form, "file") == 0)
        return task->model;
    require(strcmp(form, "cached") == 0, "form is '%.40s', expected file or cached", form);
    const Decoder *decoder = task_require_generation(task)->decoder;
    require(decoder->cached, "the model has no cached form: %s", decoder->why_not);
    return decoder->cached;
}

static PromptIds encode(Arena *arena, const Generation *generation, String text,
                        EncodeOptions options)
{
    /* Enough to tell a client how far over it is, without reading all of a huge text. */
    int context = generation->decoder->context;
    options.max_length = 4 * context + (1 << 16);
    Arena *scratch = arena_child(arena);
    Tokens tokens = tokenizer_encode(scratch, generation->tokenizer, text, NULL, options);
    if (tokens.was_cut)
        raise_coded(ERR_INVALID, "text_too_long",
                    "the prompt has more than %d tokens, but the model's context is %d",
                    options.max_length, context);
    decoder_check_prompt(generation->decoder, tokens.count);
    int32_t *ids = ARENA_NEW(arena, int32_t, tokens.count);
    for (int i = 0; i < tokens.count; i++)
        ids[i] = tokens.items[i].id;
    arena_free(scratch);
    return (PromptIds){ids, tokens.count};
}

PromptIds prompt_from_text(Arena *arena, const Generation *generation, String text)
{
    require_text(text, "the prompt");
    return encode(arena, generation, text, (EncodeOptions){.adds_special = true});
}

PromptIds prompt_from_ids(Arena *arena, const Generation *generation, const TokenIds *given)
{
    decoder_check_prompt(generation->decoder, given->count);
    int32_t *ids = ARENA_NEW(arena, int32_t, given->count);
    for (int i = 0; i < given->count; i++)
        ids[i] = decoder_token(generation->decoder, given->items[i]);
    return (PromptIds){ids, given->count};
}

static Datum *own_text(Arena *arena, const char *text)
{
    return datum_text(arena, (String){text, strlen(text)}, false);
}

void chat_put(Arena *arena, Datum *dict, const char *key, Datum *value)
{
    datum_put(arena, dict, own_text(arena, key), value);
}

/* Some templates make a control token of the role, so it must be one of ours. */
Datum *chat_message(Arena *arena, const char *role, String content)
{
    static const char *const roles[] = {"system", "user", "assistant", "tool"};
    int known = names_find((Names){roles, COUNT_OF(roles)},
                           strcmp(role, "developer") == 0 ? "system" : role);
    require(known >= 0,
            "a message's role is '%.40s', expected system, developer, user, assistant or tool",
            role);
    require_text(content, "a message");
    Datum *message = datum_dict(arena);
    chat_put(arena, message, "role", own_text(arena, roles[known]));
    chat_put(arena, message, "content", datum_text(arena, content, true));
    return message;
}

PromptIds prompt_from_chat(Arena *arena, const Generation *generation, Datum *variables)
{
    const GenerationSpec *spec = generation->spec;
    if (!spec->template)
        raise_coded(ERR_INVALID, "no_chat_template", "the model cannot chat: %s",
                    spec->template_problem
                        ? spec->template_problem
                        : "it has no chat template; use /v1/completions, or put a "
                          "chat_template.jinja beside it");
    for (int i = 0; i < spec->named_tokens.count; i++)
        chat_put(arena, variables, spec->named_tokens.items[i].name,
                 own_text(arena, spec->named_tokens.items[i].text));
    Arena *scratch = arena_child(arena);
    Rendered rendered = template_render(scratch, spec->template, variables);
    require_text(rendered.text, "the rendered chat");
    PromptIds prompt =
        encode(arena, generation, rendered.text, (EncodeOptions){.is_plain = rendered.is_plain});
    arena_free(scratch);
    return prompt;
}
