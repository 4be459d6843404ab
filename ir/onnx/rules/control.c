/* If, Loop, Scan and SequenceMap, in the form that ir/ops/control/control.h describes. */
#include <limits.h>
#include <string.h>

#include "ir/graph/rewrite.h"
#include "ir/onnx/importer.h"
#include "ir/ops/control/control.h"

bool takes_subgraphs(const Onnx__Node *proto)
{
    static const char *const op_types[] = {"If", "Loop", "Scan", "SequenceMap", "FlexAttention"};
    return names_find((Names){op_types, COUNT_OF(op_types)}, proto->op_type) >= 0;
}

static void push(Builder *b, ExprList *list, Expr *const *items, int count)
{
    for (int i = 0; i < count; i++)
        vec_push(b->arena, list, items[i]);
}

static Expr *call_with_captures(Builder *b, const Op *op, const Attrs *attrs, ExprList args,
                                ExprList captures, int result_count)
{
    push(b, &args, captures.items, captures.count);
    attrs = ATTRS_WITH(b, attrs, INT_ATTR("captures", captures.count));
    return ir_call(b, op, attrs, args.items, args.count, result_count);
}

static void take_results(Node *node, Expr *call)
{
    require(node->output_count <= result_count(call), "%s: has %d outputs, but its graph gives %d",
            node->op_type, node->output_count, result_count(call));
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i] = ir_result(node->b, call, i);
}

/* The types that a body has for the node's inputs from `first` on, after `lead` others. */
static Type *body_types(const Node *node, int first, int lead)
{
    Type *types = ARENA_NEW(node->b->arena, Type, lead + node->inputs.count);
    for (int i = first; i < node->inputs.count; i++)
        types[lead + i - first] = type_without_shape(node->b->arena, &node_input(node, i)->type);
    return types;
}

static Expr *import_body(Node *node, const Type *types, int count, ExprList *captures)
{
    Expr *body;
    node_subgraphs(node, (const char *[]){"body"}, &body, 1, types, count, captures);
    return body;
}

/* The `item_shapes` of the body's outputs from `first` on; NULL if none has a shape. */
static const Attrs *declared_items(Node *node, int first)
{
    Importer *importer = node->scope->importer;
    const Onnx__Graph *graph = subgraph_of(importer, node_raw_attr(node, "body"));
    VEC(int64_t) list = {0};
    bool any = false;
    for (size_t i = (size_t)first; i < graph->n_output; i++) {
        Shape shape = import_type(importer, graph->output[i]->type).shape;
        any |= shape.rank != UNKNOWN_RANK;
        vec_push(importer->temp, &list, shape.rank);
        for (int axis = 0; axis < shape.rank; axis++)
            vec_push(importer->temp, &list, MAX(shape.dims[axis], UNKNOWN_DIM));
    }
    return any ? ATTRS(node->b, INTS_ATTR("item_shapes", list.items, list.count)) : NULL;
}

static void import_if(Node *node)
{
    node_check(node, 1, INT_MAX, NULL);
    Expr *branches[2];
    ExprList args = {0}, captures = {0};
    node_subgraphs(node, (const char *[]){"then_branch", "else_branch"}, branches, 2, NULL, 0,
                   &captures);
    push(node->b, &args, EXPRS(node_input(node, 0), branches[0], branches[1]));
    take_results(node, call_with_captures(node->b, OP(If), NULL, args, captures,
                                          function_result_count(branches[0])));
}

enum { LEAD = 2 }; /* of a Loop and its body: the trip count or iteration, and the condition */

/* Whether a carried value is a list that starts empty, gains an item on each trip, is never read,
 * and is stacked afterwards, so that its items must have one shape. */
