#include "ir/analysis/unroll.h"

#include <math.h>

#include "ir/graph/emit.h"
#include "ir/graph/walk.h"
#include "ir/ops/control/control.h"

enum { MOST_UNROLLED = 20000 }; /* expressions, beyond which no loop makes another trip */

typedef struct {
    Builder *b;
    ExprList decisions;
    int64_t allowance;
} Unroller;

/* A Loop or Scan on its way. */
typedef struct {
    Expr *body;
    Expr **params, **carried;
    int carried_count, result_count;
    ExprList *stacks; /* by result */
} Course;

static Expr *substitute(Unroller *u, Expr *root, const Map *replacements);

static Expr *call_function(Unroller *u, Expr *function, Expr *const *args)
{
    Arena *scratch = arena_child(u->b->arena);
    Map bound = {0};
    for (int i = 0; i < function_param_count(function); i++)
        map_put(scratch, &bound, function->args[i], args[i]);
    Expr *body = substitute(u, function_body(function), &bound);
    arena_free(scratch);
    return body;
}

static bool decide(Unroller *u, Expr *e, double *value)
{
    if (!is_known_scalar(e, value))
        return false;
    vec_push(u->b->arena, &u->decisions, e);
    return true;
}

/* The body has `lead` parameters before the call's values, which start at `first`. */
static Course start_course(Unroller *u, const Expr *call, Expr *const *args, int first, int lead)
{
    Arena *arena = u->b->arena;
    Expr **params = ARENA_NEW(arena, Expr *, lead + call->arg_count - first);
    for (int i = first; i < call->arg_count; i++)
        params[lead + i - first] = args[i];
    return (Course){args[first - 1],    params,
                    params + lead,      count_carried(call->op, call->attrs, call->arg_count),
                    result_count(call), ARENA_NEW(arena, ExprList, result_count(call))};
}

/* Returns what the body gives, or NULL if the loop has grown too long. */
static Expr *take_trip(Unroller *u, Course *course)
{
    Builder *b = u->b;
    if (u->allowance <= 0)
        return NULL;
    Expr *given = call_function(u, course->body, course->params);
    int first = result_count(given) - course->result_count;
    for (int i = 0; i < course->result_count; i++) {
        Expr *result = ir_result(b, given, first + i);
        if (i < course->carried_count)
            course->carried[i] = result;
        else
            vec_push(b->arena, &course->stacks[i],
                     ir_call(b, OP(Unsqueeze), NULL, (Expr *[]){result, IR_INTS(b, 0)}, 2, 1));
    }
    return given;
}

static Expr *finish_course(Builder *b, const Course *course)
{
    Expr **results = ARENA_NEW(b->arena, Expr *, course->result_count);
    for (int i = 0; i < course->result_count; i++) {
        const ExprList *stack = &course->stacks[i];
        if (i >= course->carried_count && !stack->count)
            return NULL;
        results[i] =
            stack->count ? ir_concat(b, stack->items, stack->count, 0) : course->carried[i];
    }
    return course->result_count == 1 ? results[0] : ir_tuple(b, results, course->result_count);
}

static Expr *unroll_loop(Unroller *u, const Expr *call, Expr *const *args)
{
    Course course = start_course(u, call, args, LOOP_FIRST_VALUE, 2);
    double limit = INFINITY, going = true;
    if ((args[0] && !decide(u, args[0], &limit)) || (args[1] && !decide(u, args[1], &going)))
        return NULL;
    course.params[1] = ir_scalar(u->b, DT_BOOL, true);
    for (int trip = 0; going != 0 && trip < limit; trip++) {
        course.params[0] = ir_scalar(u->b, DT_I64, trip);
        Expr *given = take_trip(u, &course);
        if (!given || !decide(u, ir_result(u->b, given, 0), &going))
            return NULL;
    }
    return finish_course(u->b, &course);
}

static Expr *row_of(Builder *b, Expr *x, int row)
{
    return ir_call(b, OP(Gather), NULL, (Expr *[]){x, ir_scalar(b, DT_I64, row)}, 2, 1);
}

/* Whether all trips are like the one just taken: it handed on what it got, and knew nothing of
 * its slices but their types. */
