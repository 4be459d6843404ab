/* tokenizer.json, and the files that say how long a text may be and what goes before it. */
#include "config/side/readers.h"

enum { LONGEST_REAL_LIMIT = 1 << 24 }; /* transformers writes 1e30 for none */

static void read_tokenizer(const SideFiles *side, const json_t *json)
{
    side->spec->tokenizer = tokenizer_from_json(side->arena, json);
}

static void read_tokenizer_config(const SideFiles *side, const json_t *config)
{
    TaskSpec *spec = side->spec;
    double limit = side_number(config, "model_max_length", 0);
    if (limit >= 1 && limit <= LONGEST_REAL_LIMIT &&
        (!spec->max_length || limit < spec->max_length))
        spec->max_length = (int)limit;
    const json_t *pad = side_token(config, "pad_token");
    int32_t id = pad ? tokenizer_id(spec->tokenizer, string_of_json(pad)) : -1;
    spec->pad_id = id < 0 ? spec->pad_id : id;
}

static void read_sentence_config(const SideFiles *side, const json_t *config)
{
    side->spec->max_length = side_int(config, "max_seq_length", 1, side->spec->max_length);
    side->spec->lowers_case = side_bool(config, "do_lower_case", false);
}

static void read_prompts(const SideFiles *side, const json_t *config)
{
    const json_t *prompts = side_member(config, "prompts"), *member;
    const char *name, *usual = side_string(config, "default_prompt_name", NULL);
    require(!usual || side_member(prompts, usual),
            "default_prompt_name: there is no prompt '%.200s'", usual);
    side->spec->default_prompt = side_keep(side, usual);
    json_object_foreach((json_t *)prompts, name, member)
    {
        vec_push(side->arena, &side->spec->prompts,
                 (Prompt){side_keep(side, name), side_keep(side, side_string(prompts, name, ""))});
    }
}

static void refuse_older_files(const SideFiles *side)
{
    static const char *const names[] = {"vocab.txt", "vocab.json", "spiece.model",
                                        "sentencepiece.bpe.model", "tokenizer.model"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = side_path(side, names[i]);
        require(
            !path,
            "%s needs a tokenizer.json beside it; to make one, run this in that folder: python -c "
            "\"from transformers import AutoTokenizer; "
            "AutoTokenizer.from_pretrained('.').save_pretrained('.')\"",
            path);
    }
}

void read_text_files(const SideFiles *side)
{
    if (!side_read(side, "tokenizer.json", read_tokenizer)) {
        refuse_older_files(side);
        return;
    }
    side_read(side, "tokenizer_config.json", read_tokenizer_config);
    side_read(side, "sentence_bert_config.json", read_sentence_config);
    side_read(side, "config_sentence_transformers.json", read_prompts);
}
