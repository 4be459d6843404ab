/* What a decoder needs of generation_config.json, genai_config.json, and the files that it shares
 * with other models. */
#include <math.h>
#include <string.h>

#include "config/side/readers.h"
#include "ir/support/text_file.h"
#include "ir/support/utf8.h"

static void read_end_ids(const SideFiles *side, const json_t *config)
{
    const json_t *ids = side_member(config, "eos_token_id");
    for (size_t i = 0; i < (json_is_array(ids) ? json_array_size(ids) : ids != NULL); i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        double number = json_number_value(id);
        require(json_is_number(id) && fabs(number) <= INT32_MAX && number == floor(number),
                "eos_token_id: expected a token's id, or a list of them");
        vec_push(side->arena, &side->spec->generation.end_ids, (int32_t)number);
    }
}

/* GPT-2 has names of its own. */
static int either_int(const json_t *config, const char *key, const char *older)
{
    return side_int(config, key, 0, side_int(config, older, 0, 0));
}

static void read_config(const SideFiles *side, const json_t *config)
{
    GenerationSpec *spec = &side->spec->generation;
    int heads = either_int(config, "num_attention_heads", "n_head");
    int width = either_int(config, "hidden_size", "n_embd");
    spec->key_heads = side_int(config, "num_key_value_heads", 0, heads);
    spec->head_size = side_int(config, "head_dim", 0, heads ? width / heads : 0);
    read_end_ids(side, config);
}

static void read_genai_config(const SideFiles *side, const json_t *config)
{
    TaskSpec *spec = side->spec;
    const json_t *model = side_member(config, "model"), *decoder = side_member(model, "decoder");
    int context = side_int(model, "context_length", 1, spec->max_length);
    spec->max_length = spec->max_length ? MIN(spec->max_length, context) : context;
    spec->generation.key_heads =
        side_int(decoder, "num_key_value_heads", 1, spec->generation.key_heads);
    spec->generation.head_size = side_int(decoder, "head_size", 1, spec->generation.head_size);
    read_end_ids(side, model);
}

static void read_generation_config(const SideFiles *side, const json_t *config)
{
    Sampling *usual = &side->spec->generation.sampling;
    usual->temperature = (float)side_number(config, "temperature", usual->temperature);
    usual->top_k = MAX(side_int(config, "top_k", -1, usual->top_k), 0);
    usual->top_p = (float)side_number(config, "top_p", usual->top_p);
    usual->min_p = (float)side_number(config, "min_p", usual->min_p);
    usual->repetition_penalty =
        (float)side_number(config, "repetition_penalty", usual->repetition_penalty);
    sampling_check(usual);
    read_end_ids(side, config);
}

static void read_named_tokens(const SideFiles *side, const json_t *config)
{
    static const char *const names[] = {"bos_token", "eos_token", "unk_token", "pad_token"};
    GenerationSpec *spec = &side->spec->generation;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const json_t *token = side_token(config, names[i]);
        if (!token)
            continue;
        vec_push(side->arena, &spec->named_tokens,
                 (Prompt){names[i], side_keep(side, json_string_value(token))});
        int32_t id = tokenizer_id(side->spec->tokenizer, string_of_json(token));
        if (strcmp(names[i], "eos_token") == 0 && id >= 0)
            vec_push(side->arena, &spec->end_ids, id);
    }
}

static void parse_template(const SideFiles *side, String source)
{
    require(utf8_valid(source.bytes, source.length), "it is not UTF-8");
    source.bytes = arena_string(side->arena, source.bytes, source.length);
    side->spec->generation.template = template_parse(side->arena, source);
}

static void read_configured_template(const SideFiles *side, const json_t *config)
{
    const json_t *template = side_member(config, "chat_template"), *named = template;
    for (size_t i = 0; i < json_array_size(named); i++)
        if (strcmp(side_string(json_array_get(named, i), "name", ""), "default") == 0)
            template = side_member(json_array_get(named, i), "template");
    require(!template || json_is_string(template),
            "chat_template: expected a string, or a list with one named default");
    if (template)
        parse_template(side, string_of_json(template));
}

typedef struct {
    const SideFiles *side;
    const char *path; /* of the template's own file, once that is being parsed */
} Finding;

static void find_template(void *context)
{
    Finding *finding = context;
    const char *path = side_path(finding->side, "chat_template.jinja");
    if (!path) {
        side_read(finding->side, "tokenizer_config.json", read_configured_template);
        return;
    }
    String source = file_read_text(json_arena(), path);
    finding->path = path;
    parse_template(finding->side, source);
}

void read_generation_files(const SideFiles *side)
{
    GenerationSpec *spec = &side->spec->generation;
    spec->sampling = PLAIN_SAMPLING;
    if (!side->spec->tokenizer)
        return;
    side_read(side, "config.json", read_config);
    side_read(side, "genai_config.json", read_genai_config);
    side_read(side, "generation_config.json", read_generation_config);
    side_read(side, "special_tokens_map.json", read_named_tokens);
    side_read(side, "tokenizer_config.json", read_named_tokens);

    /* Without its template the model still completes texts. */
    Finding finding = {side};
    Error err;
    if (attempt(find_template, &finding, &err))
        return;
    if (err.kind == ERR_NO_MEMORY)
        raise_again(&err);
    if (finding.path)
        fail_within(&err, "%s", finding.path);
    spec->template_problem = side_keep(side, err.message);
}
