#include "config/side/load.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "config/settings/settings.h"
#include "config/side/readers.h"

enum { FORMAT = 1 };

#define OWN_KEYS "format task pooling normalize max_length labels precision features image"

static const struct {
    void (*read)(const SideFiles *side);
    int part;
} readers[] = {
    {read_model_facts, PART_HEAD},   {read_ultralytics, PART_HEAD},
    {read_modules, PART_HEAD},       {read_text_files, ITEM_TEXT},
    {read_image_recipe, ITEM_IMAGE}, {read_generation_files, PART_GENERATION},
};

static const char *const watched_names[] = {"inferd.json",
                                            "config.json",
                                            "tokenizer.json",
                                            "tokenizer_config.json",
                                            "modules.json",
                                            "sentence_bert_config.json",
                                            "config_sentence_transformers.json",
                                            "preprocessor_config.json",
                                            "generation_config.json",
                                            "genai_config.json",
                                            "special_tokens_map.json",
                                            "chat_template.jinja",
                                            "1_Pooling",
                                            "2_Dense",
                                            "3_Dense",
                                            "4_Dense",
                                            ADAPTERS_FOLDER};

Names side_folders(Arena *arena, const char *model_path)
{
    VEC(const char *) folders = {0};
    char *folder = dirname(arena_printf(arena, "%s", model_path)), resolved[PATH_MAX];
    vec_push(arena, &folders, folder);
    const char *name = basename(arena_printf(arena, "%s", folder));
    bool is_relative = strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
    if (is_relative && realpath(folder, resolved))
        name = basename(folder = resolved);
    int64_t version;
    if (strcmp(name, "onnx") == 0 || parse_count(name, &version))
        vec_push(arena, &folders, dirname(arena_printf(arena, "%s", folder)));
    return (Names){folders.items, folders.count};
}

Names side_watched_paths(Arena *arena, Names folders)
{
    VEC(const char *) paths = {0};
    for (int i = 0; i < folders.count; i++)
        for (size_t k = 0; k < COUNT_OF(watched_names); k++)
            vec_push(arena, &paths,
                     arena_printf(arena, "%s/%s", folders.items[i], watched_names[k]));
    return (Names){paths.items, paths.count};
}

/* A --config file may have this name, and lie beside a model. */
static bool holds_only_settings(const json_t *own)
{
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)own, key, member)
    {
        if (!is_setting_name(key))
            return false;
    }
    return json_is_object(own);
}

static void read_own_file(const SideFiles *side, const json_t *own)
{
    TaskSpec *spec = side->spec;
    spec->rounds_products = side_choice(own, "precision", "exact fast", spec->rounds_products);
    if (holds_only_settings(own))
        return;
    int format = side_int(own, "format", 1, FORMAT);
    require(format == FORMAT, "format %d is newer than this inferd, which reads format %d", format,
            FORMAT);
    side_check_keys(own, OWN_KEYS);
    spec->max_length = side_int(own, "max_length", 1, spec->max_length);
    if (side_member(own, "task")) {
        spec->kind =
            TASK_EMBEDDING +
            side_choice(own, "task",
                        "embedding classification token-classification detection generation", 0);
        spec->is_demanded[PART_HEAD] = true;
    }
    if (side_member(own, "pooling")) {
        spec->pooling =
            1U << side_choice(own, "pooling", "cls max mean mean_sqrt_len weighted_mean last", 0);
        spec->is_demanded[PART_HEAD] = true;
    }
    if (side_member(own, "normalize"))
        spec->norm = side_bool(own, "normalize", true) ? NORM_UNIT : NORM_NONE;
    if (side_member(own, "labels")) {
        spec->labels = side_names(side, own, "labels");
        spec->is_demanded[PART_HEAD] = true;
    }
    if (side_member(own, "features")) {
        spec->features = side_names(side, own, "features");
        spec->is_demanded[ITEM_ROW] = true;
    }
    if (side_member(own, "image"))
        read_own_image(side, side_member(own, "image"));
}

typedef struct {
    SideFiles side;
    size_t reader;
    Model *model;
    const Task *task;
} Loading;

static void run_reader(void *context)
{
    const Loading *loading = context;
    readers[loading->reader].read(&loading->side);
}

static void load(void *context)
{
    Loading *loading = context;
    SideFiles *side = &loading->side;
    side->own = side_json(side, "inferd.json");
    side->own = json_is_object(side->own) ? side->own : NULL;
    for (; loading->reader < COUNT_OF(readers); loading->reader++) {
        const char **problem = &side->spec->problems[readers[loading->reader].part];
        Error err;
        if (*problem || attempt(run_reader, loading, &err))
            continue;
        if (err.kind == ERR_NO_MEMORY)
            raise_again(&err);
        *problem = side_keep(side, err.message);
    }
    side_read(side, "inferd.json", read_own_file);
    model_round_products(loading->model, side->spec->rounds_products);
    loading->task = task_bind(side->arena, loading->model, side->spec);
}

const Task *task_load(Arena *arena, Model *model, Names folders, Names labels)
{
    TaskSpec spec = {.labels = labels, .rounds_products = model_rounds_products(model)};
    Loading loading = {{arena, folders, model_module(model), .spec = &spec}, .model = model};
    Arena scratch = {arena->budget};
    Arena *outer = ambient_arena_set(&scratch);
    Error err;
    bool loaded = attempt(load, &loading, &err);
    ambient_arena_set(outer);
    arena_free(&scratch);
    if (!loaded)
        raise_again(&err);
    return loading.task;
}
