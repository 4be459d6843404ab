#include "ir/graph/dot.h"

#include <string.h>

#include "ir/graph/walk.h"

/* Graphviz refuses a quoted string of more than 16 KB. */
enum { LONGEST_TEXT = 400 };

typedef struct {
    Text *out;
    const Module *module;
    Expr *root;
    Arena arena;
    Text piece;
    int next_number;
} Drawing;

/* Within a label Graphviz reads backslashes and HTML entities, and stops at a quote. */
static void put_text(Drawing *d, const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        ptrdiff_t length = (const char *)c - text;
        bool is_inside_character = (*c & 0xc0) == 0x80 && length < LONGEST_TEXT + 4;
        if (length >= LONGEST_TEXT && !is_inside_character) {
            text_puts(d->out, "...");
            return;
        }
        if (*c == '"' || *c == '\\')
            text_printf(d->out, "\\%c", *c);
        else if (*c == '&')
            text_puts(d->out, "&amp;");
        else if (*c < ' ')
            text_printf(d->out, "\\\\x%02x", *c);
        else
            text_append(d->out, c, 1);
    }
}

static void put_type(Drawing *d, const Type *type)
{
    d->piece.length = 0;
    print_type(&d->piece, d->module, type);
    put_text(d, d->piece.failed ? "" : d->piece.bytes);
}

static void put_operators(Drawing *d, const Expr *call)
{
    if (call->op != OP(Fused)) {
        put_text(d, call->op->name);
        return;
    }
    Walk walk = ir_walk(&d->arena, call->args[0], 0);
    for (int i = 0, shown = 0; i < walk.order.count; i++)
        if (walk.order.items[i]->kind == EXPR_CALL)
            text_printf(d->out, "%s%s", shown++ ? " + " : "", walk.order.items[i]->op->name);
}

static void draw_node(Drawing *d, const Expr *e, int number)
{
    text_printf(d->out, "  n%d [label=\"", number);
    if (e->kind == EXPR_CALL)
        put_operators(d, e);
    else if (e->kind == EXPR_TUPLE_GET_ITEM)
        text_printf(d->out, "result %d", e->index);
    else
        text_puts(d->out, e->kind == EXPR_VAR ? "input" : expr_kind_name(e->kind));
    if (e->name) {
        text_puts(d->out, "\\n");
        put_text(d, e->name);
    }
    if (e->type.dtype != DT_TUPLE) {
        text_puts(d->out, "\\n");
        put_type(d, &e->type);
    }
    text_printf(d->out, "\"%s];\n",
                e->kind == EXPR_VAR ? ", shape=ellipse"
                : is_constant(e)    ? ", shape=plaintext"
                                    : "");
}

/* Returns the number of the node that gives its result. */
static int draw_function(Drawing *d, Expr *function)
{
    Walk walk = ir_walk(&d->arena, function, 0);
    int *numbers = ARENA_NEW(&d->arena, int, walk.order.count);
    for (int i = 0; i < walk.order.count - 1; i++) {
        const Expr *e = walk.order.items[i];
        if (e->kind == EXPR_FUNCTION)
            continue;
        numbers[i] = d->next_number++;
        draw_node(d, e, numbers[i]);
        for (int k = is_call(e, OP(Fused)); k < e->arg_count; k++) {
            Expr *arg = e->args[k];
            if (arg && arg->kind == EXPR_FUNCTION) {
                text_printf(d->out, "  subgraph cluster_%d {\n", d->next_number++);
                int result = draw_function(d, arg);
                text_printf(d->out, "  }\n  n%d -> n%d [style=dashed];\n", result, numbers[i]);
            } else if (arg) {
                text_printf(d->out, "  n%d -> n%d;\n", numbers[walk_place(&walk, arg)], numbers[i]);
            }
        }
    }
    return numbers[walk_place(&walk, function_body(function))];
}

static void draw(void *context)
{
    Drawing *d = context;
    text_puts(d->out,
              "digraph model {\n  node [shape=box, fontname=\"sans-serif\", fontsize=10];\n");
    draw_function(d, d->root);
    text_puts(d->out, "}\n");
}

void print_dot(Text *out, const Module *module, Expr *function)
{
    Drawing drawing = {out, module, function};
    Error err;
    if (!attempt(draw, &drawing, &err) || drawing.piece.failed)
        out->failed = true;
    text_free(&drawing.piece);
    arena_free(&drawing.arena);
}