static bool only_collects(const Node *node, int index, const Expr *body, ExprList results)
{
    const Onnx__Node *proto = node->proto;
    if (index >= node->output_count || index + 1 >= results.count ||
        !dict_get(&node->scope->stacked, proto->output[index]) ||
        !is_call(node->inputs.items[LEAD + index], OP(SequenceEmpty)))
        return false;
    const Expr *list = body->args[LEAD + index], *grown = results.items[index + 1];
    if (!is_call(grown, OP(SequenceInsert)) || grown->arg_count != 2 || grown->args[0] != list)
        return false;
    Arena *scratch = arena_child(node->b->arena);
    Expr **rest = arena_copy(scratch, results.items, (size_t)results.count, sizeof(Expr *));
    rest[index + 1] = grown->args[1];
    Walk walk = ir_walk(scratch, &(Expr){EXPR_TUPLE, results.count, rest}, 0);
    bool is_read = walk_place(&walk, list) >= 0;
    arena_free(scratch);
    return !is_read;
}

/* A list that only collects becomes a stacked output, which needs no plan for each length and has
 * a gradient. `results` stands for the body's own. */
static void call_loop(Node *node, const Expr *body, ExprList results, ExprList captures)
{
    Builder *b = node->b;
    int carried = MAX(node->inputs.count - LEAD, 0), count = results.count - 1;
    require(count >= MAX(carried, node->output_count), "Loop: its graph gives only %d values",
            count);
    ExprList args = {0}, params = {0}, ordered = {0};
    push(b, &args, EXPRS(node_optional_input(node, 0), node_optional_input(node, 1), NULL));
    push(b, &params, body->args, LEAD);
    push(b, &ordered, results.items, 1);
    bool *collects = ARENA_NEW(b->arena, bool, count);
    int *place = ARENA_NEW(b->arena, int, count);
    for (int i = 0; i < count; i++) {
        collects[i] = i < carried && only_collects(node, i, body, results);
        if (collects[i])
            continue;
        if (i < carried) {
            push(b, &args, &node->inputs.items[LEAD + i], 1);
            push(b, &params, &body->args[LEAD + i], 1);
        }
        place[i] = ordered.count - 1;
        push(b, &ordered, &results.items[i + 1], 1);
    }
    for (int i = 0; i < count; i++) {
        if (!collects[i])
            continue;
        place[i] = ordered.count - 1;
        push(b, &ordered, &results.items[i + 1]->args[1], 1);
    }
    push(b, &params, body->args + LEAD + carried, captures.count);
    args.items[2] = ir_function(b, params.items, params.count, ordered.items, ordered.count);
    Expr *loop =
        call_with_captures(b, OP(Loop), declared_items(node, 1 + carried), args, captures, count);
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i] = ir_result(b, loop, place[i]);
        if (collects[i])
            node->outputs[i] =
                CALL_WITH(b, SplitToSequence, ATTRS(b, INT_ATTR("keepdims", 0)), node->outputs[i]);
    }
}

static void import_loop(Node *node)
{
    Builder *b = node->b;
    node_check(node, INT_MAX, INT_MAX, NULL);
    int carried = MAX(node->inputs.count - LEAD, 0);
    Type *types = body_types(node, LEAD, LEAD);
    types[0] = tensor_type(DT_I64, SCALAR_SHAPE);
    types[1] = tensor_type(DT_BOOL, SCALAR_SHAPE);
    ExprList captures = {0}, results = {0};
    Expr *body = import_body(node, types, LEAD + carried, &captures);

    /* A value may start as an optional and be carried on as the thing itself. */
    bool *wrapped = ARENA_NEW(b->arena, bool, carried + node->output_count);
    for (int i = 0; i < function_result_count(body); i++) {
        Expr *result = function_result(body, i);
        if (i > 0 && i <= carried && types[i + 1].dtype == DT_OPTIONAL &&
            result->type.dtype != DT_OPTIONAL) {
            wrapped[i - 1] = true;
            result = CALL(b, Optional, result);
        }
        vec_push(b->arena, &results, result);
    }
    call_loop(node, body, results, captures);
    for (int i = 0; i < node->output_count; i++)
        if (wrapped[i])
            node->outputs[i] = CALL(b, OptionalGetElement, node->outputs[i]);
}

