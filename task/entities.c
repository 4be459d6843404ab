/* Token classification. Tokens are grouped as transformers' "simple" aggregation does it. */
#include <string.h>

#include "task/offsets.h"
#include "task/ports.h"
#include "task/scores.h"
#include "task/texts.h"

static const Port *logits_output(const Task *task)
{
    const Port *named = float_output_named(task, "logits");
    return named ? named : sole_float_output(task);
}

static bool recognises_entities(const Task *task)
{
    const Port *port = logits_output(task);
    if (!port || float_output_named(task, "last_hidden_state") || !task->spec.tokenizer)
        return false;
    return architecture_has(task, "ForTokenClassification") ||
           (port->type.shape.rank == 3 && task->labels.count > 0 &&
            task->labels.count == port_dim(port, 2));
}

static const void *bind_entities(Arena *arena, Task *task)
{
    const Port *port = logits_output(task);
    require(port && (port->type.shape.rank == 3 || port->type.shape.rank == UNKNOWN_RANK),
            "tokens are classified by logits of the shape [batch, tokens, classes], and it has %s",
            outputs_text(arena, task));
    if (!task->spec.problems[ITEM_TEXT])
        task_tokenizer(task);
    require_label_count(task, port_dim(port, 2));
    task_read_from(arena, task, port->name);
    return port;
}

/* Neighbouring tokens of one tag. */
typedef struct {
    const char *tag;
    double total;
    int count;
    size_t start, end;
} Stretch;

static void end_stretch(Arena *arena, const Stretch *stretch, TextCursor *cursor,
                        ItemResult *result)
{
    if (stretch->count == 0 || strcmp(stretch->tag, "O") == 0)
        return;
    size_t end = MAX(stretch->start, stretch->end);
    Entity entity = {stretch->tag, (float)(stretch->total / stretch->count)};
    entity.start = points_before(cursor, stretch->start);
    entity.end = points_before(cursor, end);
    entity.text = (String){cursor->text.bytes + stretch->start, end - stretch->start};
    vec_push(arena, &result->entities, entity);
}

static void read_entities(Arena *arena, const Feed *feed, int place, const Tensor *logits,
                          ItemResult *result)
{
    require(feed->items->kind == ITEM_TEXT, "entities are found only in text");
    const Tokens *tokens = feed_tokens(feed, place);
    require(logits->shape.rank == 2 && logits->shape.dims[0] >= tokens->count &&
                logits->shape.dims[1] > 0,
            "for %d tokens the logits have the shape %s", tokens->count,
            SHAPE_TEXT(&logits->shape));
    int64_t classes = logits->shape.dims[1];
    require_label_count(feed->task, classes);
    TextCursor cursor = {feed->items->texts[place].first};
    float *scores = ARENA_NEW(arena, float, classes);
    Stretch stretch = {0};
    for (int i = 0; i < tokens->count; i++) {
        const Token *token = &tokens->items[i];
        if (token->is_inserted)
            continue;
        memcpy(scores, element_at(logits, i * classes), (size_t)classes * sizeof(float));
        scores_softmax(scores, classes);
        int64_t best = 0;
        for (int64_t k = 1; k < classes; k++)
            best = scores[k] > scores[best] ? k : best;
        const char *label = task_label(arena, feed->task, best);
        bool begins = strncmp(label, "B-", 2) == 0;
        const char *tag = begins || strncmp(label, "I-", 2) == 0 ? label + 2 : label;
        if (begins || stretch.count == 0 || strcmp(tag, stretch.tag) != 0) {
            end_stretch(arena, &stretch, &cursor, result);
            stretch = (Stretch){tag, .start = token->start};
        }
        stretch.total += scores[best];
        stretch.count++;
        stretch.end = token->end;
    }
    end_stretch(arena, &stretch, &cursor, result);
}

const Head entity_head = {recognises_entities, bind_entities, read_entities};
