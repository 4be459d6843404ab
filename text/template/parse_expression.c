/* Expressions, from the tightest binding to the loosest. */
#include "text/template/parser.h"

_Noreturn static void refuse_next(Parser *p, const char *quote, const char *wanted)
{
    p->line = p->next->line;
    require(p->next->kind != LEXEME_END, "expected %s%s%s, but the template ends", quote, wanted,
            quote);
    raise_error(ERR_INVALID, "expected %s%s%s, not '%.*s'", quote, wanted, quote,
                SHOWN(p->next->spelling));
}

void parser_expect(Parser *p, const char *word)
{
    if (!take(p, word))
        refuse_next(p, "'", word);
}

Datum parser_name(Parser *p)
{
    if (p->next->kind != LEXEME_NAME)
        refuse_next(p, "", "a name");
    return TEXT((Marked){.string = advance(p)->spelling});
}

bool parser_has_item(Parser *p, int index, const char *bracket)
{
    if (index && !take(p, ",")) {
        parser_expect(p, bracket);
        return false;
    }
    return !take(p, bracket);
}

static Syntax *constant(Parser *p, Datum value)
{
    Syntax *node = new_syntax(p, SYNTAX_CONSTANT, NULL);
    node->value = value;
    return node;
}

static Syntax *joined(Parser *p, SyntaxKind kind, const Syntax *left, SyntaxRule *right)
{
    Syntax *node = new_syntax(p, kind, left);
    node->b = right(p);
    return node;
}

/* Strings that follow each other are one. */
static const Syntax *literal(Parser *p)
{
    Quota quota = quota_unlimited(p->arena);
    Datum value = advance(p)->value;
    while (value.kind == KIND_TEXT && p->next->kind == LEXEME_VALUE &&
           p->next->value.kind == KIND_TEXT)
        marked_append(&quota, &value.text, advance(p)->value.text);
    if (value.kind == KIND_TEXT)
        value.text.store = NULL; /* or a rendering could grow into it */
    return constant(p, value);
}

static const Syntax *dict_entry(Parser *p)
{
    const Syntax *key = parser_expression(p);
    parser_expect(p, ":");
    return joined(p, SYNTAX_PAIR, key, parser_expression);
}

static const Syntax *collection(Parser *p, SyntaxKind kind, SyntaxRule *item, const char *bracket)
{
    Syntax *node = new_syntax(p, kind, NULL);
    while (parser_has_item(p, node->parts.count, bracket))
        add_part(p, node, item(p));
    return node;
}

static const Syntax *primary(Parser *p)
{
    if (p->next->kind == LEXEME_VALUE)
        return literal(p);
    if (take(p, "true") || take(p, "True"))
        return constant(p, BOOL(true));
    if (take(p, "false") || take(p, "False"))
        return constant(p, BOOL(false));
    if (take(p, "none") || take(p, "None"))
        return constant(p, NONE);
    if (take(p, "["))
        return collection(p, SYNTAX_LIST, parser_expression, "]");
    if (take(p, "{"))
        return collection(p, SYNTAX_DICT, dict_entry, "}");
    if (take(p, "(")) {
        const Syntax *inner = is_next(p, ")") ? new_syntax(p, SYNTAX_TUPLE, NULL)
                                              : parser_tuple(p, parser_expression);
        parser_expect(p, ")");
        return inner;
    }
    if (p->next->kind != LEXEME_NAME)
        refuse_next(p, "", "an expression");
    Syntax *name = constant(p, parser_name(p));
    name->kind = SYNTAX_NAME;
    return name;
}

static const Syntax *argument(Parser *p)
{
    Operator op = take(p, "**") ? OP_POWER : OP_MULTIPLY;
    if (op == OP_POWER || take(p, "*")) {
        Syntax *spread = new_syntax(p, SYNTAX_SPREAD, parser_expression(p));
        spread->op = op;
        return spread;
    }
    if (p->next->kind != LEXEME_NAME || !is_same(p->next[1].spelling, LITERAL("=")))
        return parser_expression(p);
    const Syntax *name = constant(p, parser_name(p));
    advance(p);
    return joined(p, SYNTAX_PAIR, name, parser_expression);
}

static const Syntax *with_arguments(Parser *p, Syntax *call)
{
    for (bool follows_named = false; parser_has_item(p, call->parts.count, ")");) {
        const Syntax *part = argument(p);
        bool is_named =
            part->kind == SYNTAX_PAIR || (part->kind == SYNTAX_SPREAD && part->op == OP_POWER);
        require(is_named || !follows_named, "an argument without a name follows one with a name");
        follows_named = is_named;
        add_part(p, call, part);
    }
    return call;
}

static const Syntax *slice_bound(Parser *p)
{
    return is_next(p, ":") || is_next(p, "]") ? constant(p, NONE) : parser_expression(p);
}

static const Syntax *subscript(Parser *p, const Syntax *object)
{
    Syntax *node = new_syntax(p, SYNTAX_ITEM, object);
    node->b = is_next(p, ":") ? constant(p, NONE) : parser_tuple(p, parser_expression);
    if (take(p, ":")) {
        node->kind = SYNTAX_SLICE;
        add_part(p, node, node->b);
        add_part(p, node, slice_bound(p));
        add_part(p, node, take(p, ":") ? slice_bound(p) : constant(p, NONE));
    }
    parser_expect(p, "]");
    return node;
}

static const Syntax *attribute(Parser *p, const Syntax *object)
{
    if (p->next->value.kind == KIND_INT)
        return joined(p, SYNTAX_ITEM, object, literal);
    Syntax *node = new_syntax(p, SYNTAX_ATTRIBUTE, object);
    node->value = parser_name(p);
    return node;
}

