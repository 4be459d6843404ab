#include "server/service/classify.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    double score;
    int64_t index;
} Candidate;

/* Larger scores first, NaN last, and equal ones in their order. */
static int compare_candidates(const void *first, const void *second)
{
    const Candidate *a = first, *b = second;
    if (a->score > b->score || a->score < b->score)
        return a->score > b->score ? -1 : 1;
    if (!isnan(a->score) != !isnan(b->score))
        return isnan(a->score) ? 1 : -1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Leaves the best `count` in order. The list is cut back whenever it holds twice as many, and
 * what cannot beat its last is never added. */
static void select_best(Candidate *best, int64_t count, const Tensor *scores, int64_t first,
                        int64_t length)
{
    int64_t held = 0;
    bool has_bar = false;
    for (int64_t i = 0; i < length; i++) {
        Candidate candidate = {tensor_double(scores, first + i), i};
        if (!has_bar || compare_candidates(&candidate, &best[count - 1]) < 0)
            best[held++] = candidate;
        if (held == 2 * count || i == length - 1) {
            qsort(best, (size_t)held, sizeof *best, compare_candidates);
            held = count;
            has_bar = true;
        }
    }
}

static String describe(Arena *arena, const Tensor *scores, int64_t first, Candidate class,
                       Names labels)
{
    const char *label = class.index < labels.count ? labels.items[class.index] : "";
    const char *value =
        dtype_in(scores->dtype, SIGNED_TYPES)
            ? arena_printf(arena, "%" PRId64, tensor_int(scores, first + class.index))
            : arena_printf(arena, dtype_in(scores->dtype, FLOAT_TYPES) ? "%f" : "%.0f",
                           class.score);
    const char *text =
        arena_printf(arena, "%s:%" PRId64 "%s%s", value, class.index, *label ? ":" : "", label);
    return (String){text, strlen(text)};
}

Tensor classify(Arena *arena, const Tensor *scores, bool batched, int64_t count, Names labels)
{
    int64_t rows = batched ? scores->shape.dims[0] : 1;
    int64_t length = shape_span(&scores->shape, batched, scores->shape.rank);
    count = MIN(count, length);
    Tensor classes = tensor_new(arena, DT_STRING, batched ? &SHAPE(rows, count) : &SHAPE(count));
    Candidate *best = ARENA_NEW(arena, Candidate, 2 * count + 1);
    String *out = classes.data;
    for (int64_t row = 0; count > 0 && row < rows; row++) {
        select_best(best, count, scores, row * length, length);
        for (int64_t i = 0; i < count; i++)
            *out++ = describe(arena, scores, row * length, best[i], labels);
    }
    return classes;
}
