/* A score for each class of a text, an image or a row. */
#include "task/feeder.h"
#include "task/ports.h"
#include "task/scores.h"

#define SCORE_OUTPUTS "logits probabilities output_probability probs"

typedef struct {
    bool are_probabilities;
} ClassScores;

/* The Call that made the value, before any that only move it. */
static const Expr *maker_of(const Expr *value)
{
    while (is_call(value, OP(Identity)) || is_call(value, OP(Cast)) ||
           is_call(value, OP(Reshape)) || is_call(value, OP(Flatten)) ||
           is_call(value, OP(Squeeze)))
        value = value->args[0];
    return value;
}

static bool holds_probabilities(const Port *port)
{
    const Expr *maker = maker_of(port->value);
    return is_call(maker, OP(Softmax)) || is_call(maker, OP(Sigmoid));
}

static const Port *score_output(const Task *task)
{
    const Port *named = float_output_named(task, SCORE_OUTPUTS);
    return named ? named : sole_float_output(task);
}

/* [batch], [batch, classes], or that with axes of 1 after it. */
static bool has_class_shape(const Port *port)
{
    for (int axis = 2; axis < port->type.shape.rank; axis++)
        if (port_dim(port, axis) != 1)
            return false;
    return port->type.shape.rank != 0;
}

static bool recognises_classification(const Task *task)
{
    const Port *port = score_output(task);
    if (!port || !has_class_shape(port) || architecture_has(task, "LM"))
        return false;
    return float_output_named(task, SCORE_OUTPUTS) || architecture_has(task, "Classification") ||
           holds_probabilities(port) ||
           (task->spec.is_demanded[PART_HEAD] && task->labels.count > 0) ||
           (task->labels.count > 0 && task->labels.count == port_dim(port, 1)) ||
           (task->spec.image && port->type.shape.rank == 2 &&
            !float_output_named(task, "image_embeds embedding embeddings"));
}

static const void *bind_classification(Arena *arena, Task *task)
{
    const Port *port = score_output(task);
    require(port && has_class_shape(port),
            "classes are scored by logits, probabilities or a sole float output, of the shape "
            "[batch, classes], and it has %s",
            outputs_text(arena, task));
    require_label_count(task, port->type.shape.rank == 1 ? 1 : port_dim(port, 1));
    task_read_from(arena, task, port->name);
    return arena_copy(arena, &(ClassScores){holds_probabilities(port)}, 1, sizeof(ClassScores));
}

static void read_classification(Arena *arena, const Feed *feed, int place, const Tensor *values,
                                ItemResult *result)
{
    (void)place;
    const ClassScores *part = feed->task->parts[PART_HEAD];
    int64_t count = tensor_count(values);
    require_label_count(feed->task, count);
    float *scores = arena_copy(arena, values->data, (size_t)count, sizeof(float));
    if (!part->are_probabilities && !feed->options->raw_scores)
        (count == 1 || feed->task->spec.is_multi_label ? scores_sigmoid : scores_softmax)(scores,
                                                                                          count);
    result->numbers = scores;
    result->number_count = count;
}

const Head classification_head = {recognises_classification, bind_classification,
                                  read_classification};
