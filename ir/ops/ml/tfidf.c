/* TfIdfVectorizer: counts the n-grams of each row, found in a trie over the pool's tokens. */
#include <inttypes.h>
#include <string.h>

#include "ir/ops/ml/ml.h"
#include "ir/ops/shared/vocabulary.h"

enum { MODE_TF, MODE_IDF, MODE_TFIDF };

/* A node of the trie. Its first two fields are its key. */
typedef struct Gram {
    const struct Gram *prefix;
    int64_t token;
    int64_t column; /* -1 if it is only a prefix */
} Gram;

#define GRAM_KEY_BYTES offsetof(Gram, column)

typedef struct {
    Vocabulary tokens;
    Gram *unigrams; /* by token */
    Dict longer;
    int64_t width, shortest, longest, max_skip;
    int mode;
    float *weights; /* by column, or NULL */
} Grams;

static Gram *extended(const Grams *grams, const Gram *prefix, int64_t token)
{
    if (token < 0)
        return NULL;
    if (!prefix)
        return &grams->unigrams[token];
    return dict_get_bytes(&grams->longer, &(Gram){prefix, token}, GRAM_KEY_BYTES);
}

static void add_gram(Arena *arena, Grams *grams, const Tensor *pool, int64_t first, int64_t length,
                     int64_t column)
{
    Gram *gram = NULL;
    for (int64_t i = first; i < first + length; i++) {
        Gram longer = {gram, vocabulary_find(&grams->tokens, pool, i), -1};
        gram = extended(grams, longer.prefix, longer.token);
        if (!gram) {
            gram = arena_copy(arena, &longer, 1, sizeof longer);
            dict_put_bytes(arena, &grams->longer, gram, GRAM_KEY_BYTES, gram);
        }
    }
    require(column >= 0 && column < MAX_ELEMENTS, "attribute 'ngram_indexes' holds %" PRId64,
            column);
    if (gram)
        gram->column = column;
    grams->width = MAX(grams->width, column + 1);
}

static const void *tfidf_prepare(Arena *arena, const Op *op, const Attrs *attrs)
{
    (void)op;
    Grams *grams = ARENA_NEW(arena, Grams, 1);
    grams->mode = ATTR_CHOICE(attrs, "mode", "TF", "IDF", "TFIDF");
    grams->shortest = attr_int(attrs, "min_gram_length", 1);
    grams->longest = attr_int(attrs, "max_gram_length", 1);
    grams->max_skip = attr_int(attrs, "max_skip_count", 0);
    require(grams->shortest > 0 && grams->longest >= grams->shortest,
            "needs 0 < min_gram_length <= max_gram_length");
    require(grams->max_skip >= 0, "attribute 'max_skip_count' is negative");

    Tensor pool = ATTR_ONE_VECTOR(attrs, "pool_int64s", "pool_strings");
    int64_t size = tensor_count(&pool), taken = 0;
    grams->tokens = vocabulary_of(arena, &pool);
    grams->unigrams = ARENA_NEW(arena, Gram, size);
    for (int64_t i = 0; i < size; i++)
        grams->unigrams[i].column = -1;
    Ints starts = attr_ints(attrs, "ngram_counts"), columns = attr_ints(attrs, "ngram_indexes");
    for (int64_t length = 1; length <= starts.count; length++) {
        int64_t at = starts.items[length - 1];
        int64_t end = length < starts.count ? starts.items[length] : size;
        require(at >= 0 && at <= end && end <= size && (end - at) % length == 0,
                "attribute 'ngram_counts' does not divide the pool into %" PRId64 "-grams", length);
        for (; at < end; at += length) {
            require(taken < columns.count, "attribute 'ngram_indexes' has too few values");
            add_gram(arena, grams, &pool, at, length, columns.items[taken++]);
        }
    }
    require(taken == columns.count, "attribute 'ngram_indexes' has too many values");
    Floats weights = attr_floats(attrs, "weights");
    require(!weights.count || weights.count == taken,
            "attribute 'weights' needs a value an n-gram");
    if (weights.count)
        grams->weights = ARENA_NEW(arena, float, grams->width);
    for (int64_t i = 0; i < weights.count; i++)
        grams->weights[columns.items[i]] = weights.items[i];
    return grams;
}