static bool repeats_itself(const Course *course, Expr *const *started, int scanned_count)
{
    for (int i = 0; i < course->carried_count; i++) {
        const Expr *carried = course->carried[i];
        while (carried != started[i] && is_call(carried, OP(Identity)))
            carried = carried->args[0];
        if (carried != started[i])
            return false;
    }
    for (int i = 0; i < scanned_count; i++)
        if (course->carried[course->carried_count + i]->type.value)
            return false;
    for (int i = course->carried_count; i < course->result_count; i++)
        if (course->stacks[i].items[0]->type.shape.rank == UNKNOWN_RANK)
            return false;
    return true;
}

static void repeat_first_trip(Builder *b, Course *course, int64_t trips)
{
    for (int i = course->carried_count; i < course->result_count; i++) {
        Expr **first = course->stacks[i].items;
        int64_t repeats[MAX_RANK];
        for (int axis = 0; axis < MAX_RANK; axis++)
            repeats[axis] = axis ? 1 : trips;
        Expr *args[] = {*first, ir_ints(b, repeats, (*first)->type.shape.rank)};
        *first = ir_call(b, OP(Expand), NULL, args, 2, 1);
    }
}

static Expr *unroll_scan(Unroller *u, const Expr *call, Expr *const *args)
{
    Course course = start_course(u, call, args, SCAN_FIRST_VALUE, 0);
    Expr *const *scanned = args + SCAN_FIRST_VALUE + course.carried_count;
    double trips;
    if (!scan_input_count(call->attrs) ||
        !decide(u, row_of(u->b, ir_call(u->b, OP(Shape), NULL, scanned, 1, 1), 0), &trips))
        return NULL;
    for (int trip = 0; trip < trips; trip++) {
        for (int i = 0; i < scan_input_count(call->attrs); i++)
            course.carried[course.carried_count + i] = row_of(u->b, scanned[i], trip);
        if (!take_trip(u, &course))
            return NULL;
        if (trip == 0 &&
            repeats_itself(&course, args + SCAN_FIRST_VALUE, scan_input_count(call->attrs))) {
            repeat_first_trip(u->b, &course, (int64_t)trips);
            break;
        }
    }
    return finish_course(u->b, &course);
}

static Expr *rebuild(Unroller *u, const Expr *e, Expr *const *args)
{
    double condition;
    Expr *unrolled = NULL;
    Names outer_origin = u->b->origin;
    u->b->origin = e->origin;
    if (is_call(e, OP(If)) && decide(u, args[0], &condition))
        unrolled = call_function(u, args[condition != 0 ? 1 : 2], args + IF_FIRST_VALUE);
    else if (is_call(e, OP(Loop)))
        unrolled = unroll_loop(u, e, args);
    else if (is_call(e, OP(Scan)))
        unrolled = unroll_scan(u, e, args);
    u->b->origin = outer_origin;
    return unrolled ? unrolled : ir_with_args(u->b, e, args);
}

static Expr *substitute(Unroller *u, Expr *root, const Map *replacements)
{
    Arena *scratch = arena_child(u->b->arena);
    Walk walk = ir_walk(scratch, root, 0);
    Expr **made = walk.order.items;
    u->allowance -= walk.order.count;
    for (int i = 0; i < walk.order.count; i++) {
        const int *places = walk.arg_places.items[i];
        if (!places) {
            Expr *replacement = map_get(replacements, made[i]);
            made[i] = replacement ? replacement : made[i];
            continue;
        }
        Expr **args = ARENA_NEW(scratch, Expr *, made[i]->arg_count);
        for (int k = 0; k < made[i]->arg_count; k++)
            args[k] = places[k] < 0 ? NULL : made[places[k]];
        made[i] = rebuild(u, made[i], args);
    }
    root = made[walk.order.count - 1];
    arena_free(scratch);
    return root;
}

Unrolled ir_unroll(Builder *b, Expr *root, const Map *replacements)
{
    Unroller u = {b, .allowance = MOST_UNROLLED};
    root = substitute(&u, root, replacements);
    return (Unrolled){root, ir_tuple(b, u.decisions.items, u.decisions.count)};
}