static int64_t list_entry(const Node *node, const char *name, int index, int count)
{
    Ints list = attr_ints(node->attrs, name);
    require(!list.count || list.count == count,
            "Scan: attribute '%s' has %lld entries, expected %d", name, (long long)list.count,
            count);
    return list.count ? list.items[index] : 0;
}

static Expr *move_axis(Builder *b, Expr *x, int64_t from, int64_t to)
{
    if (from == to)
        return x;
    return CALL_WITH(b, MoveAxis, ATTRS(b, INT_ATTR("from", from), INT_ATTR("to", to)), x);
}

static Expr *reverse_if(Builder *b, Expr *x, int64_t direction)
{
    require(direction == 0 || direction == 1, "Scan: a direction is neither 0 nor 1");
    if (!direction)
        return x;
    Expr *back = IR_INTS(b, -1), *to_start = IR_INTS(b, INT64_MIN), *first_axis = IR_INTS(b, 0);
    return CALL(b, Slice, x, back, to_start, first_axis, back);
}

static int scanned_count(const Node *node, int input_count)
{
    int64_t scanned = attr_int(node->attrs, "num_scan_inputs", 0);
    require(scanned >= 1 && scanned <= input_count,
            "Scan: num_scan_inputs is %lld, expected 1 to %d", (long long)scanned, input_count);
    return (int)scanned;
}

static Expr *scan_call(Builder *b, const Attrs *items, Expr *body, ExprList values, int scanned,
                       ExprList captures)
{
    ExprList args = {0};
    push(b, &args, &body, 1);
    push(b, &args, values.items, values.count);
    return call_with_captures(b, OP(Scan),
                              ATTRS_WITH(b, items, INT_ATTR("num_scan_inputs", scanned)), args,
                              captures, function_result_count(body));
}

static void import_scan(Node *node)
{
    Builder *b = node->b;
    node_check(node, INT_MAX, INT_MAX,
               ATTR_SPECS({"num_scan_inputs", ATTR_INT, true}, {"scan_input_axes", ATTR_INTS},
                          {"scan_input_directions", ATTR_INTS}, {"scan_output_axes", ATTR_INTS},
                          {"scan_output_directions", ATTR_INTS}));
    int scanned = scanned_count(node, node->inputs.count), states = node->inputs.count - scanned;
    ExprList captures = {0};
    Expr *body = import_body(node, body_types(node, 0, 0), node->inputs.count, &captures);
    for (int i = 0; i < scanned; i++) {
        Expr **x = &node->inputs.items[states + i];
        *x = move_axis(b, *x, list_entry(node, "scan_input_axes", i, scanned), 0);
        *x = reverse_if(b, *x, list_entry(node, "scan_input_directions", i, scanned));
    }
    take_results(node,
                 scan_call(b, declared_items(node, states), body, node->inputs, scanned, captures));
    int stacked = function_result_count(body) - states;
    for (int i = 0; states + i < node->output_count; i++) {
        Expr **y = &node->outputs[states + i];
        *y = reverse_if(b, *y, list_entry(node, "scan_output_directions", i, stacked));
        *y = move_axis(b, *y, 0, list_entry(node, "scan_output_axes", i, stacked));
    }
}

static ExprList vars_like(Builder *b, Expr *const *params, int count)
{
    ExprList vars = {ARENA_NEW(b->arena, Expr *, count), count, count};
    for (int i = 0; i < count; i++)
        vars.items[i] = ir_var(b, params[i]->name, &params[i]->type);
    return vars;
}