static void tfidf_infer(const Infer *call)
{
    const Grams *grams = call->attrs->prepared;
    const Type *x = call->args[0];
    require(vocabulary_takes(&grams->tokens, x->dtype), "the input is %s, but the pool is %s",
            dtype_name(x->dtype), dtype_name(grams->tokens.dtype));
    require(x->shape.rank <= 2, "the input must be [C] or [N, C], not %s", SHAPE_TEXT(&x->shape));
    call->results[0].dtype = DT_F32;
    if (infer_ranks_known(call))
        call->results[0].shape =
            x->shape.rank == 2 ? SHAPE(x->shape.dims[0], grams->width) : SHAPE(grams->width);
}

typedef struct {
    const Grams *grams;
    float *counts;
    int64_t *seen, seen_count; /* the columns whose count is not zero */
} Tally;

static void count_grams(Tally *tally, const int64_t *tokens, int64_t length, int64_t stride)
{
    const Grams *grams = tally->grams;
    int64_t shortest = MAX(grams->shortest, stride > 1 ? 2 : 1);
    int64_t work = MIN(grams->longest, length);
    for (int64_t start = 0; start < length; start++) {
        stop_check(work);
        const Gram *gram = NULL;
        for (int64_t n = 1, at = start; n <= grams->longest && at < length; n++, at += stride) {
            gram = extended(grams, gram, tokens[at]);
            if (!gram)
                break;
            if (n >= shortest && gram->column >= 0 && tally->counts[gram->column]++ == 0)
                tally->seen[tally->seen_count++] = gram->column;
        }
    }
}

static void tfidf_eval(const Eval *call)
{
    const Grams *grams = call->attrs->prepared;
    const Tensor *x = call->args[0], *y = &call->results[0];
    int64_t rows = x->shape.rank == 2 ? x->shape.dims[0] : 1, length = tensor_count(x) / rows;
    int64_t *tokens = EVAL_SCRATCH(call, int64_t, length);
    Tally tally = {grams, y->data,
                   arena_buffer(call->host->scratch, (size_t)grams->width, sizeof(int64_t))};
    for (int64_t row = 0; row < rows; row++, tally.counts += grams->width) {
        memset(tally.counts, 0, (size_t)grams->width * sizeof(float));
        stop_check(grams->width);
        tally.seen_count = 0;
        for (int64_t i = 0; i < length; i++)
            tokens[i] = vocabulary_find(&grams->tokens, x, row * length + i);
        for (int64_t skip = 0; skip <= MIN(grams->max_skip, length); skip++)
            count_grams(&tally, tokens, length, skip + 1);
        for (int64_t i = 0; i < tally.seen_count && grams->mode != MODE_TF; i++) {
            float *count = &tally.counts[tally.seen[i]];
            *count = (grams->mode == MODE_IDF ? 1 : *count) *
                     (grams->weights ? grams->weights[tally.seen[i]] : 1);
        }
    }
}

DEFINE_OP(TfIdfVectorizer, .args = ARGS({"X", INDEX_TYPES | DT_SET(DT_STRING)}),
          .attrs = ATTR_SPECS({"mode", ATTR_STRING, true}, {"min_gram_length", ATTR_INT, true},
                              {"max_gram_length", ATTR_INT, true},
                              {"max_skip_count", ATTR_INT, true}, {"ngram_counts", ATTR_INTS, true},
                              {"ngram_indexes", ATTR_INTS, true}, {"weights", ATTR_FLOATS},
                              LABEL_SPECS("pool_int64s", "pool_strings")),
          .prepare = tfidf_prepare, .infer = tfidf_infer, .eval = tfidf_eval);
