/* sentence-transformers' modules.json: what follows the encoder. */
#include <string.h>

#include "config/side/readers.h"
#include "config/side/safetensors.h"
#include "ir/onnx/files.h"

#define POOLED "sentence_embedding"

/* One name, or a list of them. */
static unsigned named_modes(const json_t *given)
{
    static const char *const names[POOLING_COUNT] = {
        "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"};
    unsigned modes = 0;
    for (size_t i = 0; i < (json_is_array(given) ? json_array_size(given) : 1); i++) {
        const char *name =
            json_string_value(json_is_array(given) ? json_array_get(given, i) : given);
        int mode = name ? names_find((Names){names, POOLING_COUNT}, name) : -1;
        require(mode >= 0 && modes >> mode == 0,
                "pooling_mode: expected cls, max, mean, mean_sqrt_len_tokens, weightedmean or "
                "lasttoken, or some of those in that order");
        modes |= 1U << mode;
    }
    return modes;
}

static void read_pooling(const SideFiles *side, const json_t *config)
{
    static const char *const keys[POOLING_COUNT] = {
        "pooling_mode_cls_token",           "pooling_mode_max_tokens",
        "pooling_mode_mean_tokens",         "pooling_mode_mean_sqrt_len_tokens",
        "pooling_mode_weightedmean_tokens", "pooling_mode_lasttoken"};
    TaskSpec *spec = side->spec;
    spec->pools_without_prompt = !side_bool(config, "include_prompt", true);
    if (side_member(side->own, "pooling"))
        return;
    for (int mode = 0; mode < POOLING_COUNT; mode++)
        spec->pooling |= (unsigned)side_bool(config, keys[mode], false) << mode;
    if (side_member(config, "pooling_mode"))
        spec->pooling = named_modes(side_member(config, "pooling_mode"));
    require(spec->pooling, "it chooses no pooling mode");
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
    static const char *const ends[] = {"module_input_name", "module_output_name"};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        require(strcmp(side_string(config, ends[i], POOLED), POOLED) == 0, "%s must be " POOLED,
                ends[i]);
    vec_push(side->arena, &side->spec->dense, (DenseLayer){.activation = activation});
}

static const char *within(const char *folder, const char *name)
{
    require(*folder != '/' && !strstr(folder, ".."), "the path '%.200s' leaves the folder", folder);
    return arena_printf(json_arena(), "%s/%s", folder, name);
}

typedef struct {
    const char *path;
    DenseLayer *layer;
} DenseFile;

static void read_dense_weights(void *context)
{
    const DenseFile *dense = context;
    DenseLayer *layer = dense->layer;
    Safetensors file = safetensors_parse(file_read_all(json_arena(), dense->path));
    layer->weight = safetensors_floats(json_arena(), &file, "linear.weight");
    layer->bias = safetensors_floats(json_arena(), &file, "linear.bias");
    require(layer->weight.data && layer->weight.shape.rank == 2, "it has no matrix linear.weight");
    require(!layer->bias.data ||
                shape_equal(&layer->bias.shape, &SHAPE(layer->weight.shape.dims[0])),
            "linear.bias does not fit linear.weight");
}

static void read_dense(const SideFiles *side, const char *folder)
{
    const char *path = side_path(side, within(folder, "model.safetensors"));
    require(path && side_read(side, within(folder, "config.json"), read_dense_config),
            "the Dense module needs config.json and model.safetensors in %.200s", folder);
    DenseLayer *layer = &side->spec->dense.items[side->spec->dense.count - 1];
    Error err;
    if (!attempt(read_dense_weights, &(DenseFile){path, layer}, &err)) {
        fail_within(&err, "%s", path);
        raise_again(&err);
    }
}

static void read_module_list(const SideFiles *side, const json_t *modules)
{
    require(json_is_array(modules), "expected a list of modules");
    TaskSpec *spec = side->spec;
    spec->norm = NORM_NONE;
    bool is_pooled = false;
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const json_t *module = json_array_get(modules, i);
        const char *type = class_name(side_string(module, "type", ""));
        const char *folder = side_string(module, "path", "");
        if (strcmp(type, "Pooling") == 0 && !is_pooled)
            require(side_read(side, within(folder, "config.json"), read_pooling) ||
                        side_member(side->own, "pooling"),
                    "the Pooling module needs %.200s/config.json", folder);
        else if (strcmp(type, "Dense") == 0 && is_pooled && spec->norm == NORM_NONE)
            read_dense(side, folder);
        else if (strcmp(type, "Normalize") == 0)
            spec->norm = NORM_UNIT;
        else
            require(strcmp(type, i ? "Dropout" : "Transformer") == 0,
                    "module %zu is %.200s, which is not supported there; export the model with all "
                    "its modules, so that it has the output sentence_embedding",
                    i, type);
        is_pooled |= strcmp(type, "Pooling") == 0;
    }
}

void read_modules(const SideFiles *side)
{
    if (dict_get(&side->module->values, POOLED) && !side_member(side->own, "pooling"))
        side->spec->norm = NORM_NONE;
    else if (!side_read(side, "modules.json", read_module_list))
        side_read(side, "1_Pooling/config.json", read_pooling);
}
