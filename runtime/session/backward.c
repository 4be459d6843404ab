#include "runtime/session/backward.h"

#include <string.h>

/* The gradient of one slot that a recorded call read or stored. */
typedef struct {
    struct {
        TensorArray *forward;
        int64_t index;
    } key;
    Tensor given; /* the seeds and what the client wrote; NULL data is zero, here and below */
    Tensor added; /* by the calls that read the slot */
} SlotGradient;

struct Walkback {
    Session *session;
    BackwardPass *pass;
    Arena *arena;
    Source *source;
    VEC(const SessionCall *) calls; /* the last first */
    Map accumulators;               /* from each forward array, for one transaction */
    Dict by_slot;
    VEC(SlotGradient *) slots;
    Dict by_model; /* to its WeightGradients */
    int calls_done;
    Tensor **sums; /* where the gradients of the query in hand go */
    bool committed;
};

static void claim(Transaction *t, void *context)
{
    Walkback *w = context;
    w->source = shared_hold(w->arena, session_claim_source(t, w->pass->source));
    w->pass->source = w->source->name;
}

static TensorArray *accumulator(Transaction *t, Walkback *w, TensorArray *forward)
{
    TensorArray *array = map_get(&w->accumulators, forward);
    if (!array) {
        array = session_gradient(t, forward, w->source->name, &SCALAR_SHAPE);
        map_put(w->arena, &w->accumulators, forward, array);
    }
    return array;
}

static void add_seeds(Transaction *t, Walkback *w)
{
    if (w->source->deleted)
        raise_error(ERR_CONFLICT, "source '%s' was deleted while it was going backward",
                    w->source->name);
    w->accumulators = (Map){0};
    for (int i = 0; i < w->pass->seed_count; i++) {
        const SlotSeed *seed = &w->pass->seeds[i];
        TensorArray *forward = session_array(t, seed->handle);
        require(dtype_in(forward->spec.dtype, FLOAT_TYPES),
                "seeds: array '%s' is %s, and only floats have gradients", seed->handle,
                dtype_name(forward->spec.dtype));
        Tensor value = session_value(t, &seed->value);
        tensor_array_write(&t->journal, accumulator(t, w, forward), seed->index, &value);
    }
}

/* NULL for a value that has no gradient slot. */
static SlotGradient *gradient_of(const Walkback *w, const CallValue *value)
{
    SlotGradient sought = {{value->array, value->value.index}};
    return dict_get_bytes(&w->by_slot, &sought.key, sizeof sought.key);
}

static void note_slot(Transaction *t, Walkback *w, const CallValue *value)
{
    TensorArray *forward = value->array;
    if (!forward || forward->closed || !dtype_in(forward->spec.dtype, FLOAT_TYPES) ||
        gradient_of(w, value))
        return;
    SlotGradient *slot = ARENA_NEW(w->arena, SlotGradient, 1);
    slot->key.forward = forward;
    slot->key.index = value->value.index;
    slot->given = tensor_array_peek(accumulator(t, w, forward), slot->key.index);
    shared_hold(w->arena, slot->given.data);
    dict_put_bytes(w->arena, &w->by_slot, &slot->key, sizeof slot->key, slot);
    vec_push(w->arena, &w->slots, slot);
}

/* Rehearsed, so that a bad seed or a full session is refused before any model runs. */
static void take_snapshot(Transaction *t, void *context)
{
    Walkback *w = context;
    add_seeds(t, w);
    for (RecordedCall *recorded = t->session->tape; recorded; recorded = recorded->previous) {
        const SessionCall *call = &recorded->call;
        shared_hold(w->arena, recorded);
        vec_push(w->arena, &w->calls, call);
        for (int i = 0; i < call->input_count + call->store_count; i++)
            note_slot(t, w, &recorded->values[i]);
    }
}

static void start_weight_sums(const Walkback *w, WeightGradients *weights)
{
    if (!weights->model)
        raise_error(ERR_NOT_FOUND, "wrt: model '%s' is neither on the tape nor being served",
                    weights->model_name);
    weights->gradients = ARENA_NEW(w->arena, NamedTensor, weights->wrt.count);
    for (int i = 0; i < weights->wrt.count; i++) {
        const char *name = weights->wrt.items[i];
        const Expr *weight = module_value(model_module(weights->model), name);
        require(is_constant(weight) && dtype_in(weight->type.dtype, FLOAT_TYPES),
                "wrt: '%s' is not a float weight of model '%s'", name, weights->model_name);
        weights->gradients[i] =
            (NamedTensor){name, tensor_zeros(w->arena, weight->type.dtype, &weight->type.shape)};
    }
}

