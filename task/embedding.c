/* Embeddings. Pooling and Dense layers are added to the graph, so they are planned and
 * differentiated like the rest of it. */
#include <inttypes.h>
#include <math.h>

#include "ir/ops/shared/algebra.h"
#include "task/ports.h"
#include "task/texts.h"

#define STATE_OUTPUTS "last_hidden_state token_embeddings"

enum { ALONG_TOKENS = 1 << 1, ALONG_PIXELS = 1 << 2 | 1 << 3 };

static const double least_norm = 1e-12, hidden_score = -1e9;

static bool recognises_embedding(const Task *task)
{
    /* Whisper's encoder, and a decoder that needs a cache, have such outputs too. */
    if (task->spec.tokenizer && !task->spec.problems[ITEM_TEXT] && !task->spec.image &&
        !task_accepts(task, ITEM_TEXT))
        return false;
    if (float_output_named(task, POOLED_OUTPUTS " " STATE_OUTPUTS))
        return true;
    const Port *port = sole_float_output(task);
    if (!port || float_output_named(task, "logits"))
        return false;
    return task->spec.pooling || (task->spec.image && float_output_named(task, "pooler_output")) ||
           (task->spec.tokenizer && task_accepts(task, ITEM_TEXT) && port->type.shape.rank == 3 &&
            !is_language_model(task) && !architecture_has(task, "ForQuestionAnswering"));
}

/* [batch, tokens, 1] */
static Expr *token_mask(Builder *b, const Task *task, Expr *states)
{
    const Port *port = task_mask_input(task);
    Expr *mask = port ? ir_cast(b, port->value, DT_F32)
                      : CALL(b, Expand, ir_scalar(b, DT_F32, 1),
                             CALL_WITH(b, Shape, ATTRS(b, INT_ATTR("end", 2)), states));
    return CALL(b, Unsqueeze, mask, IR_INTS(b, 2));
}

static Expr *sum_tokens(Builder *b, Expr *x, bool keep_dims)
{
    return ir_reduce(b, OP(ReduceSum), x, ALONG_TOKENS, keep_dims);
}

static Expr *pool_tokens(Builder *b, PoolingMode mode, Expr *states, Expr *mask)
{
    if (mode == POOL_CLS)
        return CALL_WITH(b, Gather, ATTRS(b, INT_ATTR("axis", 1)), states, ir_scalar(b, DT_I64, 0));
    if (mode == POOL_MAX)
        return ir_reduce(b, OP(ReduceMax),
                         ir_fill_where(b, ir_equals(b, mask, 0), hidden_score, states),
                         ALONG_TOKENS, false);
    Expr *weights = mask;
    if (mode == POOL_WEIGHTED_MEAN || mode == POOL_LAST)
        weights = ir_mul(b, mask, CALL(b, CumSum, mask, ir_scalar(b, DT_I64, 1)));
    if (mode == POOL_LAST)
        weights = ir_cast(b, CALL(b, Equal, weights, sum_tokens(b, mask, true)), DT_F32);
    Expr *total = sum_tokens(b, weights, false);
    return ir_div(b, sum_tokens(b, ir_mul(b, states, weights), false),
                  mode == POOL_MEAN_SQRT_LENGTH ? CALL(b, Sqrt, total) : total);
}

static Expr *pool(Builder *b, const Task *task, const Port *port)
{
    Expr *states = ir_cast(b, port->value, DT_F32);
    int rank = port->type.shape.rank;
    if (rank == 2 || (rank == UNKNOWN_RANK && port == float_output_named(task, POOLED_OUTPUTS)))
        return states;
    if (rank == 4)
        return ir_reduce(b, OP(ReduceMean), states, ALONG_PIXELS, false);
    require(rank == 3 || rank == UNKNOWN_RANK, "its output '%s' has rank %d, so it is no embedding",
            port->name, rank);
    unsigned modes = task->spec.pooling ? task->spec.pooling : 1U << POOL_MEAN;
    Expr *mask = token_mask(b, task, states), *parts[POOLING_COUNT];
    int count = 0;
    for (PoolingMode mode = 0; mode < POOLING_COUNT; mode++)
        if (modes & 1U << mode)
            parts[count++] = pool_tokens(b, mode, states, mask);
    return ir_concat(b, parts, count, 1);
}

static Expr *apply_dense(Builder *b, const DenseLayer *layer, Expr *x)
{
    const Op *const activations[] = {OP(Identity), OP(Tanh), OP(Relu), OP(Sigmoid), OP(Gelu)};
    x = ir_matmul(b, x, false, ir_constant(b, &layer->weight), true);
    x = ir_add_optional(b, x, layer->bias.data ? ir_constant(b, &layer->bias) : NULL);
    return ir_call(b, activations[layer->activation], NULL, EXPRS(x), 1);
}

static Expr *unit_length(Builder *b, Expr *x)
{
    Expr *squares = ir_reduce(b, OP(ReduceSum), ir_square(b, x), 1 << 1, true);
    return ir_div(b, x, CALL(b, Max, CALL(b, Sqrt, squares), ir_scalar_like(b, x, least_norm)));
}

static const void *bind_embedding(Arena *arena, Task *task)
{
    const TaskSpec *spec = &task->spec;
    const Port *states = float_output_named(task, STATE_OUTPUTS);
    const Port *port = float_output_named(task, POOLED_OUTPUTS);
    if (!port || (states && spec->pooling))
        port = states ? states : sole_float_output(task);
    require(port,
            "an embedding comes from last_hidden_state, sentence_embedding or a sole float "
            "output, and it has %s",
            outputs_text(arena, task));
    /* Only inferd.json sets it for such a graph, which has applied its Dense layers too. */
    require(!spec->pooling || port != float_output_named(task, "sentence_embedding"),
            "pooling needs the output last_hidden_state or token_embeddings, and it has %s",
            outputs_text(arena, task));
    Builder b = model_builder(task->model);
    Expr *pooled = pool(&b, task, port);
    for (int i = 0; i < spec->dense.count; i++)
        pooled = apply_dense(&b, &spec->dense.items[i], pooled);
    task_read_from(arena, task, model_add_value(task->model, "inferd.pooled", pooled));
    model_add_value(task->model, "inferd.embedding",
                    spec->norm == NORM_NONE ? pooled : unit_length(&b, pooled));
    return port;
}

/* A request may cut the vector or choose its norm, so this last step is not the graph's. */
static void read_embedding(Arena *arena, const Feed *feed, int place, const Tensor *values,
                           ItemResult *result)
{
    (void)place;
    const ItemOptions *options = feed->options;
    int64_t size = tensor_count(values), count = options->dimensions ? options->dimensions : size;
    require(count > 0 && count <= size,
            "dimensions is %" PRId64 ", and the model's embeddings have %" PRId64, count, size);
    float *numbers = arena_copy(arena, values->data, (size_t)count, sizeof(float));
    if ((options->norm ? options->norm : feed->task->spec.norm) != NORM_NONE) {
        double squares = 0;
        for (int64_t i = 0; i < count; i++)
            squares += (double)numbers[i] * numbers[i];
        double scale = 1 / MAX(sqrt(squares), least_norm);
        for (int64_t i = 0; i < count; i++)
            numbers[i] = (float)(numbers[i] * scale);
    }
    result->numbers = numbers;
    result->number_count = count;
}

const Head embedding_head = {recognises_embedding, bind_embedding, read_embedding};
