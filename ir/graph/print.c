#include "ir/graph/print.h"

#include <inttypes.h>
#include <string.h>

#include "ir/graph/walk.h"

enum { LONGEST_PRINTED_LIST = 12 };

/* Plain names stand as they are; any other is quoted, so that it cannot pass for syntax. */
static void print_name(Text *out, const char *name)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:-";
    size_t length = strlen(name);
    if (length && strspn(name, plain) == length)
        text_puts(out, name);
    else
        text_quoted(out, name, length);
}

void print_type(Text *out, const Module *module, const Type *type)
{
    if (type->dtype == DT_MAP) {
        text_printf(out, "MAP(%s, %s)", dtype_name(type->fields[0].dtype),
                    dtype_name(type->fields[1].dtype));
        return;
    }
    if (type->dtype == DT_TUPLE || dtype_in(type->dtype, CONTAINER_TYPES)) {
        text_printf(out, "%s(", type->dtype == DT_TUPLE ? "" : dtype_name(type->dtype));
        for (int i = 0; i < type->field_count; i++) {
            text_puts(out, i ? ", " : "");
            print_type(out, module, &type->fields[i]);
        }
        text_puts(out, ")");
        return;
    }
    text_printf(out, "%s[%s", dtype_name(type->dtype), type->shape.rank < 0 ? "..." : "");
    for (int i = 0; i < type->shape.rank; i++) {
        int64_t dim = type->shape.dims[i];
        const char *name = module_dim_name(module, dim);
        text_puts(out, i ? ", " : "");
        if (dim >= 0)
            text_printf(out, "%" PRId64, dim);
        else if (name)
            print_name(out, name);
        else
            text_puts(out, "?");
    }
    text_puts(out, "]");
}

static void print_elements(Text *out, const Tensor *tensor)
{
    int64_t count = tensor_count(tensor);
    text_puts(out, tensor->shape.rank ? "[" : "");
    for (int64_t i = 0; i < MIN(count, LONGEST_PRINTED_LIST); i++) {
        text_puts(out, i ? ", " : "");
        if (tensor->dtype == DT_STRING) {
            const String *string = (const String *)tensor->data + i;
            text_quoted(out, string->bytes, string->length);
        } else if (dtype_in(tensor->dtype, SIGNED_TYPES)) {
            text_printf(out, "%" PRId64, tensor_int(tensor, i));
        } else {
            text_printf(out, "%g", tensor_double(tensor, i));
        }
    }
    if (count > LONGEST_PRINTED_LIST)
        text_printf(out, ", ... %" PRId64 " in all", count);
    text_puts(out, tensor->shape.rank ? "]" : "");
}

static void print_attr_value(Text *out, const Attr *attr)
{
    switch (attr->kind) {
    case ATTR_INT:
        text_printf(out, "%" PRId64, attr->integer);
        break;
    case ATTR_FLOAT:
        text_printf(out, "%g", attr->real);
        break;
    case ATTR_STRING:
        text_quoted(out, attr->string, strlen(attr->string));
        break;
    case ATTR_TENSOR:
        print_elements(out, attr->tensor);
        break;
    case ATTR_INTS:
    case ATTR_FLOATS:
    case ATTR_STRINGS: {
        Tensor list = attr_as_tensor(attr);
        print_elements(out, &list);
        break;
    }
    case ATTR_TYPE:
        print_type(out, NULL, attr->type);
        break;
    }
}

typedef struct {
    Text *out;
    const Module *module;
    Expr *root;
    Arena arena;
    Map numbers; /* each printed expression's, plus one */
    int next_number;
} Printer;

static void define(Printer *p, const Expr *e, int indent)
{
    text_printf(p->out, "%*s%%%d = ", indent, "", p->next_number);
    map_put_int(&p->arena, &p->numbers, e, ++p->next_number);
}

static void print_args(Printer *p, Expr *const *args, int count)
{
    for (int i = 0; i < count; i++) {
        text_puts(p->out, i ? ", " : "");
        if (args[i])
            text_printf(p->out, "%%%d", map_get_int(&p->numbers, args[i]) - 1);
        else
            text_puts(p->out, "_");
    }
}

static void print_definition(Printer *p, const Expr *e)
{
    Text *out = p->out;
    if (e->kind == EXPR_VAR) {
        text_puts(out, "param");
    } else if (e->kind == EXPR_CONSTANT) {
        text_puts(out, "const");
        if (e->type.value && tensor_count(e->type.value) <= LONGEST_PRINTED_LIST) {
            text_puts(out, " ");
            print_elements(out, e->type.value);
        }
    } else if (e->kind == EXPR_TUPLE_GET_ITEM) {
        print_args(p, e->args, 1);
        text_printf(out, ".%d", e->index);
    } else {
        text_printf(out, "%s(", e->kind == EXPR_CALL ? e->op->name : "");
        print_args(p, e->args, e->arg_count);
        for (int i = 0; e->attrs && i < e->attrs->count; i++) {
            text_printf(out, "%s%s=", i || e->arg_count ? ", " : "", e->attrs->items[i].name);
            print_attr_value(out, &e->attrs->items[i]);
        }
        text_puts(out, ")");
    }
}

static void end_line(Printer *p, const Expr *e)
{
    text_puts(p->out, " : ");
    print_type(p->out, p->module, &e->type);
    if (e->name) {
        text_puts(p->out, "  # ");
        print_name(p->out, e->name);
    }
    text_puts(p->out, "\n");
}

static void print_nested(Printer *p, Expr *function, int indent)
{
    Walk walk = ir_walk(&p->arena, function, 0);
    text_puts(p->out, "fn {\n");
    for (int i = 0; i < walk.order.count - 1; i++) {
        Expr *e = walk.order.items[i];
        if (e->kind == EXPR_FUNCTION)
            continue; /* it reads better right before its Call */
        for (int k = 0; k < e->arg_count; k++)
            if (e->args[k] && e->args[k]->kind == EXPR_FUNCTION) {
                define(p, e->args[k], indent + 2);
                print_nested(p, e->args[k], indent + 2);
            }
        define(p, e, indent + 2);
        print_definition(p, e);
        end_line(p, e);
    }
    text_printf(p->out, "%*sreturn ", indent + 2, "");
    print_args(p, EXPRS(function_body(function)));
    text_printf(p->out, "\n%*s}\n", indent, "");
}

static void print_root(void *context)
{
    Printer *p = context;
    print_nested(p, p->root, 0);
}

void print_function(Text *out, const Module *module, Expr *function)
{
    Printer printer = {out, module, function};
    Error err;
    if (!attempt(print_root, &printer, &err))
        out->failed = true;
    arena_free(&printer.arena);
}
