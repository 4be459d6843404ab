/* Prints docs/operators.md from the operator table and the import rules. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/onnx/import.h"

typedef struct {
    const char *domain, *name;
    const Op *op; /* NULL if import rewrites it */
} Row;

typedef struct {
    Arena arena;
    VEC(Row) rows;
} Table;

static const char introduction[] =
    "# Operators\n\n"
    "`make docs` writes this page from the operator table; do not edit it.\n\n"
    "Each operator has its own meaning in every opset from 6 to 27, and inputs are listed as in\n"
    "the newest. A model of a later opset loads with a warning. A model that uses any other\n"
    "operator is refused at load, with a list of all that are missing. Model-local functions are\n"
    "inlined.\n\n"
    "| Notation | Meaning |\n|---|---|\n"
    "| `x?`, `x...` | an optional input; any number of inputs |\n"
    "| rewritten | import turns the node into other operators, whose types apply |\n"
    "| gradient: yes | it has a gradient rule, which may give zero, as for `Floor` |\n"
    "| gradient: by parts | it runs as other operators, and has a gradient where they have |\n"
    "| gradient: no | a gradient that must pass through it is refused, naming the node; integer "
    "and "
    "bool results carry none |\n";

/* Widest first, since a set is named by the first of these that it holds. */
static const struct {
    const char *name;
    DTypeSet types;
} groups[] = {
    {"any", VALUE_TYPES},           {"tensor", TENSOR_TYPES},
    {"number", NUMBER_TYPES},       {"float", FLOAT_TYPES},
    {"integer", INTEGER_TYPES},     {"signed", SIGNED_TYPES},
    {"unsigned", UNSIGNED_TYPES},   {"index", INDEX_TYPES},
    {"minifloat", MINIFLOAT_TYPES}, {"mini-integer", MINIINT_TYPES},
};

static void print_types(DTypeSet types, size_t first_group)
{
    const char *separator = "";
    for (size_t i = first_group; i < COUNT_OF(groups); i++) {
        if ((types & groups[i].types) == groups[i].types) {
            printf("%s%s", separator, groups[i].name);
            types &= ~groups[i].types;
            separator = ", ";
        }
    }
    for (int dtype = 0; dtype < DT_COUNT; dtype++) {
        if (dtype_in(dtype, types)) {
            printf("%s%s", separator, dtype_name((DType)dtype));
            separator = ", ";
        }
    }
}

static DTypeSet types_of(const Op *op, const ArgSpec *arg)
{
    while (arg->types & LIKE_ARG(0))
        arg = &op->args[arg->types & ~LIKE_ARG(0)];
    return arg->types;
}

/* Neighbours of the same types share one mention of them. Inputs of no types are refused. */
static void print_inputs(const Op *op)
{
    for (const ArgSpec *arg = op->args; arg && arg->types; arg++) {
        printf("`%s%s`", arg->name,
               arg->flags & ARG_VARIADIC   ? "..."
               : arg->flags & ARG_OPTIONAL ? "?"
                                           : "");
        if (arg[1].types && types_of(op, arg) == types_of(op, arg + 1)) {
            printf(", ");
            continue;
        }
        printf(": ");
        print_types(types_of(op, arg), 0);
        printf("%s", arg[1].types ? "; " : "");
    }
}

static void print_row(const Row *row)
{
    const Op *op = row->op;
    printf("| %s | ", row->name);
    if (op)
        print_inputs(op);
    else
        printf("rewritten");
    printf(" | %s |\n", op && op->vjp ? "yes" : !op || !op->eval ? "by parts" : "no");
}

static void add_row(Table *table, const char *domain, const char *name, const Op *op)
{
    if (!domain || strcmp(domain, DOMAIN_INTERNAL) != 0)
        vec_push(&table->arena, &table->rows, (Row){domain ? domain : "ai.onnx", name, op});
}

static void add_rewritten(const char *domain, const char *name, void *table)
{
    add_row(table, domain, name, NULL);
}

static int compare_rows(const void *left, const void *right)
{
    const Row *a = left, *b = right;
    int by_domain = strcmp(a->domain, b->domain);
    return by_domain ? by_domain : strcmp(a->name, b->name);
}

static void print_page(void *context)
{
    Table *table = context;
    for (int i = 0; i < op_count(); i++) {
        const Op *op = op_at(i);
        add_row(table, op->domain, op->onnx_name ? op->onnx_name : op->name, op);
    }
    onnx_each_rewritten_op(add_rewritten, table);
    Row *rows = table->rows.items;
    qsort(rows, (size_t)table->rows.count, sizeof *rows, compare_rows);

    printf("%s", introduction);
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        printf("| %s | ", groups[i].name);
        print_types(groups[i].types, i + 1);
        printf(" |\n");
    }
    for (int i = 0; i < table->rows.count; i++) {
        if (i == 0 || strcmp(rows[i].domain, rows[i - 1].domain) != 0)
            printf("\n## %s\n\n| Operator | Inputs | Gradient |\n|---|---|---|\n", rows[i].domain);
        if (i == 0 || compare_rows(&rows[i], &rows[i - 1]) != 0)
            print_row(&rows[i]);
    }
}

int main(void)
{
    Table table = {0};
    Error err;
    bool printed = attempt(print_page, &table, &err);
    if (!printed)
        fprintf(stderr, "%s\n", err.message);
    arena_free(&table.arena);
    return printed ? EXIT_SUCCESS : EXIT_FAILURE;
}
