/* Statements, and a whole template. A statement's rule starts after its keyword, and leaves the
 * last "%}" to its caller. */
#include "text/template/parser.h"

static const Syntax *statement(Parser *p);

/* Reads up to a tag that continues or ends the statement around it, and takes that tag's "{%". */
static const Syntax *block(Parser *p)
{
    Syntax *node = new_syntax(p, SYNTAX_BLOCK, NULL);
    nest(p);
    while (p->next->kind != LEXEME_END) {
        if (take(p, "{{")) {
            add_part(p, node, new_syntax(p, SYNTAX_PRINT, parser_tuple(p, parser_expression)));
            parser_expect(p, "}}");
        } else if (take(p, "{%")) {
            if (is_next(p, "elif") || is_next(p, "else") ||
                starts_with(p->next->spelling, LITERAL("end")))
                break;
            add_part(p, node, statement(p));
            parser_expect(p, "%}");
        } else {
            Datum value = advance(p)->value;
            Syntax *text = new_syntax(p, SYNTAX_CONSTANT, NULL);
            text->value = value;
            add_part(p, node, new_syntax(p, SYNTAX_PRINT, text));
        }
    }
    p->nesting--;
    return node;
}

static const Syntax *body(Parser *p)
{
    take(p, ":");
    parser_expect(p, "%}");
    return block(p);
}

static const Syntax *body_of(Parser *p, bool is_loop)
{
    bool was_in_loop = p->is_in_loop;
    p->is_in_loop = is_loop;
    const Syntax *node = body(p);
    p->is_in_loop = was_in_loop;
    return node;
}

static const Syntax *if_statement(Parser *p)
{
    Syntax *node = new_syntax(p, SYNTAX_IF, NULL);
    do {
        Syntax *branch = new_syntax(p, SYNTAX_PAIR, parser_tuple(p, parser_disjunction));
        branch->b = body(p);
        add_part(p, node, branch);
    } while (take(p, "elif"));
    if (take(p, "else"))
        node->c = body(p);
    parser_expect(p, "endif");
    return node;
}

static const Syntax *target(Parser *p)
{
    if (take(p, "(")) {
        nest(p);
        const Syntax *inner = parser_tuple(p, target);
        p->nesting--;
        parser_expect(p, ")");
        return inner;
    }
    Syntax *node = new_syntax(p, SYNTAX_NAME, NULL);
    node->value = parser_name(p);
    if (take(p, ".")) {
        node = new_syntax(p, SYNTAX_ATTRIBUTE, node);
        node->value = parser_name(p);
    }
    return node;
}

static const Syntax *for_statement(Parser *p)
{
    Syntax *node = new_syntax(p, SYNTAX_FOR, parser_tuple(p, target));
    parser_expect(p, "in");
    node->b = parser_tuple(p, parser_disjunction);
    if (take(p, "if"))
        node->c = parser_expression(p);
    if (take(p, "recursive"))
        UNSUPPORTED("a recursive loop");
    add_part(p, node, body_of(p, true));
    if (take(p, "else"))
        add_part(p, node, body(p));
    parser_expect(p, "endfor");
    return node;
}

/* The output of a body, through the filters that come before it. */
static const Syntax *captured(Parser *p, bool starts_with_filter, const char *end)
{
    Syntax *capture = new_syntax(p, SYNTAX_CAPTURE, NULL);
    const Syntax *node = starts_with_filter ? parser_filter(p, capture) : capture;
    while (take(p, "|"))
        node = parser_filter(p, node);
    capture->a = body_of(p, false);
    parser_expect(p, end);
    return node;
}

static const Syntax *set_statement(Parser *p)
{
    Syntax *node = new_syntax(p, SYNTAX_SET, parser_tuple(p, target));
    node->b = take(p, "=") ? parser_tuple(p, parser_expression) : captured(p, false, "endset");
    return node;
}

static const Syntax *macro_statement(Parser *p)
{
    Syntax *node = new_syntax(p, SYNTAX_MACRO, NULL);
    node->value = parser_name(p);
    parser_expect(p, "(");
    while (parser_has_item(p, node->parts.count, ")")) {
        Syntax *parameter = new_syntax(p, SYNTAX_NAME, NULL);
        parameter->value = parser_name(p);
        if (take(p, "="))
            parameter->b = parser_expression(p);
        add_part(p, node, parameter);
    }
    node->a = body_of(p, false);
    parser_expect(p, "endmacro");
    return node;
}

static const Syntax *statement(Parser *p)
{
    if (take(p, "if"))
        return if_statement(p);
    if (take(p, "for"))
        return for_statement(p);
    if (take(p, "set"))
        return set_statement(p);
    if (take(p, "macro"))
        return macro_statement(p);
    if (take(p, "filter"))
        return new_syntax(p, SYNTAX_PRINT, captured(p, true, "endfilter"));
    if (take(p, "generation"))
        return new_syntax(p, SYNTAX_PRINT, captured(p, false, "endgeneration"));
    bool is_break = is_next(p, "break"), is_jump = is_break || is_next(p, "continue");
    Marked keyword = parser_name(p).text;
    if (!is_jump)
        UNSUPPORTED("the statement '%.*s'", SHOWN(keyword));
    require(p->is_in_loop, "'%.*s' is not directly within a loop", SHOWN(keyword));
    return new_syntax(p, is_break ? SYNTAX_BREAK : SYNTAX_CONTINUE, NULL);
}

typedef struct {
    Parser parser;
    Arena scratch;
    String source;
    const Syntax *body;
} Parsing;

static void parse(void *context)
{
    Parsing *parsing = context;
    Parser *p = &parsing->parser;
    p->next = template_lex(p->arena, &parsing->scratch, parsing->source, &p->line);
    parsing->body = block(p);
    const Lexeme *last = advance(p);
    require(last->kind == LEXEME_END, "unexpected '%.*s'", SHOWN(last->spelling));
}

void template_blame(Error *fault, int line)
{
    if (line && (fault->kind == ERR_INVALID || fault->kind == ERR_UNSUPPORTED ||
                 fault->kind == ERR_TOO_LARGE))
        fail_within(fault, "the chat template, line %d", line);
    raise_again(fault);
}

const Template *template_parse(Arena *arena, String source)
{
    Parsing parsing = {{arena, .line = 1}, {arena->budget}, source};
    Error err;
    bool is_parsed = attempt(parse, &parsing, &err);
    arena_free(&parsing.scratch);
    if (!is_parsed)
        template_blame(&err, parsing.parser.line);
    Template template = {parsing.body, source.length};
    return arena_copy(arena, &template, 1, sizeof template);
}
