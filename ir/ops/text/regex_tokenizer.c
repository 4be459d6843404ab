/* com.microsoft's Tokenizer, which begins scikit-learn's text pipelines. */
#include "ir/ops/text/regex.h"
#include "ir/ops/text/strings.h"

typedef struct {
    const Regex *token;
    const Regex **separators;
    int64_t separator_count; /* with no token and no separator, each character is a token */
    size_t least_characters;
} Tokenizing;

typedef VEC(String) StringList;

static const void *tokenizer_prepare(Arena *arena, const Op *op, const Attrs *attrs)
{
    (void)op;
    Tokenizing *how = ARENA_NEW(arena, Tokenizing, 1);
    Strings separators = attr_strings(attrs, "separators");
    String token = attr_text(attrs, "tokenexp");
    int64_t least = attr_int(attrs, "mincharnum", 1);
    require(separators.count || token.length, "needs attribute 'separators' or 'tokenexp'");
    require(least > 0, "attribute 'mincharnum' must be positive");
    how->least_characters = (size_t)least;
    if (separators.count ? separators.count == 1 && !separators.items[0].length
                         : string_equal(token, (String){".", 1})) {
        require(least == 1, "attribute 'mincharnum' must be 1 when tokens are characters");
    } else if (separators.count) {
        how->separator_count = separators.count;
        how->separators = ARENA_NEW(arena, const Regex *, separators.count);
        for (int64_t i = 0; i < separators.count; i++)
            how->separators[i] = regex_compile(arena, separators.items[i], REGEX_SEARCH);
    } else {
        how->token = regex_compile(arena, token, REGEX_SEARCH);
    }
    return how;
}

typedef struct {
    const Tokenizing *how;
    Matcher *matcher;
    Arena *arena;
    StringList tokens, spare;
} Tokenizer;

static bool keep_if_long(Tokenizer *t, String token)
{
    size_t least = t->how->least_characters;
    if (token.length < least || (least > 1 && utf8_length(token) < least))
        return false;
    vec_push(t->arena, &t->tokens, token);
    return true;
}

static void take_characters(Tokenizer *t, String text)
{
    for (size_t at = 0, end; at < text.length; at = end) {
        end = utf8_after(text, at);
        keep_if_long(t, (String){text.bytes + at, end - at});
    }
}

static void take_matches(Tokenizer *t, String text)
{
    String match;
    regex_start_search(t->matcher, t->how->token, text);
    for (size_t at = 0; at < text.length && regex_search(t->matcher, at, &match);) {
        at = (size_t)(match.bytes - text.bytes);
        at = keep_if_long(t, match) ? at + match.length : utf8_after(text, at);
    }
}

static void take_between(Tokenizer *t, String text, const Regex *separator)
{
    String match;
    size_t at = 0;
    regex_start_search(t->matcher, separator, text);
    while (at < text.length && regex_search(t->matcher, at, &match)) {
        size_t begin = (size_t)(match.bytes - text.bytes);
        keep_if_long(t, (String){text.bytes + at, begin - at});
        at = match.length ? begin + match.length : utf8_after(text, begin);
    }
    if (at < text.length)
        keep_if_long(t, (String){text.bytes + at, text.length - at});
}

/* Each separator in turn divides what the one before it left. */
static void take_separated(Tokenizer *t, String text)
{
    keep_if_long(t, text);
    for (int64_t i = 0; i < t->how->separator_count; i++) {
        StringList parts = t->tokens;
        t->tokens = t->spare;
        t->tokens.count = 0;
        for (int j = 0; j < parts.count; j++)
            take_between(t, parts.items[j], t->how->separators[i]);
        t->spare = parts;
    }
}

static void tokenizer_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    require(x->rank != 0 && x->rank <= 2, "the input must be [C] or [N, C], not %s", SHAPE_TEXT(x));
    infer_pieces(call);
}

static void tokenizer_eval(const Eval *call)
{
    Tokenizer t = {call->attrs->prepared, matcher_new(call), call->host->scratch};
    bool marks = attr_int(call->attrs, "mark", 0), any = false;
    Pieces pieces = pieces_new(call);
    for (int64_t i = 0, count = tensor_count(call->args[0]); i < count; i++) {
        String text = ((const String *)call->args[0]->data)[i];
        utf8_length(text);
        t.tokens.count = 0;
        if (t.how->token)
            take_matches(&t, text);
        else if (t.how->separator_count)
            take_separated(&t, text);
        else
            take_characters(&t, text);
        any |= t.tokens.count > 0;
        if (marks)
            pieces_add(&pieces, i, (String){"\x02", 1});
        for (int j = 0; j < t.tokens.count; j++)
            pieces_add(&pieces, i, t.tokens.items[j]);
        if (marks)
            pieces_add(&pieces, i, (String){"\x03", 1});
    }
    if (!any)
        pieces.most = 0;
    pieces_write(&pieces, attr_text(call->attrs, "pad_value"));
}

DEFINE_OP(Tokenizer, .domain = DOMAIN_MICROSOFT, .args = ARGS({"X", STRING_TYPES}),
          .attrs = ATTR_SPECS({"mark", ATTR_INT, true}, {"mincharnum", ATTR_INT, true},
                              {"pad_value", ATTR_STRING, true}, {"separators", ATTR_STRINGS},
                              {"tokenexp", ATTR_STRING}),
          .flags = OP_DYNAMIC, .prepare = tokenizer_prepare, .infer = tokenizer_infer,
          .eval = tokenizer_eval);
