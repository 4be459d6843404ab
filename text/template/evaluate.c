/* The values of expressions. */
#include <assert.h>

#include "text/template/renderer.h"

static Datum look_up(Renderer *r, Datum name)
{
    for (const Scope *scope = r->scope; scope; scope = scope->outer) {
        spend(r->q, 1);
        const Datum *value = pairs_find(r->q, &scope->names, name);
        if (value)
            return *value;
    }
    const Builtin *function = builtin_function(name.text.string);
    return function ? (Datum){KIND_FUNCTION, .builtin = function}
                    : (Datum){KIND_UNDEFINED, .text = name.text};
}

static Datum make_items(Renderer *r, const Syntax *node, DatumKind kind)
{
    Items items = {0};
    for (int i = 0; i < node->parts.count; i++)
        items_push(r->q, &items, renderer_evaluate(r, node->parts.items[i]));
    return items_as(r->q, kind, items);
}

static Datum make_dict(Renderer *r, const Syntax *node)
{
    Datum dict = pairs_as(r->q, KIND_DICT);
    for (int i = 0; i < node->parts.count; i++) {
        Datum key = datum_as_key(r->q, renderer_evaluate(r, node->parts.items[i]->a));
        pairs_put(r->q, dict.pairs, key, renderer_evaluate(r, node->parts.items[i]->b));
    }
    return dict;
}

static void push_argument(Renderer *r, Datum key, Datum value)
{
    spend(r->q, STEP);
    vec_push(r->q->arena, &r->arguments, (Pair){key, value});
}

static void push_spread(Renderer *r, Operator op, Datum whole)
{
    if (op == OP_POWER && whole.kind != KIND_DICT)
        datum_refuse("'**'", whole);
    Items items = datum_iterate(r->q, whole);
    for (int64_t i = 0; i < items.count; i++) {
        Datum item = items_at(items, i);
        if (op == OP_POWER)
            push_argument(r, TEXT(datum_as_text("an argument's name", item)),
                          whole.pairs->items[i].value);
        else
            push_argument(r, UNDEFINED, item);
    }
}

/* They stay on the stack until the expression that they are for has its value. */
static Arguments push_arguments(Renderer *r, const Syntax *node)
{
    int first = r->arguments.count;
    for (int i = 0; i < node->parts.count; i++) {
        const Syntax *part = node->parts.items[i];
        if (part->kind == SYNTAX_SPREAD)
            push_spread(r, part->op, renderer_evaluate(r, part->a));
        else if (part->kind == SYNTAX_PAIR)
            push_argument(r, part->a->value, renderer_evaluate(r, part->b));
        else
            push_argument(r, UNDEFINED, renderer_evaluate(r, part));
    }
    int count = r->arguments.count - first;
    return (Arguments){count ? r->arguments.items + first : NULL, count};
}

static Datum parameter_name(Renderer *r, const Syntax *definition, Datum key, int position)
{
    for (int i = 0; i < definition->parts.count; i++) {
        Datum name = definition->parts.items[i]->value;
        if (datum_equals(r->q, key, name) || (key.kind != KIND_TEXT && i == position))
            return name;
    }
    require(key.kind != KIND_TEXT, "the macro '%.*s' has no parameter '%.*s'",
            SHOWN(definition->value.text), SHOWN(key.text));
    raise_error(ERR_INVALID, "the macro '%.*s' got too many arguments",
                SHOWN(definition->value.text));
}

static Datum call_macro(Renderer *r, const Macro *macro, Arguments arguments)
{
    const Syntax *definition = macro->definition;
    Scope *caller = r->scope, *scope = renderer_new_scope(r, macro->scope);
    for (int i = 0; i < arguments.count; i++) {
        Datum name = parameter_name(r, definition, arguments.items[i].key, i);
        require(!pairs_find(r->q, &scope->names, name), "the macro '%.*s' got '%.*s' twice",
                SHOWN(definition->value.text), SHOWN(name.text));
        pairs_put(r->q, &scope->names, name, arguments.items[i].value);
    }
    r->scope = scope; /* a default may use the other parameters */
    for (int i = 0; i < definition->parts.count; i++) {
        const Syntax *parameter = definition->parts.items[i];
        Datum name = parameter->value, missing = {KIND_UNDEFINED, .text = name.text};
        if (!pairs_find(r->q, &scope->names, name))
            pairs_put(r->q, &scope->names, name,
                      parameter->b ? renderer_evaluate(r, parameter->b) : missing);
    }
    r->scope = caller;
    return TEXT(renderer_capture(r, definition->a, scope));
}

static Datum attribute_of(Renderer *r, Datum object, Datum name)
{
    return object.kind == KIND_LOOP ? renderer_loop_attribute(r, object.loop, name)
                                    : datum_attribute(r->q, object, name);
}

