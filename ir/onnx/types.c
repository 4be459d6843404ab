/* Declared types. */
#include <string.h>

#include "ir/onnx/importer.h"
#include "ir/ops/ml/ml.h"

enum { DEEPEST_CONTAINER = 2 }; /* an optional sequence */

static int64_t named_dim(Importer *importer, const char *name)
{
    int64_t *dim = dict_get(&importer->dim_numbers, name);
    if (!dim) {
        Module *module = importer->module;
        vec_push(&module->arena, &module->dim_names,
                 arena_string(&module->arena, name, strlen(name)));
        dim = ARENA_NEW(importer->temp, int64_t, 1);
        *dim = UNKNOWN_DIM - module->dim_names.count;
        dict_put(importer->temp, &importer->dim_numbers, name, dim);
    }
    return *dim;
}

static Shape import_shape(Importer *importer, const Onnx__Shape *proto)
{
    if (!proto)
        return UNKNOWN_SHAPE;
    Shape shape = shape_of_rank((int64_t)proto->n_dim);
    for (int i = 0; i < shape.rank; i++) {
        const Onnx__Dimension *dim = proto->dim[i];
        if (dim->has_value && dim->value >= 0)
            shape.dims[i] = dim->value;
        else if (dim->name && dim->name[0])
            shape.dims[i] = named_dim(importer, dim->name);
    }
    return shape;
}

/* Exporters give the values any shape, but each is one element. */
static Type import_map(Importer *importer, const Onnx__Type *proto)
{
    const Onnx__MapType *map =
        wire_nested(importer->wire, &onnx__map_type__descriptor, &proto->map_type);
    const Onnx__Type *value =
        wire_nested(importer->wire, &onnx__type__descriptor, &map->value_type);
    if (!dtype_in(map->key_type, MAP_KEY_TYPES) || !value->tensor_type ||
        !dtype_in(value->tensor_type->elem_type, MAP_VALUE_TYPES))
        return tensor_type(DT_UNDEFINED, UNKNOWN_SHAPE);
    return map_type(importer->b.arena, (DType)map->key_type, (DType)value->tensor_type->elem_type);
}

static Type type_at_depth(Importer *importer, const Onnx__Type *proto, int depth)
{
    Type none = tensor_type(DT_UNDEFINED, UNKNOWN_SHAPE);
    if (!proto)
        return none;
    const Onnx__TensorType *tensor = proto->tensor_type;
    if (tensor && dtype_in(tensor->elem_type, TENSOR_TYPES))
        return tensor_type((DType)tensor->elem_type, import_shape(importer, tensor->shape));
    if (proto->has_map_type && depth == 0)
        return import_map(importer, proto);

    const Onnx__ContainerType *container =
        proto->sequence_type ? proto->sequence_type : proto->optional_type;
    if (!container || depth == DEEPEST_CONTAINER)
        return none;
    Type item = type_at_depth(
        importer, wire_nested(importer->wire, &onnx__type__descriptor, &container->item_type),
        depth + 1);
    if (item.dtype == DT_UNDEFINED || item.dtype == DT_OPTIONAL ||
        (item.dtype == DT_SEQUENCE && proto->sequence_type))
        return none;
    /* Exporters declare the shape of whichever item they saw first. */
    item = type_without_shape(importer->b.arena, &item);
    return container_type(importer->b.arena, proto->sequence_type ? DT_SEQUENCE : DT_OPTIONAL,
                          UNKNOWN_DIM, &item);
}

Type import_type(Importer *importer, const Onnx__Type *proto)
{
    return type_at_depth(importer, proto, 0);
}
