#include "config/side/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "config/json/json.h"
#include "ir/support/formats.h"
#include "ir/support/stop.h"

#define METADATA "__metadata__"

typedef struct {
    int64_t begin, end;
} Extent;

static int64_t count_at(const json_t *list, size_t index)
{
    const json_t *item = json_array_get(list, index);
    return json_is_integer(item) ? json_integer_value(item) : -1;
}

static Tensor read_entry(const char *name, const json_t *entry, String data, Extent *extent)
{
    static const char *const type_names[] = {"F32", "F16", "BF16", "F64"};
    static const DType types[] = {DT_F32, DT_F16, DT_BF16, DT_F64};
    const char *type_name = json_string_value(json_object_get(entry, "dtype"));
    const json_t *dims = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    *extent = (Extent){count_at(offsets, 0), count_at(offsets, 1)};
    int type = names_find((Names){type_names, COUNT_OF(type_names)}, type_name ? type_name : "");
    Tensor stored = {type < 0 ? DT_UNDEFINED : types[type], SCALAR_SHAPE};
    bool is_sound = type_name && json_is_array(dims) && json_array_size(dims) <= MAX_RANK;
    for (size_t i = 0; is_sound && i < json_array_size(dims); i++) {
        is_sound = count_at(dims, i) >= 0;
        shape_append(&stored.shape, MAX(count_at(dims, i), 0));
    }
    require(is_sound && shape_fits(&stored.shape) && extent->begin >= 0 &&
                extent->end >= extent->begin &&
                (type < 0 || (size_t)(extent->end - extent->begin) == tensor_bytes(&stored)),
            "the dtype, the shape or the offsets of '%.500s' are wrong", name);
    require((uint64_t)extent->end <= data.length,
            "the file is cut short: '%.500s' ends at byte %" PRId64 " of %zu", name, extent->end,
            data.length);
    stored.data = (void *)(data.bytes + extent->begin);
    return stored;
}

static int by_start(const void *a, const void *b)
{
    const Extent *x = a, *y = b;
    return x->begin != y->begin ? (x->begin > y->begin) - (x->begin < y->begin)
                                : (x->end > y->end) - (x->end < y->end);
}

/* Or a small file could stand for any amount of numbers. */
static void require_tiling(Extent *extents, int count, size_t length)
{
    qsort(extents, (size_t)count, sizeof *extents, by_start);
    int64_t covered = 0;
    for (int i = 0; i < count; covered = extents[i++].end)
        require(extents[i].begin == covered, "its tensors overlap, or leave a gap");
    require((size_t)covered == length, "it has %zu bytes after its last tensor",
            length - (size_t)covered);
}

static json_t *read_header(String *file)
{
    uint64_t length = UINT64_MAX;
    if (file->length > sizeof length)
        memcpy(&length, file->bytes, sizeof length);
    if (file->length <= sizeof length || file->bytes[sizeof length] != '{' || length >> 32) {
        const Format *format = format_of(file->bytes, file->length);
        raise_error(ERR_INVALID, "it is %s, not a safetensors file",
                    !file->length ? "empty"
                    : format      ? format->name
                                  : "something else");
    }
    if (length > MOST_SAFETENSORS_HEADER)
        raise_error(ERR_TOO_LARGE, "its header has %" PRIu64 " bytes, and the limit is %d", length,
                    MOST_SAFETENSORS_HEADER);
    require(length <= file->length - sizeof length, "the file is cut short within its header");
    json_error_t error;
    json_t *header =
        json_loadb(file->bytes + sizeof length, length, JSON_REJECT_DUPLICATES, &error);
    require(header, "its header is not JSON: %s", error.text);
    *file = (String){file->bytes + sizeof length + length, file->length - sizeof length - length};
    return header;
}

Safetensors safetensors_parse(String file)
{
    json_t *header = read_header(&file), *entry;
    Safetensors parsed = {0};
    Extent *extents = ARENA_NEW(json_arena(), Extent, json_object_size(header));
    const char *name;
    json_object_foreach(header, name, entry)
    {
        if (strcmp(name, METADATA) == 0)
            continue;
        Tensor stored = read_entry(name, entry, file, &extents[parsed.tensors.count]);
        vec_push(json_arena(), &parsed.tensors, (NamedTensor){name, stored});
    }
    require_tiling(extents, parsed.tensors.count, file.length);
    json_object_foreach(json_object_get(header, METADATA), name, entry)
    {
        require(json_is_string(entry), "its metadata '%.200s' is not a string", name);
        dict_put(json_arena(), &parsed.metadata, name, (void *)json_string_value(entry));
    }
    return parsed;
}

Tensor safetensors_as_floats(Arena *arena, const NamedTensor *stored)
{
    require(stored->tensor.dtype, "'%.500s' does not hold floats of 16 bits or more", stored->name);
    Tensor aligned = tensor_new(arena, stored->tensor.dtype, &stored->tensor.shape);
    bulk_copy(aligned.data, stored->tensor.data, tensor_bytes(&aligned));
    return tensor_as(arena, &aligned, DT_F32);
}

Tensor safetensors_floats(Arena *arena, const Safetensors *file, const char *name)
{
    for (int i = 0; i < file->tensors.count; i++)
        if (strcmp(file->tensors.items[i].name, name) == 0)
            return safetensors_as_floats(arena, &file->tensors.items[i]);
    return (Tensor){0};
}

String safetensors_write(const NamedTensor *tensors, int count, Names metadata)
{
    json_t *header = json_object(), *notes = json_object();
    for (int i = 0; i + 1 < metadata.count; i += 2)
        json_put(notes, metadata.items[i], json_text(metadata.items[i + 1]));
    json_put(header, METADATA, notes);
    size_t bytes = 0;
    for (const NamedTensor *it = tensors; it < tensors + count; it++) {
        json_t *dims = json_array();
        for (int axis = 0; axis < it->tensor.shape.rank; axis++)
            json_add(dims, json_integer(it->tensor.shape.dims[axis]));
        size_t end = bytes + tensor_bytes(&it->tensor);
        json_put(header, it->name,
                 json_pack("{ss so s[II]}", "dtype", "F32", "shape", dims, "data_offsets",
                           (json_int_t)bytes, (json_int_t)end));
        bytes = end;
    }
    const char *text = json_dumps(header, JSON_COMPACT);
    uint64_t written = strlen(text), length = align_up(written, sizeof length);
    char *file = arena_buffer(json_arena(), sizeof length + length + bytes, 1);
    char *next = mempcpy(file, &length, sizeof length);
    memset(mempcpy(next, text, written), ' ', length - written);
    next += length;
    for (int i = 0; i < count; next += tensor_bytes(&tensors[i++].tensor))
        bulk_copy(next, tensors[i].tensor.data, tensor_bytes(&tensors[i].tensor));
    return (String){file, (size_t)(next - file)};
}
