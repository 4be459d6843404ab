#include "server/codec/training_json.h"

#include <string.h>

#include "task/texts.h"

static int64_t label_from_json(const Value *value, const Task *task)
{
    if (value->kind == VALUE_STRING)
        return task_class_named(task, value_string(value, "labels"), "labels");
    int64_t label = value_int(value, "labels");
    require(label != NO_LABEL, "labels: a class number is far out of range");
    return label;
}

static Values as_list(const Value *value)
{
    return value->kind == VALUE_LIST ? value_list(value, "labels") : (Values){value, 1};
}

static Tensor labels_from_json(const Value *value, const Task *task, int64_t filler)
{
    Values items = value->kind == VALUE_OBJECT ? (Values){0} : as_list(value);
    Values *rows = ARENA_NEW(json_arena(), Values, items.count);
    int longest = 0, shortest = INT32_MAX;
    bool has_lists = false, is_deeper = false;
    for (int i = 0; i < items.count && !is_deeper; i++) {
        rows[i] = as_list(&items.items[i]);
        longest = MAX(longest, rows[i].count);
        shortest = MIN(shortest, rows[i].count);
        has_lists |= items.items[i].kind == VALUE_LIST;
        is_deeper = rows[i].count > 0 && rows[i].items->kind == VALUE_LIST;
    }
    if (value->kind == VALUE_OBJECT || is_deeper) {
        Tensor given = tensor_from_json(value, &(Type){DT_I64, UNKNOWN_SHAPE}, "labels");
        require(dtype_in(given.dtype, INTEGER_TYPES), "labels are %s, expected whole numbers",
                dtype_name(given.dtype));
        return tensor_as(json_arena(), &given, DT_I64);
    }
    /* Filling them up must not make much of a small body. */
    require(
        shortest >= longest || longest <= task_max_length(task),
        "labels: an item has %d, and another %d; lists may differ only for texts, and within the "
        "model's most tokens",
        shortest, longest);
    Shape shape = has_lists ? SHAPE(items.count, longest) : SHAPE(items.count);
    Tensor labels = tensor_new(json_arena(), DT_I64, &shape);
    int64_t *next = labels.data;
    for (int i = 0; i < items.count; i++)
        for (int k = 0; k < longest; k++)
            *next++ = k < rows[i].count ? label_from_json(&rows[i].items[k], task) : filler;
    return labels;
}

static Tensor targets_from_json(const Value *value)
{
    Tensor given = tensor_from_json(value, &(Type){DT_F32, UNKNOWN_SHAPE}, "targets");
    require(dtype_in(given.dtype, NUMBER_TYPES), "targets are %s, expected numbers",
            dtype_name(given.dtype));
    given.shape = given.shape.rank ? given.shape : SHAPE(1);
    return tensor_as(json_arena(), &given, DT_F32);
}

Loss loss_from_json(const Value *value, const Task *task, int64_t filler)
{
    value_object(value, "loss");
    if (field(value, "cross_entropy")) {
        fields_check(value, "cross_entropy labels?", "loss");
        Loss loss = {LOSS_CROSS_ENTROPY, field_string(value, "cross_entropy", NULL)};
        if (field(value, "labels"))
            loss.targets = labels_from_json(field(value, "labels"), task, filler);
        return loss;
    }
    if (field(value, "mse")) {
        fields_check(value, "mse targets", "loss");
        return (Loss){LOSS_MSE, field_string(value, "mse", NULL),
                      targets_from_json(field_required(value, "targets", "loss"))};
    }
    fields_check(value, "cross_entropy? labels? mse? targets? value?", "loss");
    require(field(value, "value"), "loss: expected one of 'cross_entropy', 'mse' and 'value', with "
                                   "the name of an output");
    fields_check(value, "value", "loss");
    return (Loss){LOSS_VALUE, field_string(value, "value", NULL)};
}

Optimizer optimizer_from_json(const Value *value)
{
    if (!value)
        return (Optimizer){OPTIMIZER_NONE};
    const char *name = field_string(value_object(value, "optimizer"), "name", "adamw");
    bool is_sgd = strcasecmp(name, "sgd") == 0;
    require(is_sgd || strcasecmp(name, "adamw") == 0,
            "optimizer: name is '%.200s', expected 'sgd' or 'adamw'", name);
    fields_check(value,
                 is_sgd ? "name? lr? weight_decay? clip_norm? momentum?"
                        : "name? lr? weight_decay? clip_norm? betas? eps?",
                 is_sgd ? "the optimizer sgd" : "the optimizer adamw");
    Optimizer o = optimizer_defaults(is_sgd ? OPTIMIZER_SGD : OPTIMIZER_ADAMW);
    o.lr = field_number(value, "lr", o.lr);
    o.weight_decay = field_number(value, "weight_decay", o.weight_decay);
    o.clip_norm = field_number(value, "clip_norm", o.clip_norm);
    o.momentum = field_number(value, "momentum", o.momentum);
    o.eps = field_number(value, "eps", o.eps);
    Values betas = value_list(field(value, "betas"), "betas");
    require(!field(value, "betas") || betas.count == COUNT_OF(o.betas),
            "betas: expected two numbers");
    for (int i = 0; i < betas.count; i++)
        o.betas[i] = value_number(&betas.items[i], "betas");
    optimizer_check(&o);
    return o;
}
