/* Each value that is not finite takes its cause from an argument that is not, or else is a cause
 * itself. So a trail ends at a finite value, as a mask's does at the softmax.
 *
 * A float16 value is held in float32, and turns infinite only where it is narrowed. For the trail
 * it counts as infinite once it is too large for its own type. */
#include "runtime/inspect/non_finite.h"

#include <math.h>

#include "ir/graph/walk.h"
#include "ir/value/convert.h"
#include "runtime/model/model.h"

typedef struct {
    const char *name; /* of the first of the file's values that it shows in; NULL until then */
    int64_t time;
    bool is_literal; /* written in the model or the request, and not the fruit of arithmetic */
} Cause;

typedef struct {
    unsigned kinds;
    Cause *cause;
    uint64_t hash; /* of the elements */
} Taint;

typedef struct {
    Arena *arena;
    Map items;    /* from the name of a node with several results to an ExprList of them */
    Map halves;   /* the names of the nodes that give float16 */
    Dict guarded; /* the names of softmaxes whose NaNs the model looks for */
    /* Within a plan values are known by their Call. Between plans, as into a Loop and from trip to
     * trip, they are known by their name or their elements. */
    Dict by_call, by_name, by_hash;
    int64_t clock;
    const Cause *first;
} Tracer;

static const double float16_overflow = 65520;

static unsigned kinds_from(const Tensor *tensor, double limit)
{
    enum { BLOCK = 512 };
    unsigned kinds = 0;
    int64_t count = tensor_count(tensor);
    for (int64_t i = 0; dtype_in(tensor->dtype, CONTAINER_TYPES) && i < count; i++)
        kinds |= kinds_from(tensor_items(tensor)[i], limit);
    if (!dtype_in(tensor->dtype, FLOAT_TYPES | MINIFLOAT_TYPES))
        return kinds;
    double numbers[BLOCK];
    for (int64_t done = 0; done < count; done += BLOCK) {
        int64_t length = MIN(count - done, BLOCK);
        convert_elements(DT_F64, numbers, tensor->dtype,
                         (const char *)tensor->data + (size_t)done * dtype_size(tensor->dtype),
                         length);
        for (int64_t i = 0; i < length; i++)
            if (isnan(numbers[i]) || fabs(numbers[i]) >= limit)
                kinds |= isnan(numbers[i]) ? HAS_NAN
                         : numbers[i] > 0  ? HAS_POSITIVE_INFINITY
                                           : HAS_NEGATIVE_INFINITY;
    }
    return kinds;
}

unsigned non_finite_kinds(const Tensor *tensor)
{
    return kinds_from(tensor, INFINITY);
}

static uint64_t hash_of(const Tensor *tensor)
{
    return hash_bytes(tensor->dtype, tensor->data, tensor_bytes(tensor));
}

/* Loops slice and stack along the first axis, so the first row that is not finite is a key too. */
static uint64_t row_hash_of(const Tensor *tensor)
{
    Tensor row = *tensor;
    if (row.shape.rank > 0)
        row.shape.dims[0] = 1;
    while (!non_finite_kinds(&row))
        row.data = (char *)row.data + tensor_bytes(&row);
    return hash_of(&row);
}

static void *get_by_number(const Dict *dict, uint64_t key)
{
    return dict_get_bytes(dict, &key, sizeof key);
}

static void put_by_number(Tracer *t, Dict *dict, uint64_t key, void *value)
{
    dict_put_bytes(t->arena, dict, arena_copy(t->arena, &key, 1, sizeof key), sizeof key, value);
}

static Cause *new_cause(Tracer *t, bool is_literal)
{
    return arena_copy(t->arena, &(Cause){NULL, t->clock++, is_literal}, 1, sizeof(Cause));
}

static Cause *cause_of_copy(const Tracer *t, const char *name, const Tensor *tensor)
{
    uint64_t hash = hash_of(tensor);
    const Taint *named = name ? dict_get(&t->by_name, name) : NULL;
    Cause *cause = named && named->hash == hash ? named->cause : get_by_number(&t->by_hash, hash);
    return cause ? cause : get_by_number(&t->by_hash, row_hash_of(tensor));
}

