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
    bool is_wanted, is_needed; /* by the client; and by that or by the call that stored it */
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
    Map wanted;    /* the arrays */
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
    slot->is_needed = slot->is_wanted = !w->pass->arrays.items || map_get(&w->wanted, forward);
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
    for (int i = 0; i < w->pass->arrays.count; i++)
        map_put(w->arena, &w->wanted, session_array(t, w->pass->arrays.items[i]), w);
    for (RecordedCall *recorded = t->session->tape; recorded; recorded = recorded->previous) {
        const SessionCall *call = &recorded->call;
        shared_hold(w->arena, recorded);
        vec_push(w->arena, &w->calls, call);
        for (int i = 0; i < call->input_count + call->store_count; i++)
            note_slot(t, w, &recorded->values[i]);
    }
}

static const OwnWeight *factor_in(const Overlay *overlay, const char *name)
{
    const OwnWeight *own = overlay ? weight_set_find(&overlay->set, name) : NULL;
    return own && own->kind != OWN_WHOLE ? own : NULL;
}

/* Factors are chosen among those of the session or the adapter, as nothing here could say their
 * rank. */
static WeightSet set_named(const Walkback *w, const WeightGradients *weights,
                           const Overlay *adapter)
{
    const SessionWeights *own = session_weights(w->session, w->arena, weights->model_name);
    WeightSet known = own ? own->learner.overlay->set : adapter ? adapter->set : (WeightSet){0};
    WeightSet set = {.alpha = known.alpha};
    bool *is_chosen = ARENA_NEW(w->arena, bool, known.all.count);
    VEC(const char *) others = {0};
    for (int i = 0; i < weights->wrt.count; i++) {
        bool names_factors = false;
        for (int k = 0; k < known.all.count; k++) {
            OwnWeight factor = known.all.items[k];
            if (factor.kind == OWN_WHOLE || !name_matches(weights->wrt.items[i], factor.name))
                continue;
            if (!is_chosen[k])
                vec_push(w->arena, &set.all, factor);
            names_factors = is_chosen[k] = true;
        }
        if (!names_factors)
            vec_push(w->arena, &others, weights->wrt.items[i]);
    }
    if (others.count > 0)
        weight_set_add_wholes(w->arena, &set, model_module(weights->callee.model),
                              (Names){others.items, others.count});
    return set;
}

/* A session with no weights yet starts from those that the gradients are of. */
static void start_learner(const Walkback *w, WeightGradients *weights, const SessionCall *last)
{
    Learner start = {last->is_own_overlay ? NULL : last->overlay};
    WeightSet set = set_named(w, weights, start.overlay);
    weights->learner = session_learner(w->session, w->arena, &weights->callee, &set, &start,
                                       w->pass->optimizer, 0);
    session_require_room(w->session, w->arena, &(WeightChange){weights->callee, weights->learner});
    set = weights->learner.overlay->set;
    const char **names = ARENA_NEW(w->arena, const char *, set.all.count);
    for (int i = 0; i < set.all.count; i++)
        names[i] = set.all.items[i].name;
    weights->wrt = (Names){names, set.all.count};
}

/* `last` is the model's last call on the tape, or NULL. */
static void start_weight_sums(const Walkback *w, WeightGradients *weights, const SessionCall *last)
{
    if (!weights->callee.model)
        raise_error(ERR_NOT_FOUND, "wrt: model '%s' is neither on the tape nor being served",
                    weights->model_name);
    require(last || !w->pass->optimizer.kind,
            "wrt: model '%s' has no call on the tape, so there is nothing to learn from",
            weights->model_name);
    if (w->pass->optimizer.kind)
        start_learner(w, weights, last);
    const Overlay *overlay = weights->learner.overlay ? weights->learner.overlay
                             : last                   ? last->overlay
                                                      : NULL;
    weights->gradients = ARENA_NEW(w->arena, NamedTensor, weights->wrt.count);
    for (int i = 0; i < weights->wrt.count; i++) {
        const char *name = weights->wrt.items[i];
        const OwnWeight *factor = factor_in(overlay, name);
        const Expr *weight =
            factor ? NULL : module_value(model_module(weights->callee.model), name);
        require(factor || is_float_weight(weight), "wrt: '%s' is not a float weight of model '%s'",
                name, weights->model_name);
        weights->gradients[i] = (NamedTensor){
            name, factor ? tensor_zeros(w->arena, DT_F32, &factor->tensor.shape)
                         : tensor_zeros(w->arena, weight->type.dtype, &weight->type.shape)};
    }
}

