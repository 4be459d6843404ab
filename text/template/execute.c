/* Runs statements. */
#include <assert.h>

#include "text/template/print.h"
#include "text/template/renderer.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } Flow;

/* The condition of `for ... if` may read what the body sets, so it sees an item only once the
 * loop, or `loop.last` and its like, must know of it. */
typedef struct LoopState {
    const Syntax *node;
    Scope *condition_scope;
    Items source, admitted;
    int64_t examined; /* of the source */
    int64_t index;    /* among the admitted */
} LoopState;

static Flow execute(Renderer *r, const Syntax *node);

Scope *renderer_new_scope(Renderer *r, Scope *outer)
{
    return arena_copy(r->q->arena, &(Scope){outer}, 1, sizeof(Scope));
}

static Flow execute_in(Renderer *r, const Syntax *block, Scope *scope)
{
    Scope *outer = r->scope;
    r->scope = scope;
    Flow flow = execute(r, block);
    r->scope = outer;
    return flow;
}

Marked renderer_capture(Renderer *r, const Syntax *block, Scope *scope)
{
    Marked outer = r->out;
    r->out = MARKED("");
    execute_in(r, block, scope);
    Marked captured = r->out;
    r->out = outer;
    return captured;
}

static void assign(Renderer *r, Scope *scope, const Syntax *target, Datum value)
{
    descend(r->q);
    if (target->kind == SYNTAX_NAME) {
        pairs_put(r->q, &scope->names, target->value, value);
    } else if (target->kind == SYNTAX_ATTRIBUTE) {
        Datum object = renderer_evaluate(r, target->a);
        require(object.kind == KIND_NAMESPACE,
                "'%.*s' is not a namespace, so its fields cannot be set",
                SHOWN(target->a->value.text));
        pairs_put(r->q, object.pairs, target->value, value);
    } else {
        Items items = datum_iterate(r->q, value);
        require(items.count == target->parts.count, "%lld values cannot be unpacked into %d names",
                (long long)items.count, target->parts.count);
        for (int i = 0; i < target->parts.count; i++)
            assign(r, scope, target->parts.items[i], items_at(items, i));
    }
    ascend(r->q);
}

static bool loop_reaches(Renderer *r, LoopState *loop, int64_t index)
{
    Scope *outer = r->scope;
    r->scope = loop->condition_scope;
    while (index >= loop->admitted.count && loop->examined < loop->source.count) {
        Datum item = items_at(loop->source, loop->examined++);
        assign(r, r->scope, loop->node->a, item);
        if (datum_is_true(renderer_evaluate(r, loop->node->c)))
            items_push(r->q, &loop->admitted, item);
    }
    r->scope = outer;
    return index < loop->admitted.count;
}

static int64_t loop_length(Renderer *r, LoopState *loop)
{
    loop_reaches(r, loop, INT64_MAX);
    return loop->admitted.count;
}

Datum renderer_loop_attribute(Renderer *r, LoopState *loop, Datum name)
{
    String word = datum_as_text("a loop", name).string;
    int64_t index = loop->index;
    if (is_same(word, LITERAL("index0")))
        return INT(index);
    if (is_same(word, LITERAL("index")))
        return INT(index + 1);
    if (is_same(word, LITERAL("first")))
        return BOOL(index == 0);
    if (is_same(word, LITERAL("last")))
        return BOOL(!loop_reaches(r, loop, index + 1));
    if (is_same(word, LITERAL("length")))
        return INT(loop_length(r, loop));
    if (is_same(word, LITERAL("revindex")))
        return INT(loop_length(r, loop) - index);
    if (is_same(word, LITERAL("revindex0")))
        return INT(loop_length(r, loop) - index - 1);
    if (is_same(word, LITERAL("depth")) || is_same(word, LITERAL("depth0")))
        return INT(is_same(word, LITERAL("depth")));
    if (is_same(word, LITERAL("previtem")) && index > 0)
        return items_at(loop->admitted, index - 1);
    if (is_same(word, LITERAL("nextitem")) && loop_reaches(r, loop, index + 1))
        return items_at(loop->admitted, index + 1);
    return (Datum){KIND_UNDEFINED, .text = name.text};
}

static Flow execute_for(Renderer *r, const Syntax *node)
{
    LoopState *loop = ARENA_NEW(r->q->arena, LoopState, 1);
    Items items = datum_iterate(r->q, renderer_evaluate(r, node->b));
    *loop = node->c ? (LoopState){node, renderer_new_scope(r, r->scope), .source = items}
                    : (LoopState){node, .admitted = items};
    Scope *scope = renderer_new_scope(r, r->scope);
    /* In jinja2, only a trip that reaches the end of the body keeps the `else` from running. */
    bool has_finished_a_trip = false;
    Flow flow = FLOW_ON;
    for (int64_t index = 0; flow != FLOW_BREAK && loop_reaches(r, loop, index); index++) {
        loop->index = index;
        scope->names = (Pairs){scope->names.items, 0, scope->names.capacity};
        pairs_put(r->q, &scope->names, TEXT(MARKED("loop")), (Datum){KIND_LOOP, .loop = loop});
        assign(r, scope, node->a, items_at(loop->admitted, index));
        flow = execute_in(r, node->parts.items[0], scope);
        has_finished_a_trip |= flow == FLOW_ON;
    }
    if (has_finished_a_trip || node->parts.count < 2)
        return FLOW_ON;
    return execute_in(r, node->parts.items[1], renderer_new_scope(r, r->scope));
}

static Flow execute_if(Renderer *r, const Syntax *node)
{
    for (int i = 0; i < node->parts.count; i++)
        if (datum_is_true(renderer_evaluate(r, node->parts.items[i]->a)))
            return execute(r, node->parts.items[i]->b);
    return node->c ? execute(r, node->c) : FLOW_ON;
}

static void define_macro(Renderer *r, const Syntax *node)
{
    const Macro *macro = arena_copy(r->q->arena, &(Macro){node, r->scope}, 1, sizeof *macro);
    pairs_put(r->q, &r->scope->names, node->value, (Datum){KIND_MACRO, .macro = macro});
}

static Flow execute(Renderer *r, const Syntax *node)
{
    int outer_line = r->line;
    r->line = node->line;
    descend(r->q);
    Flow flow = FLOW_ON;
    switch (node->kind) {
    case SYNTAX_BLOCK:
        for (int i = 0; i < node->parts.count && flow == FLOW_ON; i++)
            flow = execute(r, node->parts.items[i]);
        break;
    case SYNTAX_PRINT:
        marked_append(r->q, &r->out, print_str(r->q, renderer_evaluate(r, node->a)));
        break;
    case SYNTAX_IF:
        flow = execute_if(r, node);
        break;
    case SYNTAX_FOR:
        flow = execute_for(r, node);
        break;
    case SYNTAX_SET:
        assign(r, r->scope, node->a, renderer_evaluate(r, node->b));
        break;
    case SYNTAX_MACRO:
        define_macro(r, node);
        break;
    default:
        assert(node->kind == SYNTAX_BREAK || node->kind == SYNTAX_CONTINUE);
        flow = node->kind == SYNTAX_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
    ascend(r->q);
    r->line = outer_line;
    return flow;
}