static void find_models(Walkback *w)
{
    WeightGradients *all = w->pass->weights;
    for (int i = 0; i < w->pass->model_count; i++)
        dict_put(w->arena, &w->by_model, all[i].model_name, &all[i]);
    bool *on_tape = ARENA_NEW(w->arena, bool, w->pass->model_count);
    for (int i = 0; i < w->calls.count; i++) {
        const SessionCall *call = w->calls.items[i];
        WeightGradients *weights = dict_get(&w->by_model, call->callee.name);
        if (!weights)
            continue;
        if (on_tape[weights - all] && weights->model != call->callee.model)
            raise_error(ERR_CONFLICT,
                        "wrt: model '%s' is on the tape in two versions, whose weights' gradients "
                        "cannot be added up",
                        call->callee.name);
        on_tape[weights - all] = true;
        weights->model = call->callee.model;
    }
    for (int i = 0; i < w->pass->model_count; i++)
        start_weight_sums(w, &all[i]);
}

static void add_to(Arena *arena, Tensor *sum, const Tensor *term, const char *name)
{
    if (!term->data)
        return;
    if (!sum->data) {
        *sum = tensor_copy(arena, term);
        return;
    }
    if (!shape_equal(&sum->shape, &term->shape))
        raise_coded(ERR_INVALID, "shape_mismatch",
                    "gradients of '%s' have shapes %s and %s, which cannot be added up", name,
                    SHAPE_TEXT(&sum->shape), SHAPE_TEXT(&term->shape));
    tensor_accumulate(sum, term);
}

static void seed_from_stores(const Walkback *w, Arena *scratch, const SessionCall *call,
                             Query *query)
{
    Seed *seeds = ARENA_NEW(scratch, Seed, call->store_count);
    query->seeds = seeds;
    for (int i = 0; i < call->store_count; i++) {
        const SlotGradient *slot = gradient_of(w, &call->stores[i]);
        if (!slot)
            continue;
        Seed seed = {call->stores[i].name, SEED_TENSOR};
        add_to(scratch, &seed.tensor, &slot->given, slot->key.forward->name);
        add_to(scratch, &seed.tensor, &slot->added, slot->key.forward->name);
        if (seed.tensor.data)
            seeds[query->seed_count++] = seed;
    }
}

static Query query_through(Walkback *w, Arena *scratch, const SessionCall *call)
{
    const WeightGradients *weights = dict_get(&w->by_model, call->callee.name);
    int weight_count = weights ? weights->wrt.count : 0, count = 0;
    const char **wrt = ARENA_NEW(scratch, const char *, call->input_count + weight_count);
    Tensor **sums = w->sums = ARENA_NEW(scratch, Tensor *, call->input_count + weight_count);
    NamedTensor *inputs = ARENA_NEW(scratch, NamedTensor, call->input_count);
    for (int i = 0; i < call->input_count; i++) {
        inputs[i] = (NamedTensor){call->inputs[i].name, call->inputs[i].value.tensor};
        SlotGradient *slot = gradient_of(w, &call->inputs[i]);
        if (slot) {
            wrt[count] = inputs[i].name;
            sums[count++] = &slot->added;
        }
    }
    for (int i = 0; i < weight_count; i++) {
        wrt[count] = weights->wrt.items[i];
        sums[count++] = &weights->gradients[i].tensor;
    }

    Query query = {inputs, call->input_count, .outputs = NO_OUTPUTS, .wrt = {wrt, count}};
    seed_from_stores(w, scratch, call, &query);
    return query;
}

const Callee *backward_next(Walkback *w, Arena *scratch, Query *query)
{
    while (w->calls_done < w->calls.count) {
        const SessionCall *call = w->calls.items[w->calls_done++];
        arena_reset(scratch);
        *query = query_through(w, scratch, call);
        if (query->wrt.count > 0 && query->seed_count > 0)
            return &call->callee;
    }
    return NULL;
}

void backward_add(Walkback *w, const Answer *answer)
{
    for (int i = 0; i < answer->gradient_count; i++)
        add_to(w->arena, w->sums[i], &answer->gradients[i].tensor, answer->gradients[i].name);
}

static void publish(Transaction *t, void *context)
{
    Walkback *w = context;
    add_seeds(t, w);
    for (int i = 0; i < w->slots.count; i++) {
        const SlotGradient *slot = w->slots.items[i];
        if (slot->key.forward->closed)
            continue;
        TensorArray *array = accumulator(t, w, slot->key.forward);
        if (slot->added.data)
            tensor_array_write(&t->journal, array, slot->key.index, &slot->added);
    }
}

static void unclaim_unless_committed(void *context)
{
    Walkback *w = context;
    if (!w->committed)
        w->source->abandoned = true;
}

Walkback *backward_begin(Session *session, BackwardPass *pass, Arena *arena)
{
    Walkback *w = ARENA_NEW(arena, Walkback, 1);
    *w = (Walkback){session, pass, arena};
    session_apply(session, arena, claim, w);
    arena_defer(arena, unclaim_unless_committed, w);
    session_rehearse(session, arena, take_snapshot, w);
    find_models(w);
    pass->call_count = w->calls.count;
    return w;
}

void backward_commit(Walkback *w)
{
    session_apply(w->session, w->arena, publish, w);
    w->committed = true;
}
