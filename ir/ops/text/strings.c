/* StringConcat, StringSplit, StringNormalizer and RegexFullMatch. Text is UTF-8, whatever the
 * locale. */
#include "ir/ops/text/strings.h"

#include <string.h>
#include <utf8proc.h>

#include "ir/ops/shared/vocabulary.h"
#include "ir/ops/text/regex.h"
#include "ir/value/strided.h"

enum { UTF8_MAX_BYTES = 4 };

size_t utf8_next(String text, size_t offset, int32_t *character)
{
    const uint8_t *bytes = (const uint8_t *)text.bytes + offset;
    if (*bytes < 0x80) {
        *character = *bytes;
        return 1;
    }
    utf8proc_ssize_t length = utf8proc_iterate(
        bytes, (utf8proc_ssize_t)MIN(text.length - offset, UTF8_MAX_BYTES), character);
    require(length > 0, "a string is not valid UTF-8 at byte %zu", offset);
    return (size_t)length;
}

/* Counts the work of the text's next stretch, and returns its end. */
static size_t next_stretch(String text, size_t at)
{
    size_t length = MIN(text.length - at, STOP_STRETCH);
    stop_check((int64_t)length);
    return at + length;
}

size_t utf8_length(String text)
{
    size_t count = 0;
    int32_t character;
    for (size_t at = 0; at < text.length;)
        for (size_t end = next_stretch(text, at); at < end; count++)
            at += utf8_next(text, at, &character);
    return count;
}

Pieces pieces_new(const Eval *call)
{
    return (Pieces){call, .counts = EVAL_SCRATCH(call, int64_t, tensor_count(call->args[0]))};
}

void pieces_add(Pieces *pieces, int64_t element, String piece)
{
    stop_check(1 + (int64_t)piece.length);
    vec_push(pieces->call->host->scratch, &pieces->all, piece);
    pieces->counts[element]++;
    pieces->most = MAX(pieces->most, pieces->counts[element]);
}

void pieces_write(const Pieces *pieces, String padding)
{
    const Tensor *x = pieces->call->args[0];
    Shape shape = x->shape;
    shape_append(&shape, pieces->most);
    String *y = eval_result(pieces->call, 0, &shape);
    int next = 0;
    for (int64_t i = 0, count = tensor_count(x); i < count; i++)
        for (int64_t j = 0; j < pieces->most; j++)
            *y++ = j < pieces->counts[i] ? pieces->all.items[next++] : padding;
}

void infer_pieces(const Infer *call)
{
    call->results[0].shape = call->args[0]->shape;
    if (infer_ranks_known(call))
        shape_append(&call->results[0].shape, UNKNOWN_DIM);
}

static void concat_infer(const Infer *call)
{
    call->results[0].shape = shape_broadcast(&call->args[0]->shape, &call->args[1]->shape);
}

static String joined(Arena *arena, String left, String right)
{
    stop_check(1 + (int64_t)(left.length + right.length));
    if (!left.length || !right.length)
        return left.length ? left : right;
    char *bytes = ARENA_NEW(arena, char, left.length + right.length);
    memcpy(bytes, left.bytes, left.length);
    memcpy(bytes + left.length, right.bytes, right.length);
    return (String){bytes, left.length + right.length};
}

static void concat_eval(const Eval *call)
{
    const String *left = call->args[0]->data, *right = call->args[1]->data;
    String *y = call->results[0].data;
    Strided it = strided_over(&call->results[0].shape);
    strided_add_broadcast(&it, &call->args[0]->shape);
    strided_add_broadcast(&it, &call->args[1]->shape);
    while (strided_next(&it))
        for (int64_t i = 0; i < it.length; i++)
            *y++ = joined(call->host->lasting, left[it.offset[0] + i * it.pitch[0]],
                          right[it.offset[1] + i * it.pitch[1]]);
}

DEFINE_OP(StringConcat, .args = ARGS({"X", STRING_TYPES}, {"Y", STRING_TYPES}),
          .infer = concat_infer, .eval = concat_eval);

static void split_infer(const Infer *call)
{
    infer_pieces(call);
    if (call->result_count > 1)
        call->results[1] = tensor_type(DT_I64, call->args[0]->shape);
}

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

/* Runs of white space separate, and those at either end give no piece. */
static void split_at_spaces(Pieces *pieces, int64_t element, String text, int64_t splits)
{
    size_t at = 0, end = text.length;
    while (end && is_space(text.bytes[end - 1]))
        end--;
    for (; at<end; splits -= splits> 0) {
        while (is_space(text.bytes[at]))
            at++;
        size_t begin = at;
        while (at < end && (!splits || !is_space(text.bytes[at])))
            at++;
        pieces_add(pieces, element, (String){text.bytes + begin, at - begin});
    }
}

static void split_at(Pieces *pieces, int64_t element, String text, int64_t splits, String delimiter)
{
    for (; splits && text.length; splits -= splits > 0) {
        const char *found = memmem(text.bytes, text.length, delimiter.bytes, delimiter.length);
        if (!found)
            break;
        size_t length = (size_t)(found - text.bytes);
        pieces_add(pieces, element, (String){text.bytes, length});
        text = (String){found + delimiter.length, text.length - length - delimiter.length};
    }
    pieces_add(pieces, element, text);
}

static void split_eval(const Eval *call)
{
    const Tensor *x = call->args[0];
    String delimiter = attr_text(call->attrs, "delimiter");
    int64_t splits = attr_int(call->attrs, "maxsplit", -1), count = tensor_count(x);
    Pieces pieces = pieces_new(call);
    for (int64_t i = 0; i < count; i++) {
        String text = ((const String *)x->data)[i];
        stop_check(1 + (int64_t)text.length);
        if (delimiter.length)
            split_at(&pieces, i, text, splits, delimiter);
        else
            split_at_spaces(&pieces, i, text, splits);
    }
    pieces_write(&pieces, (String){0});
    if (call->result_count > 1)
        memcpy(eval_result(call, 1, &x->shape), pieces.counts, (size_t)count * sizeof(int64_t));
}