static const Syntax *with_postfixes(Parser *p, const Syntax *node)
{
    for (;;) {
        if (take(p, "."))
            node = attribute(p, node);
        else if (take(p, "["))
            node = subscript(p, node);
        else if (take(p, "("))
            node = with_arguments(p, new_syntax(p, SYNTAX_CALL, node));
        else
            return node;
    }
}

static const Syntax *signed_operand(Parser *p)
{
    bool is_negated = take(p, "-");
    if (!is_negated && !take(p, "+"))
        return with_postfixes(p, primary(p));
    nest(p);
    Syntax *node = new_syntax(p, SYNTAX_SIGN, signed_operand(p));
    node->op = is_negated ? OP_SUBTRACT : OP_ADD;
    p->nesting--;
    return node;
}

const Syntax *parser_filter(Parser *p, const Syntax *input)
{
    Syntax *node = new_syntax(p, SYNTAX_FILTER, input);
    node->value = parser_name(p);
    node->builtin = builtin_filter(node->value.text.string);
    return take(p, "(") ? with_arguments(p, node) : node;
}

/* As in `x is divisibleby 3`. */
static bool has_bare_argument(const Parser *p)
{
    if (p->next->kind == LEXEME_NAME)
        return !is_next(p, "else") && !is_next(p, "or") && !is_next(p, "and");
    return p->next->kind == LEXEME_VALUE || is_next(p, "[") || is_next(p, "{");
}

static const Syntax *test(Parser *p, const Syntax *input)
{
    bool is_negated = take(p, "not");
    Syntax *node = new_syntax(p, SYNTAX_TEST, input);
    node->value = parser_name(p);
    node->builtin = builtin_test(node->value.text.string);
    if (take(p, "("))
        with_arguments(p, node);
    else if (has_bare_argument(p))
        add_part(p, node, with_postfixes(p, primary(p)));
    return is_negated ? new_syntax(p, SYNTAX_NOT, node) : node;
}

static const Syntax *filtered_operand(Parser *p)
{
    for (const Syntax *node = signed_operand(p);;) {
        if (take(p, "|"))
            node = parser_filter(p, node);
        else if (take(p, "is"))
            node = test(p, node);
        else
            return node;
    }
}

static bool take_operator(Parser *p, Operator first, Operator last, Operator *op)
{
    for (*op = first; *op <= last; ++*op)
        if (take(p, operator_symbols[*op]))
            return true;
    return false;
}

static const Syntax *left_to_right(Parser *p, Operator first, Operator last, SyntaxRule *operand)
{
    const Syntax *left = operand(p);
    for (Operator op; take_operator(p, first, last, &op);) {
        Syntax *node = joined(p, SYNTAX_BINARY, left, operand);
        node->op = op;
        left = node;
    }
    return left;
}

static const Syntax *power(Parser *p)
{
    return left_to_right(p, OP_POWER, OP_POWER, filtered_operand);
}

static const Syntax *product(Parser *p)
{
    return left_to_right(p, OP_MULTIPLY, OP_MODULO, power);
}

static const Syntax *concatenation(Parser *p)
{
    return left_to_right(p, OP_JOIN, OP_JOIN, product);
}

static const Syntax *sum(Parser *p)
{
    return left_to_right(p, OP_ADD, OP_SUBTRACT, concatenation);
}

static const Syntax *comparison(Parser *p)
{
    const Syntax *first = sum(p);
    Syntax *chain = NULL;
    for (Operator op; take_operator(p, OP_EQUAL, OP_NOT_IN, &op);) {
        if (op == OP_NOT_IN)
            parser_expect(p, "in");
        chain = chain ? chain : new_syntax(p, SYNTAX_COMPARE, first);
        Syntax *link = joined(p, SYNTAX_BINARY, NULL, sum);
        link->op = op;
        add_part(p, chain, link);
    }
    return chain ? chain : first;
}

static const Syntax *negation(Parser *p)
{
    if (!take(p, "not"))
        return comparison(p);
    nest(p);
    const Syntax *node = new_syntax(p, SYNTAX_NOT, negation(p));
    p->nesting--;
    return node;
}

static const Syntax *conjunction(Parser *p)
{
    const Syntax *node = negation(p);
    while (take(p, "and"))
        node = joined(p, SYNTAX_AND, node, negation);
    return node;
}

const Syntax *parser_disjunction(Parser *p)
{
    const Syntax *node = conjunction(p);
    while (take(p, "or"))
        node = joined(p, SYNTAX_OR, node, conjunction);
    return node;
}

const Syntax *parser_expression(Parser *p)
{
    nest(p);
    const Syntax *node = parser_disjunction(p);
    while (take(p, "if")) {
        Syntax *choice = joined(p, SYNTAX_CHOICE, node, parser_disjunction);
        choice->c = take(p, "else") ? parser_expression(p) : constant(p, UNDEFINED);
        node = choice;
    }
    p->nesting--;
    return node;
}

const Syntax *parser_tuple(Parser *p, SyntaxRule *rule)
{
    const Syntax *first = rule(p);
    if (!is_next(p, ","))
        return first;
    Syntax *tuple = new_syntax(p, SYNTAX_TUPLE, NULL);
    add_part(p, tuple, first);
    while (take(p, ",") && !is_next(p, ")") && !is_next(p, "}}") && !is_next(p, "%}"))
        add_part(p, tuple, rule(p));
    return tuple;
}