static Datum call(Renderer *r, const Syntax *node)
{
    bool has_object = node->a->kind == SYNTAX_ATTRIBUTE;
    Datum object = renderer_evaluate(r, has_object ? node->a->a : node->a);
    Datum callee = has_object ? attribute_of(r, object, node->a->value) : object;
    Arguments arguments = push_arguments(r, node);
    if (callee.kind == KIND_MACRO)
        return call_macro(r, callee.macro, arguments);
    if (callee.kind == KIND_FUNCTION)
        return builtin_call(r->q, callee.builtin, NONE, arguments);
    if (callee.kind == KIND_METHOD) {
        if (!has_object || callee.builtin != builtin_method(object, node->a->value))
            UNSUPPORTED("calling '%s' apart from its object", callee.builtin->name);
        return builtin_call(r->q, callee.builtin, object, arguments);
    }
    require(callee.kind == KIND_UNDEFINED, "%s cannot be called", datum_kind_name(callee));
    if (!has_object)
        UNSUPPORTED("the function '%.*s'", SHOWN(callee.text));
    require(object.kind != KIND_NONE, "none has no method '%.*s'", SHOWN(node->a->value.text));
    UNSUPPORTED("the method '%.*s' of %s", SHOWN(node->a->value.text), datum_kind_name(object));
}

static Datum apply_builtin(Renderer *r, const Syntax *node, Datum input)
{
    if (!node->builtin)
        UNSUPPORTED("the %s '%.*s'", node->kind == SYNTAX_TEST ? "test" : "filter",
                    SHOWN(node->value.text));
    return builtin_call(r->q, node->builtin, input, push_arguments(r, node));
}

static Datum compare_chain(Renderer *r, const Syntax *node, Datum left)
{
    for (int i = 0; i < node->parts.count; i++) {
        Datum right = renderer_evaluate(r, node->parts.items[i]->b);
        if (!datum_operate(r->q, node->parts.items[i]->op, left, right).integer)
            return BOOL(false);
        left = right;
    }
    return BOOL(true);
}

static Datum slice(Renderer *r, const Syntax *node, Datum object)
{
    Datum bounds[3];
    for (int i = 0; i < 3; i++)
        bounds[i] = renderer_evaluate(r, node->parts.items[i]);
    return datum_slice(r->q, object, bounds[0], bounds[1], bounds[2]);
}

static Datum subscript(Renderer *r, Datum object, Datum key)
{
    return object.kind == KIND_LOOP ? attribute_of(r, object, key)
                                    : datum_subscript(r->q, object, key);
}

/* Of a node that starts by evaluating its `a`. */
static Datum value_given(Renderer *r, const Syntax *node, Datum a)
{
    switch (node->kind) {
    case SYNTAX_ATTRIBUTE:
        return attribute_of(r, a, node->value);
    case SYNTAX_ITEM:
        return subscript(r, a, renderer_evaluate(r, node->b));
    case SYNTAX_SLICE:
        return slice(r, node, a);
    case SYNTAX_FILTER:
    case SYNTAX_TEST:
        return apply_builtin(r, node, a);
    case SYNTAX_SIGN:
        return datum_signed(a, node->op == OP_SUBTRACT);
    case SYNTAX_BINARY:
        return datum_operate(r->q, node->op, a, renderer_evaluate(r, node->b));
    case SYNTAX_COMPARE:
        return compare_chain(r, node, a);
    case SYNTAX_NOT:
        return BOOL(!datum_is_true(a));
    default:
        assert(node->kind == SYNTAX_AND || node->kind == SYNTAX_OR);
        return datum_is_true(a) == (node->kind == SYNTAX_OR) ? a : renderer_evaluate(r, node->b);
    }
}

static Datum value_of(Renderer *r, const Syntax *node)
{
    switch (node->kind) {
    case SYNTAX_CONSTANT:
        return node->value;
    case SYNTAX_NAME:
        return look_up(r, node->value);
    case SYNTAX_LIST:
        return make_items(r, node, KIND_LIST);
    case SYNTAX_TUPLE:
        return make_items(r, node, KIND_TUPLE);
    case SYNTAX_DICT:
        return make_dict(r, node);
    case SYNTAX_CALL:
        return call(r, node);
    case SYNTAX_CHOICE:
        return renderer_evaluate(r,
                                 datum_is_true(renderer_evaluate(r, node->b)) ? node->a : node->c);
    case SYNTAX_CAPTURE:
        return TEXT(renderer_capture(r, node->a, renderer_new_scope(r, r->scope)));
    default:
        return value_given(r, node, renderer_evaluate(r, node->a));
    }
}

Datum renderer_evaluate(Renderer *r, const Syntax *node)
{
    int outer_line = r->line, outer_arguments = r->arguments.count;
    r->line = node->line;
    descend(r->q);
    Datum value = value_of(r, node);
    ascend(r->q);
    r->line = outer_line;
    r->arguments.count = outer_arguments;
    return value;
}