static Taint taint_of_argument(Tracer *t, const Expr *arg, const Tensor *tensor)
{
    bool is_item = arg->kind == EXPR_TUPLE_GET_ITEM;
    const Taint *made = get_by_number(&t->by_call, (is_item ? arg->args[0] : arg)->serial);
    if (made)
        return made[is_item ? arg->index : 0];
    Taint taint = {tensor ? non_finite_kinds(tensor) : 0};
    if (taint.kinds && !is_constant(arg))
        taint.cause = cause_of_copy(t, arg->name, tensor);
    if (taint.kinds && !taint.cause)
        taint.cause = new_cause(t, true);
    return taint;
}

/* Where a mask meets scores that overflowed, the scores are to blame. */
enum { LITERAL_INFINITY = 1, NEGATIVE_INFINITY, POSITIVE_INFINITY, NOT_A_NUMBER };

static int gravity(const Taint *taint)
{
    return !taint->kinds                          ? 0
           : taint->kinds & HAS_NAN               ? NOT_A_NUMBER
           : taint->cause->is_literal             ? LITERAL_INFINITY
           : taint->kinds & HAS_POSITIVE_INFINITY ? POSITIVE_INFINITY
                                                  : NEGATIVE_INFINITY;
}

static Taint gravest_argument(Tracer *t, const StepReport *step)
{
    Taint gravest = {0};
    for (int i = 0; i < step->call->arg_count; i++) {
        const Expr *arg = step->call->args[i];
        if (!arg || arg->kind == EXPR_FUNCTION)
            continue;
        Taint taint = taint_of_argument(t, arg, step->args ? step->args[i] : NULL);
        int lead = gravity(&taint) - gravity(&gravest);
        if (lead > 0 ||
            (lead == 0 && taint.cause && gravest.cause && taint.cause->time < gravest.cause->time))
            gravest = taint;
    }
    return gravest;
}

static bool calls_functions(const Expr *call)
{
    for (int i = 0; i < call->arg_count; i++)
        if (call->args[i] && call->args[i]->kind == EXPR_FUNCTION)
            return true;
    return false;
}

static Cause *cause_of_result(Tracer *t, const Expr *call, const Tensor *result, unsigned kinds,
                              const Taint *argument)
{
    Cause *inside = calls_functions(call) ? cause_of_copy(t, NULL, result) : NULL;
    if (inside)
        return inside;
    bool overflows_beside_mask = call->op->fusion == FUSE_ELEMENTWISE &&
                                 gravity(argument) == LITERAL_INFINITY &&
                                 argument->kinds == HAS_NEGATIVE_INFINITY &&
                                 kinds == (HAS_NEGATIVE_INFINITY | HAS_POSITIVE_INFINITY);
    if (argument->kinds && !overflows_beside_mask)
        return argument->cause;
    return new_cause(t, call->op == OP(ConstantOfShape));
}

static void blame(Tracer *t, const Cause *cause)
{
    if (!t->first || cause->time < t->first->time)
        t->first = cause;
}

/* `name` is NULL for what is only a part of a node's work, which may deal with its own NaNs. */
static void note(Tracer *t, const char *name, const Tensor *tensor, Taint *taint, bool follows_mask)
{
    taint->hash = hash_of(tensor);
    if (non_finite_kinds(tensor)) {
        put_by_number(t, &t->by_hash, taint->hash, taint->cause);
        put_by_number(t, &t->by_hash, row_hash_of(tensor), taint->cause);
    }
    if (!name)
        return;
    dict_put(t->arena, &t->by_name, name, taint);
    if (!taint->cause->name)
        taint->cause->name = name;
    if (taint->kinds & HAS_NAN && !(follows_mask && dict_get(&t->guarded, name)))
        blame(t, taint->cause);
}