DEFINE_OP(StringSplit, .args = ARGS({"X", STRING_TYPES}),
          .attrs = ATTR_SPECS({"delimiter", ATTR_STRING}, {"maxsplit", ATTR_INT}), .max_results = 2,
          .flags = OP_DYNAMIC, .infer = split_infer, .eval = split_eval);

typedef enum { CASE_KEEP, CASE_LOWER, CASE_UPPER } Casing;

static int32_t character_in_case(int32_t c, Casing casing)
{
    enum { SHARP_S = 0xDF }; /* has a capital that nobody expects */
    if (c >= 0x80)
        return c == SHARP_S ? c : casing == CASE_LOWER ? utf8proc_tolower(c) : utf8proc_toupper(c);
    uint32_t letter = (uint32_t)c - (casing == CASE_LOWER ? 'A' : 'a');
    return letter < 26 ? c ^ ('a' - 'A') : c;
}

static String in_case(Arena *arena, String text, Casing casing)
{
    if (casing == CASE_KEEP)
        return text;
    /* At worst, two bytes become three. */
    uint8_t *bytes = ARENA_NEW(arena, uint8_t, text.length + text.length / 2);
    size_t length = 0;
    for (size_t at = 0; at < text.length;)
        for (size_t end = next_stretch(text, at); at < end;) {
            int32_t c;
            at += utf8_next(text, at, &c);
            c = character_in_case(c, casing);
            if (c < 0x80)
                bytes[length++] = (uint8_t)c;
            else
                length += (size_t)utf8proc_encode_char(c, bytes + length);
        }
    return (String){(const char *)bytes, length};
}

typedef struct {
    Casing output, comparison;
    Vocabulary stop_words; /* in the case of the comparison */
} Normalizing;

static const void *normalizer_prepare(Arena *arena, const Op *op, const Attrs *attrs)
{
    (void)op;
    Normalizing *how = ARENA_NEW(arena, Normalizing, 1);
    how->output = (Casing)ATTR_CHOICE(attrs, "case_change_action", "NONE", "LOWER", "UPPER");
    Strings given = attr_strings(attrs, "stopwords");
    if (given.count && !attr_int(attrs, "is_case_sensitive", 0))
        how->comparison = CASE_LOWER;
    Tensor words = tensor_new(arena, DT_STRING, &SHAPE(given.count));
    for (int64_t i = 0; i < given.count; i++)
        ((String *)words.data)[i] = in_case(arena, given.items[i], how->comparison);
    how->stop_words = vocabulary_of(arena, &words);
    return how;
}

static void normalizer_infer(const Infer *call)
{
    Shape shape = call->args[0]->shape;
    if (shape.rank == UNKNOWN_RANK)
        return;
    require(shape.rank == 1 || shape_compatible(&shape, &SHAPE(1, UNKNOWN_DIM)),
            "the input must be [C] or [1, C], not %s", SHAPE_TEXT(&shape));
    shape.dims[shape.rank - 1] = UNKNOWN_DIM;
    call->results[0].shape = shape;
}

/* If every element is a stop word, one empty string remains. */
static void normalizer_eval(const Eval *call)
{
    const Normalizing *how = call->attrs->prepared;
    const Tensor *x = call->args[0];
    int64_t count = tensor_count(x), kept = 0;
    String *words = EVAL_SCRATCH(call, String, count + 1);
    for (int64_t i = 0; i < count; i++) {
        String word = ((const String *)x->data)[i];
        if (!how->stop_words.places.count ||
            vocabulary_find_string(&how->stop_words,
                                   in_case(call->host->scratch, word, how->comparison)) < 0)
            words[kept++] = in_case(call->host->lasting, word, how->output);
    }
    Shape shape = x->shape;
    kept = shape.dims[shape.rank - 1] = MAX(kept, count > 0);
    memcpy(eval_result(call, 0, &shape), words, (size_t)kept * sizeof *words);
}

DEFINE_OP(StringNormalizer, .args = ARGS({"X", STRING_TYPES}),
          .attrs = ATTR_SPECS({"case_change_action", ATTR_STRING}, {"is_case_sensitive", ATTR_INT},
                              {"locale", ATTR_STRING}, {"stopwords", ATTR_STRINGS}),
          .flags = OP_DYNAMIC, .prepare = normalizer_prepare, .infer = normalizer_infer,
          .eval = normalizer_eval);

static const void *match_prepare(Arena *arena, const Op *op, const Attrs *attrs)
{
    (void)op;
    return regex_compile(arena, attr_text(attrs, "pattern"), REGEX_WHOLE);
}

static void match_infer(const Infer *call)
{
    call->results[0] = tensor_type(DT_BOOL, call->args[0]->shape);
}

static void match_eval(const Eval *call)
{
    Matcher *matcher = matcher_new(call);
    const String *x = call->args[0]->data;
    for (int64_t i = 0, count = tensor_count(call->args[0]); i < count; i++) {
        utf8_length(x[i]);
        ((uint8_t *)call->results[0].data)[i] = regex_matches(matcher, call->attrs->prepared, x[i]);
    }
}

DEFINE_OP(RegexFullMatch, .args = ARGS({"X", STRING_TYPES}),
          .attrs = ATTR_SPECS({"pattern", ATTR_STRING}), .prepare = match_prepare,
          .infer = match_infer, .eval = match_eval);
