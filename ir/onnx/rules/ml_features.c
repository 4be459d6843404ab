/* The feature transformers of ai.onnx.ml that are other operators to us. */
#include <math.h>
#include <stdlib.h>

#include "ir/onnx/node.h"
#include "ir/ops/ml/ml.h"

static Expr *feature_input(const Node *node)
{
    Expr *x = node_input(node, 0);
    require(dtype_in(x->type.dtype, FEATURE_TYPES), "the input cannot be %s",
            dtype_name(x->type.dtype));
    return x;
}

/* One value for all features, or one for each. */
static Expr *per_feature(Builder *b, const Expr *x, Tensor values)
{
    const Shape *shape = &x->type.shape;
    if (tensor_count(&values) == 1)
        values.shape = SCALAR_SHAPE;
    else if (shape->rank > 0)
        dim_unify(shape->dims[shape->rank - 1], tensor_count(&values),
                  "the numbers of features and of their parameters");
    return ir_cast(b, ir_constant(b, &values), x->type.dtype);
}

static void import_scaler(Node *node)
{
    Builder *b = node->b;
    node_check(node, 1, 1, ATTR_SPECS({"offset", ATTR_FLOATS}, {"scale", ATTR_FLOATS}));
    Expr *x = feature_input(node);
    if (x->type.dtype != DT_F64)
        x = ir_cast(b, x, DT_F32);
    Tensor offset = attr_vector(node->attrs, "offset"), scale = attr_vector(node->attrs, "scale");
    if (tensor_count(&offset))
        x = CALL(b, Sub, x, per_feature(b, x, offset));
    if (tensor_count(&scale))
        x = CALL(b, Mul, x, per_feature(b, x, scale));
    node->outputs[0] = ir_cast(b, x, DT_F32);
}
DEFINE_IMPORT(DOMAIN_ML, Scaler, EVERY_OPSET, import_scaler);

static void import_binarizer(Node *node)
{
    Builder *b = node->b;
    node_check(node, 1, 1, ATTR_SPECS({"threshold", ATTR_FLOAT}));
    Expr *x = feature_input(node);
    Expr *real = dtype_in(x->type.dtype, FLOAT_TYPES) ? x : ir_cast(b, x, DT_F64);
    Expr *threshold = ir_scalar_like(b, real, attr_float(node->attrs, "threshold", 0));
    node->outputs[0] = ir_cast(b, CALL(b, Greater, real, threshold), x->type.dtype);
}
DEFINE_IMPORT(DOMAIN_ML, Binarizer, EVERY_OPSET, import_binarizer);

static void import_imputer(Node *node)
{
    Builder *b = node->b;
    node_check(node, 1, 1,
               ATTR_SPECS({"imputed_value_floats", ATTR_FLOATS},
                          {"imputed_value_int64s", ATTR_INTS}, {"replaced_value_float", ATTR_FLOAT},
                          {"replaced_value_int64", ATTR_INT}));
    Expr *x = feature_input(node), *missing;
    bool is_float = dtype_in(x->type.dtype, FLOAT_TYPES);
    Tensor values =
        ATTR_ONE_VECTOR(node->attrs, is_float ? "imputed_value_floats" : "imputed_value_int64s");
    if (is_float) {
        float mark = attr_float(node->attrs, "replaced_value_float", 0);
        missing = isnan(mark) ? CALL(b, IsNaN, x) : CALL(b, Equal, x, ir_scalar_like(b, x, mark));
    } else {
        int64_t mark = attr_int(node->attrs, "replaced_value_int64", 0);
        missing =
            CALL(b, Equal, ir_cast(b, x, DT_I64), ir_constant(b, &(Tensor){DT_I64, .data = &mark}));
    }
    node->outputs[0] = CALL(b, Where, missing, per_feature(b, x, values), x);
}
DEFINE_IMPORT(DOMAIN_ML, Imputer, EVERY_OPSET, import_imputer);

