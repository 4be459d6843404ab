#include "config/side/safetensors.h"

#include <string.h>

#include "ir/support/text_file.h"

Safetensors safetensors_open(const char *path)
{
    String file = file_read_text(json_arena(), path);
    const char *bytes = file.bytes;
    uint64_t length = UINT64_MAX;
    if (file.length >= sizeof length)
        memcpy(&length, bytes, sizeof length);
    require(length <= file.length - MIN(file.length, sizeof length), "%s is not a safetensors file",
            path);
    json_error_t error;
    const json_t *header = json_loadb(bytes + sizeof length, length, 0, &error);
    require(header, "%s: its header is not JSON: %s", path, error.text);
    return (Safetensors){
        path, header, {bytes + sizeof length + length, file.length - sizeof length - length}};
}

static int64_t count_at(const json_t *list, size_t index)
{
    const json_t *item = json_array_get(list, index);
    return json_is_integer(item) ? json_integer_value(item) : -1;
}

Tensor safetensors_floats(Arena *arena, const Safetensors *file, const char *name)
{
    static const char *const type_names[] = {"F32", "F16", "BF16", "F64"};
    static const DType types[] = {DT_F32, DT_F16, DT_BF16, DT_F64};
    const json_t *entry = json_object_get(file->header, name);
    if (!entry)
        return (Tensor){0};
    const char *type_name = json_string_value(json_object_get(entry, "dtype"));
    int type = names_find((Names){type_names, COUNT_OF(type_names)}, type_name ? type_name : "");
    require(type >= 0, "%s: %s does not hold floats", file->path, name);
    const json_t *dims = json_object_get(entry, "shape");
    Tensor stored = {types[type], SCALAR_SHAPE};
    bool is_sound = json_is_array(dims) && json_array_size(dims) <= MAX_RANK;
    for (size_t i = 0; is_sound && i < json_array_size(dims); i++) {
        is_sound = count_at(dims, i) >= 0;
        shape_append(&stored.shape, MAX(count_at(dims, i), 0));
    }
    const json_t *offsets = json_object_get(entry, "data_offsets");
    int64_t begin = count_at(offsets, 0), end = count_at(offsets, 1);
    require(is_sound && shape_fits(&stored.shape) && begin >= 0 && end >= begin &&
                (uint64_t)end <= file->data.length &&
                (size_t)(end - begin) == tensor_bytes(&stored),
            "%s: the shape or the offsets of %s are wrong", file->path, name);
    stored = tensor_new(arena, stored.dtype, &stored.shape);
    memcpy(stored.data, file->data.bytes + begin, (size_t)(end - begin));
    return tensor_as(arena, &stored, DT_F32);
}
