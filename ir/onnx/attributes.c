/* A node's attributes. Graphs and sparse tensors are left to the rules that expect them. */
#include <string.h>

#include "ir/onnx/importer.h"

/* As a file numbers them. */
enum {
    KIND_UNSTATED = 0,
    KIND_FLOAT = 1,
    KIND_INT = 2,
    KIND_STRING = 3,
    KIND_TENSOR = 4,
    KIND_GRAPH = 5,
    KIND_FLOATS = 6,
    KIND_INTS = 7,
    KIND_STRINGS = 8,
    KIND_SPARSE_TENSOR = 11,
    KIND_TYPE = 13,
};

enum { MOST_ATTRIBUTES = 256 };

const Onnx__Attribute *resolve_attr(const Scope *scope, const Onnx__Attribute *attr)
{
    if (!attr->refers_to || !attr->refers_to[0])
        return attr;
    require(scope->inlining, "attribute '%s' refers to a caller's, outside any function",
            or_empty(attr->name));
    return dict_get(&scope->inlining->attrs, attr->refers_to);
}

const Onnx__Attribute *node_raw_attr(const Node *node, const char *name)
{
    const Onnx__Node *proto = node->proto;
    for (size_t i = 0; i < proto->n_attribute; i++)
        if (strcmp(or_empty(proto->attribute[i]->name), name) == 0)
            return resolve_attr(node->scope, proto->attribute[i]);
    return NULL;
}

/* The oldest files do not state it. */
static int kind_of(const Onnx__Attribute *attr)
{
    return attr->kind != KIND_UNSTATED ? attr->kind
           : attr->has_real            ? KIND_FLOAT
           : attr->has_integer         ? KIND_INT
           : attr->has_text            ? KIND_STRING
           : attr->tensor              ? KIND_TENSOR
           : attr->has_graph           ? KIND_GRAPH
           : attr->n_floats            ? KIND_FLOATS
           : attr->n_strings           ? KIND_STRINGS
                                       : KIND_INTS;
}

static String copy_text(Arena *arena, const ProtobufCBinaryData *text)
{
    return (String){arena_string(arena, (const char *)text->data, text->len), text->len};
}

static Attr string_attr(const char *name, String text)
{
    Attr attr = STRING_ATTR(name, text.bytes);
    if (strlen(text.bytes) < text.length)
        attr.count = (int64_t)text.length;
    return attr;
}

static Attr strings_attr(Arena *arena, const char *name, const Onnx__Attribute *proto)
{
    String *strings = ARENA_NEW(arena, String, proto->n_strings);
    for (size_t i = 0; i < proto->n_strings; i++)
        strings[i] = copy_text(arena, &proto->strings[i]);
    return (Attr){name, ATTR_STRINGS, (int64_t)proto->n_strings, .strings = strings};
}

static Attr import_attr(Importer *importer, const char *name, const Onnx__Attribute *proto)
{
    Arena *arena = importer->b.arena;
    switch (kind_of(proto)) {
    case KIND_FLOAT:
        return FLOAT_ATTR(name, proto->real);
    case KIND_INT:
        return INT_ATTR(name, proto->integer);
    case KIND_STRING:
        return string_attr(name, copy_text(arena, &proto->text));
    case KIND_FLOATS:
        return FLOATS_ATTR(name, proto->floats, (int64_t)proto->n_floats);
    case KIND_INTS:
        return INTS_ATTR(name, proto->ints, (int64_t)proto->n_ints);
    case KIND_STRINGS:
        return strings_attr(arena, name, proto);
    case KIND_TENSOR:
        require(proto->tensor, "attribute '%s' has no tensor", name);
        return TENSOR_ATTR(name,
                           weight_hold(import_constant(importer, proto->tensor)->weight, arena));
    case KIND_TYPE: {
        Type type = import_type(importer, proto->type);
        require(type.dtype != DT_UNDEFINED, "attribute '%s' is a type that is not supported", name);
        return (Attr){name, ATTR_TYPE, .type = arena_copy(arena, &type, 1, sizeof type)};
    }
    default:
        raise_error(ERR_INVALID, "attribute '%s' is of a kind (%d) that the operator does not take",
                    name, kind_of(proto));
    }
}

/* ONNX Runtime's tools leave notes under such names, and the oldest opsets a hint for memory. */
static bool has_no_meaning(const char *name)
{
    return strncmp(name, "__", 2) == 0 || strcmp(name, "consumed_inputs") == 0;
}

const Attrs *import_attrs(Scope *scope, const Onnx__Node *proto)
{
    Importer *importer = scope->importer;
    require(proto->n_attribute <= MOST_ATTRIBUTES, "has %zu attributes", proto->n_attribute);
    /* A Constant's tensor becomes a weight, which an attribute would keep from being dropped. */
    bool is_constant_node = strcmp(proto->op_type, "Constant") == 0;
    Attr items[MOST_ATTRIBUTES];
    int count = 0;
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const char *name = or_empty(proto->attribute[i]->name);
        const Onnx__Attribute *attr = resolve_attr(scope, proto->attribute[i]);
        int kind = attr ? kind_of(attr) : KIND_UNSTATED;
        if (!attr || has_no_meaning(name) || (kind == KIND_GRAPH && takes_subgraphs(proto)) ||
            (is_constant_node && (kind == KIND_TENSOR || kind == KIND_SPARSE_TENSOR)))
            continue;
        items[count++] =
            import_attr(importer, arena_string(importer->b.arena, name, strlen(name)), attr);
    }
    return count ? attrs_with(importer->b.arena, NULL, items, count) : NULL;
}
