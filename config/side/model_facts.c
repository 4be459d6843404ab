/* transformers' config.json. */
#include <string.h>

#include "config/side/readers.h"

enum { MOST_LABELS = 1 << 20 };

/* Classes that have no name go by number. */
static void read_id2label(const SideFiles *side, const json_t *id2label)
{
    require(json_is_object(id2label), "id2label: expected an object");
    const char *key;
    const json_t *label;
    int64_t class_id, count = 0;
    json_object_foreach((json_t *)id2label, key, label)
    {
        require(parse_count(key, &class_id) && class_id < MOST_LABELS,
                "id2label: '%.200s' is not the number of a class", key);
        count = MAX(count, class_id + 1);
    }
    const char **labels = ARENA_NEW(side->arena, const char *, count);
    for (int i = 0; i < count; i++) {
        const char *number = arena_printf(json_arena(), "%d", i);
        label = side_member(id2label, number);
        labels[i] = side_keep(side, json_is_number(label)
                                        ? arena_printf(json_arena(), "%g", json_number_value(label))
                                        : side_string(id2label, number, number));
    }
    side->spec->labels = (Names){labels, (int)count};
}

/* RoBERTa's family numbers its positions from one past the padding token's id. */
static void read_positions(TaskSpec *spec, const json_t *config)
{
    static const char *const offset_types[] = {"roberta",   "xlm-roberta", "xlm-roberta-xl",
                                               "camembert", "mpnet",       "longformer"};
    const char *key =
        side_member(config, "n_positions") ? "n_positions" : "max_position_embeddings";
    int positions = side_int(config, key, -1, 0);
    if (names_find((Names){offset_types, COUNT_OF(offset_types)},
                   side_string(config, "model_type", "")) >= 0)
        spec->first_position = MIN(side_int(config, "pad_token_id", 0, 1), INT32_MAX - 1) + 1;
    spec->max_length = MAX(MAX(positions, 0) - spec->first_position, 0);
}

static void read_config(const SideFiles *side, const json_t *config)
{
    TaskSpec *spec = side->spec;
    read_positions(spec, config);
    spec->pad_id = MAX(side_int(config, "pad_token_id", -1, 0), 0);
    spec->architecture =
        side_keep(side, json_string_value(json_array_get(side_member(config, "architectures"), 0)));
    spec->is_multi_label =
        strcmp(side_string(config, "problem_type", ""), "multi_label_classification") == 0;
    if (side_member(side->own, "labels"))
        return;
    if (side_member(config, "id2label"))
        read_id2label(side, side_member(config, "id2label"));
    else if (side_member(config, "label_names")) /* timm's */
        spec->labels = side_names(side, config, "label_names");
}

void read_model_facts(const SideFiles *side)
{
    side_read(side, "config.json", read_config);
}
