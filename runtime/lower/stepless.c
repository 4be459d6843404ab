#include "runtime/lower/stepless.h"

typedef VEC(const char *) NameList;

static bool is_computed(const Walk *walk, int place)
{
    ExprKind kind = place < 0 ? EXPR_CONSTANT : walk->order.items[place]->kind;
    return kind == EXPR_CALL || kind == EXPR_TUPLE_GET_ITEM;
}

static void lend_steps(const Walk *walk, Step **steps)
{
    for (int i = walk->order.count - 1; i >= 0; i--)
        for (int k = 0; is_computed(walk, i) && k < walk->order.items[i]->arg_count; k++) {
            int arg = walk->arg_places.items[i][k];
            if (is_computed(walk, arg) && !steps[arg])
                steps[arg] = steps[i];
        }
    for (int i = 0; i < walk->order.count; i++)
        for (int k = 0; is_computed(walk, i) && k < walk->order.items[i]->arg_count; k++) {
            int arg = walk->arg_places.items[i][k];
            if (is_computed(walk, arg) && !steps[i])
                steps[i] = steps[arg];
        }
}

void credit_stepless_calls(Arena *arena, Arena *scratch, const Schedule *schedule, const Walk *walk,
                           Step **steps)
{
    Map credited = {0}, gains = {0};
    for (int i = 0; i < schedule->steps.count; i++) {
        Names origin = schedule->steps.items[i]->info.origin;
        for (int k = 0; k < origin.count; k++)
            map_put_int(scratch, &credited, origin.items[k], true);
    }
    lend_steps(walk, steps);
    for (int i = 0; i < walk->order.count; i++) {
        Names origin = walk->order.items[i]->origin;
        for (int k = 0; steps[i] && k < origin.count; k++) {
            if (map_get(&credited, origin.items[k]))
                continue;
            map_put_int(scratch, &credited, origin.items[k], true);
            if (!map_get(&gains, steps[i]))
                map_put(scratch, &gains, steps[i], ARENA_NEW(scratch, NameList, 1));
            NameList *names = map_get(&gains, steps[i]);
            vec_push(scratch, names, origin.items[k]);
        }
    }
    for (int i = 0; i < schedule->steps.count; i++) {
        NameList *names = map_get(&gains, schedule->steps.items[i]);
        Names *origin = &schedule->steps.items[i]->info.origin;
        if (!names)
            continue;
        /* A step's own node stays last, for errors to name. */
        for (int k = 0; k < origin->count; k++)
            vec_push(scratch, names, origin->items[k]);
        *origin = (Names){arena_copy(arena, names->items, (size_t)names->count, sizeof(char *)),
                          names->count};
    }
}