/* Maps from strings to numbers or back, as the input's type says. */
static void encode_either_way(Node *node, const char *strings_name, Tensor numbers)
{
    Tensor both[2] = {ATTR_ONE_VECTOR(node->attrs, strings_name), numbers};
    const Tensor *kept = arena_copy(node->b->arena, both, 2, sizeof *both);
    bool from_strings = node_input(node, 0)->type.dtype == DT_STRING;
    node_drop_attr(node, strings_name);
    node_set_attr(node, TENSOR_ATTR("keys_tensor", &kept[!from_strings]));
    node_set_attr(node, TENSOR_ATTR("values_tensor", &kept[from_strings]));
    node_call(node, OP(LabelEncoder));
}

static void import_category_mapper(Node *node)
{
    Tensor numbers = ATTR_ONE_VECTOR(node->attrs, "cats_int64s");
    node_drop_attr(node, "cats_int64s");
    encode_either_way(node, "cats_strings", numbers);
}
DEFINE_IMPORT(DOMAIN_ML, CategoryMapper, EVERY_OPSET, import_category_mapper);

static void import_positional_encoder(Node *node)
{
    int64_t count = attr_strings(node->attrs, "classes_strings").count;
    Tensor positions = tensor_new(node->b->arena, DT_I64, &SHAPE(count));
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)positions.data)[i] = i;
    encode_either_way(node, "classes_strings", positions);
}
DEFINE_IMPORT(DOMAIN_ML, LabelEncoder, 2, import_positional_encoder);

static int compare_keys(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* ZipMap's result is a tensor to us, so this picks its columns in the order of keys. A column of
 * zeros after the last stands for the keys that a sparse map lacks. */
static Expr *zipped_in_order(const Node *node, Expr *map)
{
    Builder *b = node->b;
    Ints keys = attr_ints(map->attrs, "classlabels_int64s");
    require(keys.count, "the map's keys must be integers");
    bool sparse = ATTR_CHOICE(node->attrs, "map_form", "DENSE", "SPARSE");
    int64_t width = sparse ? attr_int(node->attrs, "max_map", 1) : keys.count;
    require(width > 0, "attribute 'max_map' must be positive");

    int64_t(*entries)[2] = arena_zeroed(b->arena, (size_t)keys.count, sizeof *entries);
    int64_t *columns = ARENA_NEW(b->arena, int64_t, width);
    for (int64_t i = 0; i < keys.count; i++) {
        entries[i][0] = keys.items[i];
        entries[i][1] = i;
    }
    qsort(entries, (size_t)keys.count, sizeof *entries, compare_keys);
    for (int64_t i = 0; i < width; i++)
        columns[i] = keys.count;
    for (int64_t i = 0; i < keys.count; i++) {
        int64_t place = sparse ? entries[i][0] : i;
        if (place >= 0 && place < width)
            columns[place] = entries[i][1];
    }
    Expr *padded = CALL(b, Pad, map, IR_INTS(b, 0, 0, 0, 1));
    return CALL(b, ArrayFeatureExtractor, padded, ir_ints(b, columns, width));
}

static void import_cast_map(Node *node)
{
    static const DType targets[] = {DT_F32, DT_I64, DT_STRING};
    Builder *b = node->b;
    node_check(
        node, 1, 1,
        ATTR_SPECS({"cast_to", ATTR_STRING}, {"map_form", ATTR_STRING}, {"max_map", ATTR_INT}));
    Expr *map = node_input(node, 0);
    Expr *picked =
        is_call(map, OP(ZipMap))
            ? zipped_in_order(node, map)
            : CALL_WITH(b, MapInOrder, attrs_without(b->arena, node->attrs, "cast_to"), map);
    int target = ATTR_CHOICE(node->attrs, "cast_to", "TO_FLOAT", "TO_INT64", "TO_STRING");
    node->outputs[0] = ir_cast(b, picked, targets[target]);
}
DEFINE_IMPORT(DOMAIN_ML, CastMap, EVERY_OPSET, import_cast_map);
