/* A score for each class of a text, an image or a row. */
#include <inttypes.h>
#include <string.h>

#include "ir/graph/emit.h"
#include "task/feeder.h"
#include "task/margins.h"
#include "task/ports.h"
#include "task/scores.h"

#define PROBABILITIES "probabilities output_probability probs"
#define SCORE_OUTPUTS "logits " PROBABILITIES

typedef struct {
    bool are_final; /* probabilities, or a classical model's decision scores */
    /* The one score s is the second class's, and the first gets `total` - s. */
    bool adds_first_class;
    float total;
    bool is_reversed;
} ClassScores;

/* The Call that made the value, before any that only move it. */
static const Expr *maker_of(const Expr *value)
{
    while (is_call(value, OP(Identity)) || is_call(value, OP(Cast)) ||
           is_call(value, OP(Reshape)) || is_call(value, OP(Flatten)) ||
           is_call(value, OP(Squeeze)) || is_call(value, OP(ZipMap)))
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

/* The constant that a classical model picks its label from, or NULL. */
static const Expr *class_list(const Task *task, const Port *scores)
{
    const Module *module = model_module(task->model);
    for (int i = 0; i < module->outputs.count && strcmp(scores->name, "logits") != 0; i++) {
        const Expr *maker = maker_of(module->outputs.items[i].value);
        if (!is_call(maker, OP(Gather)) && !is_call(maker, OP(ArrayFeatureExtractor)))
            continue;
        const Expr *list = maker->args[0], *best = maker_of(maker->args[1]);
        if (is_constant(list) && list->type.shape.rank == 1 &&
            dtype_in(list->type.dtype, INTEGER_TYPES | DT_SET(DT_STRING) | DT_SET(DT_BOOL)) &&
            is_call(best, OP(ArgMax)))
            return list;
    }
    return NULL;
}

/* The dtype is undefined unless the model has a ZipMap or a class list. */
static Tensor own_classes(Arena *arena, const Task *task, const Port *scores)
{
    if (scores->labels)
        return attr_as_tensor(scores->labels);
    const Expr *list = class_list(task, scores);
    return list ? *weight_hold(list->weight, arena) : (Tensor){DT_UNDEFINED};
}

static Names class_names(Arena *arena, const Tensor *classes)
{
    int64_t count = tensor_count(classes);
    require(count <= INT32_MAX, "it has too many classes");
    const char **names = ARENA_NEW(arena, const char *, count);
    const String *strings = classes->data;
    for (int64_t i = 0; i < count; i++)
        names[i] = classes->dtype == DT_STRING
                       ? arena_string(arena, strings[i].bytes, strings[i].length)
                       : arena_printf(arena, "%" PRId64, tensor_int(classes, i));
    return (Names){names, (int)count};
}

/* An SVC scores each pair of classes, above 0 for the pair's first. */
static bool scores_pairs(const Expr *value)
{
    const Expr *maker = maker_of(value);
    return maker->kind == EXPR_TUPLE_GET_ITEM && is_call(maker->args[0], OP(SvmDecide));
}

/* For two classes it gives [-s, s], which ranks them the other way from its own label. */
static bool is_reversed(const Port *port)
{
    const Expr *maker = maker_of(port->value);
    return is_call(maker, OP(Concat)) && maker->arg_count == 2 && scores_pairs(maker->args[1]);
}

static bool recognises_classification(const Task *task)
{
    const Port *port = score_output(task);
    if (!port || !has_class_shape(port) || is_language_model(task) ||
        port == float_output_named(task, POOLED_OUTPUTS))
        return false;
    if (port->labels || class_list(task, port))
        return !scores_pairs(port->value);
    if (strcmp(model_module(task->model)->producer, "skl2onnx") == 0 && task->labels.count == 0)
        return false; /* a mixture of Gaussians has probabilities too */
    return float_output_named(task, SCORE_OUTPUTS) || architecture_has(task, "Classification") ||
           holds_probabilities(port) ||
           (task->spec.is_demanded[PART_HEAD] && task->labels.count > 0) ||
           (task->labels.count > 0 && task->labels.count == port_dim(port, 1)) ||
           (task->spec.image && port->type.shape.rank == 2 &&
            !float_output_named(task, "pooler_output"));
}

/* Classical models do not name their logits, and a gradient is asked for by name. */
static const char *add_margins(const Task *task, const Port *port, const ClassScores *part)
{
    Builder b = model_builder(task->model);
    Expr *margins = margins_of(&b, port->value);
    if (part->is_reversed)
        margins = CALL(&b, Neg, margins);
    if (part->adds_first_class) {
        margins = CALL(&b, Reshape, margins, IR_INTS(&b, -1, 1));
        margins = ir_concat(&b, EXPRS(CALL(&b, Neg, margins), margins), 1);
    }
    return model_add_value(task->model, "inferd.margins", margins);
}

static const void *bind_classification(Arena *arena, Task *task)
{
    const Port *port = score_output(task);
    require(port && has_class_shape(port),
            "classes are scored by logits, probabilities or a sole float output, of the shape "
            "[batch, classes], and it has %s",
            outputs_text(arena, task));
    require(!scores_pairs(port->value), "its scores are of pairs of classes");
    Arena *holder = arena_child(arena);
    Tensor classes = own_classes(holder, task, port);
    if (classes.dtype && task->labels.count == 0)
        task->labels = class_names(arena, &classes);
    int64_t width = port->type.shape.rank == 1 ? 1 : port_dim(port, 1);
    ClassScores part = {classes.dtype || holds_probabilities(port) ||
                            port == float_output_named(task, PROBABILITIES),
                        classes.dtype && tensor_count(&classes) == 2 && width == 1,
                        holds_probabilities(port), is_reversed(port)};
    arena_free(holder);
    require_label_count(task, width + part.adds_first_class);
    task_read_from(arena, task, port->name);
    task->margins = add_margins(task, port, &part);
    return arena_copy(arena, &part, 1, sizeof part);
}

static void read_classification(Arena *arena, const Feed *feed, int place, const Tensor *values,
                                ItemResult *result)
{
    (void)place;
    const ClassScores *part = feed->task->parts[PART_HEAD];
    int64_t count = tensor_count(values) + part->adds_first_class;
    require_label_count(feed->task, count);
    float *scores = ARENA_NEW(arena, float, count);
    memcpy(scores + part->adds_first_class, values->data, tensor_bytes(values));
    if (part->adds_first_class)
        scores[0] = part->total - scores[1];
    for (int64_t i = 0; part->is_reversed && i < count; i++)
        scores[i] = -scores[i];
    if (!part->are_final && !feed->options->raw_scores)
        (count == 1 || feed->task->spec.is_multi_label ? scores_sigmoid : scores_softmax)(scores,
                                                                                          count);
    result->numbers = scores;
    result->number_count = count;
}

const Head classification_head = {recognises_classification, bind_classification,
                                  read_classification};
