#include "server/codec/labels_json.h"

#include <math.h>
#include <string.h>

#include "server/codec/document.h"
#include "server/codec/number.h"
#include "task/scores.h"

#define RESULT_START "{\"labels\":["
#define WAS_CUT ",\"truncated\":true"

typedef struct {
    const ItemResult *results;
    int count;
    int64_t top_k;
    int64_t *best;    /* each result's classes in turn */
    String *openings; /* by class: {"label":"cat","score": */
} Ranking;

static char *write_score(char *out, float score)
{
    if (isfinite(score))
        return write_float(out, score);
    return stpcpy(write_float(stpcpy(out, "\""), score), "\"");
}

static char *write_ranking(char *out, const void *context)
{
    const Ranking *ranking = context;
    const int64_t *best = ranking->best;
    *out++ = '[';
    for (int i = 0; i < ranking->count; i++) {
        const ItemResult *result = &ranking->results[i];
        out = stpcpy(out, i ? "," RESULT_START : RESULT_START);
        for (int64_t k = 0; k < MIN(ranking->top_k, result->number_count); k++, best++) {
            if (k)
                *out++ = ',';
            out = mempcpy(out, ranking->openings[*best].bytes, ranking->openings[*best].length);
            out = write_score(out, result->numbers[*best]);
            *out++ = '}';
        }
        out = stpcpy(out, result->was_cut ? "]" WAS_CUT "}" : "]}");
    }
    *out++ = ']';
    return out;
}

static String opening_of(const Task *task, int64_t class_id)
{
    const char *label = task_label(json_arena(), task, class_id);
    size_t length;
    const char *text = arena_printf(
        json_arena(), "{\"label\":%s,\"score\":", document_write(json_text(label), 0, &length));
    return (String){text, strlen(text)};
}

json_t *ranked_labels_to_json(const Task *task, const ItemResult *results, int count, int64_t top_k)
{
    Arena *arena = json_arena(), *scratch = arena_child(arena);
    int64_t classes = 0, shown = 0;
    for (int i = 0; i < count; i++) {
        classes = MAX(classes, results[i].number_count);
        shown += MIN(top_k, results[i].number_count);
    }
    Ranking ranking = {results, count, top_k, ARENA_NEW(arena, int64_t, shown),
                       ARENA_NEW(arena, String, classes)};
    size_t limit = sizeof "[]";
    int64_t *next = ranking.best;
    for (const ItemResult *result = results; result < results + count; result++) {
        const int64_t *best = scores_best(scratch, result->numbers, result->number_count, top_k);
        limit += sizeof("," RESULT_START "]}") + (result->was_cut ? sizeof WAS_CUT : 0);
        for (int64_t k = 0; k < MIN(top_k, result->number_count); k++) {
            String *opening = &ranking.openings[ *next++ = best[k]];
            if (!opening->bytes)
                *opening = opening_of(task, best[k]);
            limit += opening->length + FLOAT_TEXT_MAX + strlen(",}");
        }
        arena_reset(scratch);
    }
    return json_splice(write_ranking, arena_copy(arena, &ranking, 1, sizeof ranking), limit);
}
