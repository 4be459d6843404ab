/* sentence-transformers' modules.json: what follows the encoder. */
#include <string.h>

#include "config/side/readers.h"
#include "config/side/safetensors.h"

#define POOLING_MODES "cls max mean mean_sqrt_len_tokens weightedmean lasttoken"

static void read_pooling(const SideFiles *side, const json_t *config)
{
    static const char *const keys[POOLING_COUNT] = {
        "pooling_mode_cls_token",           "pooling_mode_max_tokens",
        "pooling_mode_mean_tokens",         "pooling_mode_mean_sqrt_len_tokens",
        "pooling_mode_weightedmean_tokens", "pooling_mode_lasttoken"};
    TaskSpec *spec = side->spec;
    for (int mode = 0; mode < POOLING_COUNT; mode++)
        spec->pooling |= (unsigned)side_bool(config, keys[mode], false) << mode;
    if (side_member(config, "pooling_mode"))
        spec->pooling = 1U << side_choice(config, "pooling_mode", POOLING_MODES, 0);
    require(spec->pooling, "it chooses no pooling mode");
    spec->pools_without_prompt = !side_bool(config, "include_prompt", true);
}

/* "Dense" of "sentence_transformers.models.Dense". */
static const char *class_name(const char *qualified)
{
    const char *dot = strrchr(qualified, '.');
    return dot ? dot + 1 : qualified;
}

static void read_dense_config(const SideFiles *side, const json_t *config)
{
    static const char *const activations[] = {"Identity", "Tanh", "ReLU", "Sigmoid", "GELU"};
    const char *name = class_name(side_string(config, "activation_function", "Tanh"));
    int activation = names_find((Names){activations, COUNT_OF(activations)}, name);
    require(activation >= 0, "the activation %.200s is not supported", name);
    require(!side_bool(config, "use_residual", false), "use_residual is not supported");
    vec_push(side->arena, &side->spec->dense, (DenseLayer){.activation = activation});
}

static const char *within(const char *folder, const char *name)
{
    require(*folder != '/' && !strstr(folder, ".."), "the path '%.200s' leaves the folder", folder);
    return arena_printf(json_arena(), "%s/%s", folder, name);
}

static void read_dense(const SideFiles *side, const char *folder)
{
    const char *path = side_path(side, within(folder, "model.safetensors"));
    require(path && side_read(side, within(folder, "config.json"), read_dense_config),
            "the Dense module needs config.json and model.safetensors in %.200s", folder);
    DenseLayer *layer = &side->spec->dense.items[side->spec->dense.count - 1];
    Safetensors file = safetensors_open(path);
    layer->weight = safetensors_floats(json_arena(), &file, "linear.weight");
    layer->bias = safetensors_floats(json_arena(), &file, "linear.bias");
    require(layer->weight.data && layer->weight.shape.rank == 2, "%s has no matrix linear.weight",
            path);
    require(!layer->bias.data ||
                shape_equal(&layer->bias.shape, &SHAPE(layer->weight.shape.dims[0])),
            "%s: linear.bias does not fit linear.weight", path);
}

static void read_module_list(const SideFiles *side, const json_t *modules)
{
    require(json_is_array(modules), "expected a list of modules");
    TaskSpec *spec = side->spec;
    spec->norm = NORM_NONE;
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const json_t *module = json_array_get(modules, i);
        const char *type = class_name(side_string(module, "type", ""));
        const char *folder = side_string(module, "path", "");
        if (strcmp(type, "Pooling") == 0 && !spec->pooling)
            require(side_read(side, within(folder, "config.json"), read_pooling),
                    "the Pooling module needs %.200s/config.json", folder);
        else if (strcmp(type, "Dense") == 0 && spec->pooling && spec->norm == NORM_NONE)
            read_dense(side, folder);
        else if (strcmp(type, "Normalize") == 0)
            spec->norm = NORM_UNIT;
        else
            require(strcmp(type, i ? "Dropout" : "Transformer") == 0,
                    "module %zu is %.200s, which is not supported there; export the model with all "
                    "its modules, so that it has the output sentence_embedding",
                    i, type);
    }
}

void read_modules(const SideFiles *side)
{
    if (dict_get(&side->module->values, "sentence_embedding") && !side_member(side->own, "pooling"))
        side->spec->norm = side_path(side, "modules.json") ? NORM_NONE : NORM_OF_MODEL;
    else if (!side_read(side, "modules.json", read_module_list))
        side_read(side, "1_Pooling/config.json", read_pooling);
}