/* At opset 8 every input has a batch axis first: a Scan over that holds today's Scan. */
static void import_batched_scan(Node *node)
{
    Builder *b = node->b;
    node_check(node, INT_MAX, INT_MAX,
               ATTR_SPECS({"num_scan_inputs", ATTR_INT, true}, {"directions", ATTR_INTS}));
    if (node_optional_input(node, 0))
        raise_error(ERR_UNSUPPORTED, "Scan: sequence_lens is not supported; use opset 9 or later");
    int count = node->inputs.count - 1, scanned = scanned_count(node, count);
    ExprList captures = {0}, rows = {0}, results = {0};
    Expr *body = import_body(node, body_types(node, 1, 0), count, &captures);
    ExprList params = vars_like(b, body->args, function_param_count(body));
    for (int i = 0; i < count; i++) {
        int k = i - (count - scanned);
        int64_t direction = k < 0 ? 0 : list_entry(node, "directions", k, scanned);
        vec_push(b->arena, &rows, reverse_if(b, params.items[i], direction));
    }
    Expr *inner = scan_call(b, declared_items(node, count - scanned), body, rows, scanned,
                            (ExprList){params.items + count, captures.count});
    for (int i = 0; i < result_count(inner); i++)
        vec_push(b->arena, &results, ir_result(b, inner, i));
    Expr *per_row = ir_function(b, params.items, params.count, results.items, results.count);
    take_results(node, scan_call(b, NULL, per_row, (ExprList){node->inputs.items + 1, count}, count,
                                 captures));
}

/* A Loop that carries the output sequences and captures the inputs. */
static void import_sequence_map(Node *node)
{
    Builder *b = node->b;
    node_check(node, INT_MAX, INT_MAX, NULL);
    Expr *length = CALL(b, SequenceLength, node_input(node, 0));
    Type *types = body_types(node, 0, 0);
    ExprList captures = {0}, given = {0}, args = {0}, params = {0}, results = {0};
    for (int i = 0; i < node->inputs.count; i++) {
        vec_push(b->arena, &given, ir_var(b, NULL, &types[i]));
        if (types[i].dtype == DT_SEQUENCE)
            types[i] = types[i].fields[0];
    }
    push(b, &captures, node->inputs.items, node->inputs.count);
    Expr *body = import_body(node, types, node->inputs.count, &captures);
    push(b, &given, body->args + given.count, captures.count - given.count);

    Type counter = tensor_type(DT_I64, SCALAR_SHAPE),
         condition = tensor_type(DT_BOOL, SCALAR_SHAPE);
    push(b, &params, EXPRS(ir_var(b, NULL, &counter), ir_var(b, NULL, &condition)));
    Expr **items = arena_copy(b->arena, given.items, (size_t)given.count, sizeof(Expr *));
    for (int i = 0; i < node->inputs.count; i++)
        if (items[i]->type.dtype == DT_SEQUENCE)
            items[i] = CALL(b, SequenceAt, items[i], params.items[0]);
    Expr *mapped = ir_inline(b, body, items);

    push(b, &args, EXPRS(length, NULL, NULL));
    push(b, &results, &params.items[1], 1);
    for (int i = 0; i < result_count(mapped); i++) {
        Expr *item = ir_result(b, mapped, i);
        const Attrs *attrs = ATTRS(b, INT_ATTR("dtype", item->type.dtype));
        Expr *empty = ir_call(b, OP(SequenceEmpty), attrs, NULL, 0, 1);
        Type type = type_without_shape(b->arena, &empty->type);
        Expr *so_far = ir_var(b, NULL, &type);
        push(b, &args, &empty, 1);
        push(b, &params, &so_far, 1);
        vec_push(b->arena, &results, CALL(b, SequenceInsert, so_far, item));
    }
    push(b, &params, given.items, given.count);
    args.items[2] = ir_function(b, params.items, params.count, results.items, results.count);
    take_results(node, call_with_captures(b, OP(Loop), NULL, args, captures, results.count - 1));
}

DEFINE_IMPORT(NULL, If, EVERY_OPSET, import_if);
DEFINE_IMPORT(NULL, Loop, EVERY_OPSET, import_loop);
DEFINE_IMPORT(NULL, Scan, 9, import_batched_scan);
DEFINE_IMPORT(NULL, Scan, EVERY_OPSET, import_scan);
DEFINE_IMPORT(NULL, SequenceMap, EVERY_OPSET, import_sequence_map);
