/* The metadata that Ultralytics puts in an ONNX file. Its values are as Python prints them. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "config/side/image_readers.h"
#include "config/side/readers.h"

#define METADATA "the ONNX metadata's "

static const char *ultralytics_task(const Module *module)
{
    bool is_theirs = module_metadatum(module, "names") && module_metadatum(module, "imgsz");
    return is_theirs ? module_metadatum(module, "task") : NULL;
}

static bool skip(const char **at, char mark)
{
    *at += strspn(*at, " ");
    return **at == mark && ++*at;
}

/* What follows a backslash. No escape is shorter than its UTF-8. */
static char *read_escape(const char **at, char *to)
{
    char letter = *(*at)++, digits[9] = "";
    size_t count = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!count) {
        *to = (char)(letter == 'n' ? '\n' : letter == 't' ? '\t' : letter == 'r' ? '\r' : letter);
        return to + 1;
    }
    for (size_t i = 0; i < count; i++) {
        require(isxdigit((unsigned char)**at), METADATA "names has a broken escape");
        digits[i] = *(*at)++;
    }
    long point = strtol(digits, NULL, 16);
    return to + utf8proc_encode_char((int32_t)MIN(point, INT32_MAX), (utf8proc_uint8_t *)to);
}

/* Returns the end of what it wrote, which is no longer than what it read. */
static char *read_quoted(const char **at, char *to)
{
    require(skip(at, '\'') || skip(at, '"'), METADATA "names has no name at '%.40s'", *at);
    for (char quote = (*at)[-1], letter; (letter = *(*at)++) != quote;) {
        require(letter && (letter != '\\' || **at), METADATA "names ends inside a name");
        if (letter == '\\')
            to = read_escape(at, to);
        else
            *to++ = letter;
    }
    *to = '\0';
    return to + 1;
}

/* {0: 'person', 1: "dog's bowl"} */
static Names read_names(Arena *arena, const char *at)
{
    VEC(const char *) names = {0};
    char *to = arena_buffer(arena, strlen(at) + 1, 1), *end;
    require(skip(&at, '{'), METADATA "names is not a dictionary");
    while (!skip(&at, '}')) {
        bool is_next = strtol(at, &end, 10) == names.count && end != at;
        at = end;
        require(is_next && skip(&at, ':'), METADATA "names does not go on with class %d",
                names.count);
        vec_push(arena, &names, to);
        to = read_quoted(&at, to);
        skip(&at, ',');
    }
    return (Names){names.items, names.count};
}

static bool metadatum_has(const Module *module, const char *key, const char *part)
{
    const char *value = module_metadatum(module, key);
    return value && strcasestr(value, part);
}

static bool is_rt_detr(const Module *module)
{
    return metadatum_has(module, "head", "rtdetr") ||
           metadatum_has(module, "description", "rtdetr") ||
           metadatum_has(module, "description", "rt-detr");
}

void read_ultralytics(const SideFiles *side)
{
    const char *task = ultralytics_task(side->module);
    if (!task)
        return;
    bool classifies = strcmp(task, "classify") == 0;
    require(classifies || (strcmp(task, "detect") == 0 && !is_rt_detr(side->module)),
            "Ultralytics' %.100s models are not supported, only YOLO's detect and classify; name "
            "its \"outputs\" to get their tensors",
            is_rt_detr(side->module) ? "RT-DETR" : task);
    side->spec->kind = classifies ? TASK_CLASSIFICATION : TASK_DETECTION;
    side->spec->labels = read_names(side->arena, module_metadatum(side->module, "names"));
}

void read_ultralytics_recipe(const SideFiles *side)
{
    const char *task = ultralytics_task(side->module);
    if (!task)
        return;
    json_t *metadata = json_object();
    json_put(metadata, METADATA "imgsz",
             json_loads(module_metadatum(side->module, "imgsz"), JSON_DECODE_ANY, NULL)
                 ?: json_null());
    ImageRecipe recipe = PLAIN_RECIPE;
    recipe.target = recipe.canvas = side_extent(metadata, METADATA "imgsz");
    recipe.scale = BYTE_TO_UNIT;
    recipe.has_normalisation = true;
    if (strcmp(task, "classify") == 0) {
        recipe.sizing = recipe.target.width == recipe.target.height ? SIZING_COVER : SIZING_STRETCH;
        recipe.anchor = ANCHOR_CENTRE_EVEN;
    } else {
        const char *stride = module_metadatum(side->module, "stride");
        recipe.stride = stride ? side_pixels(strtod(stride, NULL), METADATA "stride") : 0;
        recipe.sizing = is_rt_detr(side->module) ? SIZING_STRETCH : SIZING_LETTERBOX;
        recipe.filter = FILTER_OPENCV;
        memset(recipe.padding, LETTERBOX_GREY, sizeof recipe.padding);
    }
    side_keep_recipe(side, &recipe);
}