static void find_models(Walkback *w)
{
    WeightGradients *all = w->pass->weights;
    for (int i = 0; i < w->pass->model_count; i++)
        dict_put(w->arena, &w->by_model, all[i].model_name, &all[i]);
    const SessionCall **last = ARENA_NEW(w->arena, const SessionCall *, w->pass->model_count);
    for (int i = w->calls.count - 1; i >= 0; i--) {
        const SessionCall *call = w->calls.items[i];
        WeightGradients *weights = dict_get(&w->by_model, call->callee.name);
        if (!weights)
            continue;
        if (last[weights - all] && weights->callee.model != call->callee.model)
            raise_error(ERR_CONFLICT,
                        "wrt: model '%s' is on the tape in two versions, whose weights' gradients "
                        "cannot be added up",
                        call->callee.name);
        last[weights - all] = call;
        weights->callee = call->callee;
    }
    for (int i = 0; i < w->pass->model_count; i++)
        start_weight_sums(w, &all[i], last[i]);
}

/* A slot's gradient is computed only if it leads to one that was asked for. */
static void mark_needed(Walkback *w)
{
    for (int i = w->calls.count - 1; i >= 0; i--) {
        const SessionCall *call = w->calls.items[i];
        const WeightGradients *weights = dict_get(&w->by_model, call->callee.name);
        bool leads_on = weights && weights->wrt.count > 0;
        for (int k = 0; k < call->input_count; k++) {
            const SlotGradient *slot = gradient_of(w, &call->inputs[k]);
            leads_on |= slot && slot->is_needed;
        }
        for (int k = 0; leads_on && k < call->store_count; k++) {
            SlotGradient *slot = gradient_of(w, &call->stores[k]);
            if (slot)
                slot->is_needed = true;
        }
    }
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
        if (slot && slot->is_needed) {
            wrt[count] = inputs[i].name;
            sums[count++] = &slot->added;
        }
    }
    for (int i = 0; i < weight_count; i++) {
        const char *name = wrt[count] = weights->wrt.items[i];
        /* A call may be from before the session had a factor. */
        if (dict_get(&model_module(call->callee.model)->values, name) ||
            factor_in(call->overlay, name))
            sums[count++] = &weights->gradients[i].tensor;
    }

    Query query = {inputs, call->input_count, .feeds_any_value = true, .outputs = NO_OUTPUTS,
                   .wrt = {wrt, count}};
    seed_from_stores(w, scratch, call, &query);
    return query;
}

/* Only an overlay tells a weight from those that the file writes as Identities of it. So a call
 * that had none is learned from with one that changes nothing. */
static const SessionCall *as_it_runs_again(const Walkback *w, Arena *scratch,
                                           const SessionCall *call)
{
    WeightGradients *weights = dict_get(&w->by_model, call->callee.name);
    if (call->overlay || !weights || !weights->learner.overlay)
        return call;
    if (!weights->unchanged) {
        weights->unchanged = overlay_new(w->arena, &weights->learner.overlay->set);
        overlay_start_from_base(weights->unchanged, 0, scratch);
    }
    SessionCall *again = arena_copy(scratch, call, 1, sizeof *call);
    again->overlay = weights->unchanged;
    return again;
}

const SessionCall *backward_next(Walkback *w, Arena *scratch, Query *query)
{
    while (w->calls_done < w->calls.count) {
        const SessionCall *call = w->calls.items[w->calls_done++];
        arena_reset(scratch);
        *query = query_through(w, scratch, call);
        if (query->wrt.count > 0 && query->seed_count > 0)
            return as_it_runs_again(w, scratch, call);
    }
    return NULL;
}

void backward_add(Walkback *w, const Answer *answer)
{
    for (int i = 0; i < answer->gradient_count; i++)
        add_to(w->arena, w->sums[i], &answer->gradients[i].tensor, answer->gradients[i].name);
}

void backward_update(Walkback *w)
{
    for (int i = 0; w->pass->optimizer.kind && i < w->pass->model_count; i++) {
        WeightGradients *weights = &w->pass->weights[i];
        Tensor *gradients = ARENA_NEW(w->arena, Tensor, weights->wrt.count);
        for (int k = 0; k < weights->wrt.count; k++)
            gradients[k] = tensor_as(w->arena, &weights->gradients[k].tensor, DT_F32);
        learner_update(&weights->learner, gradients, 1);
        learner_require_finite(&weights->learner);
    }
}

static void publish(Transaction *t, void *context)
{
    Walkback *w = context;
    add_seeds(t, w);
    for (int i = 0; i < w->slots.count; i++) {
        const SlotGradient *slot = w->slots.items[i];
        if (slot->key.forward->closed || !slot->is_wanted)
            continue;
        TensorArray *array = accumulator(t, w, slot->key.forward);
        if (slot->added.data)
            tensor_array_write(&t->journal, array, slot->key.index, &slot->added);
    }
    int count = w->pass->optimizer.kind ? w->pass->model_count : 0;
    WeightChange *changes = ARENA_NEW(w->arena, WeightChange, count);
    for (int i = 0; i < count; i++)
        changes[i] = (WeightChange){w->pass->weights[i].callee, w->pass->weights[i].learner};
    if (count > 0)
        session_change_weights(t, changes, count);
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
    mark_needed(w);
    pass->call_count = w->calls.count;
    return w;
}

void backward_commit(Walkback *w)
{
    session_apply(w->session, w->arena, publish, w);
    w->committed = true;
}