static const char *result_name(const Tracer *t, const Expr *call, int index)
{
    if (result_count(call) == 1)
        return call->name;
    const ExprList *items = call->origin.count ? map_get(&t->items, call->origin.items[0]) : NULL;
    for (int i = 0; items && i < items->count; i++)
        if (items->items[i]->index == index && items->items[i]->args[0]->op == call->op)
            return items->items[i]->name;
    return NULL;
}

static void trace_step(Run *run, const StepReport *step)
{
    Tracer *t = run->context;
    if (!step->result_count)
        return;
    Taint *taints = get_by_number(&t->by_call, step->call->serial), argument;
    if (!taints) {
        taints = ARENA_NEW(t->arena, Taint, step->result_count);
        put_by_number(t, &t->by_call, step->call->serial, taints);
    }
    Names origin = step->call->origin;
    bool is_half = origin.count && !calls_functions(step->call) &&
                   map_get(&t->halves, origin.items[origin.count - 1]);
    bool knows_argument = false;
    for (int i = 0; i < step->result_count; i++) {
        const Tensor *result = &step->results[i];
        taints[i] = (Taint){kinds_from(result, is_half ? float16_overflow : INFINITY)};
        if (!taints[i].kinds)
            continue;
        if (!knows_argument)
            argument = gravest_argument(t, step);
        knows_argument = true;
        taints[i].cause = cause_of_result(t, step->call, result, taints[i].kinds, &argument);
        note(t, result_name(t, step->call, i), result, &taints[i],
             argument.kinds == HAS_NEGATIVE_INFINITY);
    }
}

static void index_model(Tracer *t, const Module *module)
{
    Walk walk = ir_walk(t->arena, module->main, WALK_FUNCTIONS);
    for (int i = 0; i < walk.order.count; i++) {
        Expr *e = walk.order.items[i];
        /* As PyTorch exports attention: a row that is masked throughout is NaN, and then zeroed. */
        if (is_call(e, OP(IsNaN)) && is_call(e->args[0], OP(Softmax)) && e->args[0]->name)
            dict_put(t->arena, &t->guarded, e->args[0]->name, e);
        if (e->name && e->origin.count && e->type.dtype == DT_F16)
            map_put(t->arena, &t->halves, e->origin.items[0], e);
        if (e->kind != EXPR_TUPLE_GET_ITEM || !e->name || !e->origin.count)
            continue;
        ExprList *items = map_get(&t->items, e->origin.items[0]);
        if (!items)
            map_put(t->arena, &t->items, e->origin.items[0],
                    items = ARENA_NEW(t->arena, ExprList, 1));
        vec_push(t->arena, items, e);
    }
}

static void note_input(Tracer *t, const NamedTensor *input)
{
    Taint taint = {non_finite_kinds(&input->tensor)};
    if (!taint.kinds)
        return;
    taint.cause = new_cause(t, taint.kinds == HAS_NEGATIVE_INFINITY);
    note(t, input->name, &input->tensor, arena_copy(t->arena, &taint, 1, sizeof taint), false);
}

static void note_output(Tracer *t, const NamedTensor *output)
{
    if (!non_finite_kinds(&output->tensor))
        return;
    Cause *cause = cause_of_copy(t, output->name, &output->tensor);
    cause = cause ? cause : new_cause(t, true);
    cause->name = cause->name ? cause->name : output->name;
    blame(t, cause);
}

const char *first_non_finite(Model *model, const Query *query, const Run *like)
{
    Tracer t = {arena_child(like->arena)};
    index_model(&t, model_module(model));
    for (int i = 0; i < query->input_count; i++)
        note_input(&t, &query->inputs[i]);
    Query plain = *query;
    plain.has_opt_level = true;
    plain.opt_level = 0;
    Run run = *like;
    run.observe = trace_step;
    run.context = &t;
    Answer answer = model_run(t.arena, model, &plain, &run);
    for (int i = 0; i < answer.output_count; i++)
        note_output(&t, &answer.outputs[i]);
    const char *name = t.first ? t.first->name : NULL;
    arena_free(t.arena);
    return name;
}
