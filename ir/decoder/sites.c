#include "ir/decoder/sites.h"

#include <math.h>

#include "ir/ops/attention/cached_attention.h"

enum { HIDING_SCORE = -1000 }; /* exporters hide a key with -10000, -65504, -FLT_MAX or -inf */

static const float past_number = 0.25F;

typedef VEC(int) Places;

typedef struct {
    Probes *p;
    const Sites *sites;
    Arena *arena;
    int end;
    Places entries, pasts, lengths; /* what it reads */
    CachedLayer layer;
} Candidate;

static void gather_inputs(Candidate *c)
{
    const Walk *walk = &c->p->walk;
    Places pending = {0};
    Map seen = {0};
    vec_push(c->arena, &pending, c->end);
    while (pending.count) {
        int place = pending.items[--pending.count];
        const Expr *e = walk->order.items[place];
        if (e->kind == EXPR_VAR)
            vec_push(c->arena, &c->pasts, place);
        for (int k = 0; k < e->arg_count; k++) {
            int arg = walk->arg_places.items[place][k];
            if (arg < 0 || c->p->sources[arg] == FROM_WEIGHTS || map_get(&seen, e->args[k]))
                continue;
            map_put_int(c->arena, &seen, e->args[k], true);
            Places *list = c->sites->is_inside[arg]            ? &pending
                           : c->p->sources[arg] == FROM_TOKENS ? &c->entries
                                                               : &c->lengths;
            vec_push(c->arena, list, arg);
        }
    }
    require(c->entries.count == 3, "it does not take just queries, keys and values");
    for (int i = 0; i < 4; i++) {
        int place = i < 3 ? c->entries.items[i] : c->end;
        require(row_axis(c->p, place) >= 0 &&
                    dtype_in(walk->order.items[place]->type.dtype, FLOAT_TYPES),
                "%s is not a row of floats for each token", probed_name(c->p, place));
    }
}

/* The shape is that of `typed`, and so is the element type. */
static void give(Candidate *c, Map *given, const Expr *typed, float *numbers)
{
    Tensor *tensor = ARENA_NEW(c->arena, Tensor, 1);
    *tensor = tensor_as(c->arena, &(Tensor){DT_F32, typed->type.shape, numbers}, typed->type.dtype);
    map_put(c->arena, given, typed, tensor);
}

static float *filled(Candidate *c, size_t count, float number)
{
    float *numbers = arena_buffer(c->arena, count, sizeof(float));
    for (size_t i = 0; i < count; i++)
        numbers[i] = number;
    return numbers;
}

static void give_all(Candidate *c, Map *given, const Expr *typed, float number)
{
    give(c, given, typed, filled(c, (size_t)shape_count(&typed->type.shape), number));
}

static void give_each(Candidate *c, Map *given, ProbeKind kind, Places places, float number)
{
    for (int i = 0; i < places.count; i++)
        give_all(c, given, c->p->at[kind].typed[places.items[i]], number);
}

static const float *evaluate(Candidate *c, ProbeKind kind, Expr *typed, const Map *given)
{
    /* Layers share their masks, which the probe then keeps. */
    for (int i = 0; i < c->lengths.count; i++)
        if (c->p->at[kind].typed[c->lengths.items[i]]->type.dtype != DT_TUPLE)
            probed_value(c->p, kind, c->lengths.items[i]);
    return tensor_as(c->arena, probe_evaluate(c->arena, &c->p->at[kind], typed, given), DT_F32)
        .data;
}

static bool is_outside(const Expr *e, void *outside)
{
    return e->type.value || map_get(outside, e);
}

/* The one Call of that operator on the site's way to `typed`. */
static Expr *only_call(Candidate *c, ProbeKind kind, Expr *typed, const Op *op)
{
    Map outside = {0};
    const Places *lists[] = {&c->entries, &c->lengths};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (int k = 0; k < lists[i]->count; k++)
            map_put_int(c->arena, &outside, c->p->at[kind].typed[lists[i]->items[k]], true);
    Walk walk = ir_walk_until(c->arena, typed, 0, is_outside, &outside);
    Expr *found = NULL;
    for (int i = 0; i < walk.order.count; i++) {
        if (walk.arg_places.items[i] && is_call(walk.order.items[i], op)) {
            require(!found, "it has more than one %s where attention has one", op->name);
            found = walk.order.items[i];
        }
    }
    require(found, "it has no %s", op->name);
    return found;
}

static Expr *scores_of(Candidate *c, ProbeKind kind)
{
    return only_call(c, kind, c->p->at[kind].typed[c->end], OP(Softmax))->args[0];
}

/* What the softmax gets for a query's own key, if every number of both is the same. */
static double own_score(Candidate *c, Expr *scores, float number)
{
    Map given = {0};
    give_each(c, &given, PROBE_NEAR, c->entries, number);
    give_each(c, &given, PROBE_NEAR, c->pasts, number);
    return evaluate(c, PROBE_NEAR, scores, &given)[shape_count(&scores->type.shape) - 1];
}

static void read_scale(Candidate *c)
{
    Expr *scores = scores_of(c, PROBE_NEAR);
    const Expr *product = only_call(c, PROBE_NEAR, scores, OP(MatMul));
    const Shape *factor = &product->args[0]->type.shape;
    require(factor->rank >= 2 && shape_count(&scores->type.shape) > 0, "it has no heads");
    int64_t size = factor->dims[factor->rank - 1 - !!attr_int(product->attrs, "transA", 0)];
    double scale = own_score(c, scores, 0x1p-8F) * 0x1p16 / (double)size;
    double usual = 1 / sqrt((double)size);
    require(scale > 0x1p-12 && scale < 0x1p12, "its scores are not products of queries and keys");
    scale = fabs(scale / usual - 1) < 1e-5 ? usual : scale;

    double largest = own_score(c, scores, 0x1p12F);
    double cap = largest < scale * (double)size * 0x1p23 ? largest : 0;
    for (int number = 1; number <= 16; number *= 2) {
        double raw = scale * (double)size * number * number;
        double expected = cap ? cap * tanh(raw / cap) : raw;
        require(fabs(own_score(c, scores, (float)number) / expected - 1) < 2e-3,
                "its scores are neither scaled nor softly capped products");
    }
    c->layer =
        (CachedLayer){.key_size = (size_t)size, .scale = (float)scale, .softcap = (float)cap};
}

static const float *scores_of_ones(Candidate *c, ProbeKind kind, Expr *scores)
{
    Map given = {0};
    give_all(c, &given, only_call(c, kind, scores, OP(MatMul)), 1);
    return evaluate(c, kind, scores, &given);
}

static void check_factors(Candidate *c)
{
    for (int i = 0; i < c->lengths.count; i++) {
        int place = c->lengths.items[i];
        require(!dtype_in(c->p->walk.order.items[place]->type.dtype, FLOAT_TYPES) ||
                    grows_with_past(c->p, place) ||
                    tensor_equal(probed_value(c->p, PROBE_NEAR, place),
                                 probed_value(c->p, PROBE_FAR, place)),
                "%s changes it with the position", probed_name(c->p, place));
    }
}

/* With equal products the scores show the mask, and the far probe is where a window shows. */
static void read_window(Candidate *c)
{
    const Probe *far = &c->p->at[PROBE_FAR];
    Expr *scores = scores_of(c, PROBE_FAR);
    const Shape *shape = &scores->type.shape;
    size_t rows = (size_t)far->rows, keys = (size_t)far->past + rows;
    require(shape->rank >= 2 && shape->dims[shape->rank - 1] == (int64_t)keys &&
                shape->dims[shape->rank - 2] == far->rows,
            "its softmax is not over the past and the new keys");
    Expr *near = scores_of(c, PROBE_NEAR);
    float seen = scores_of_ones(c, PROBE_NEAR, near)[shape_count(&near->type.shape) - 1];
    const float *mask = scores_of_ones(c, PROBE_FAR, scores);
    size_t hidden = 0;
    while (hidden < keys && mask[(rows - 1) * keys + hidden] < HIDING_SCORE)
        hidden++;
    c->layer.window = hidden ? keys - hidden : 0;
    for (size_t row = 0; row < (size_t)shape_count(shape) / keys; row++, mask += keys) {
        size_t position = keys - rows + row % rows, first = first_seen_key(&c->layer, position);
        for (size_t key = 0; key < keys; key++)
            require(key >= first && key <= position ? mask[key] == seen : mask[key] < HIDING_SCORE,
                    "it adds a bias to its scores, or its mask is not a causal window");
    }
}

static size_t width_of(const Candidate *c, int place)
{
    return (size_t)shape_count(probed_shape(c->p, PROBE_SINGLE, place));
}

/* The same numbers of the long probe, as [rows, width]. */
static float *by_rows(Candidate *c, int place, const float *numbers)
{
    const Shape *shape = probed_shape(c->p, PROBE_LONG, place);
    int axis = row_axis(c->p, place);
    size_t rows = (size_t)shape->dims[axis], width = width_of(c, place);
    size_t inner = (size_t)shape_span(shape, axis + 1, shape->rank);
    float *ordered = ARENA_NEW(c->arena, float, rows *width);
    for (size_t i = 0; i < rows * width; i++)
        ordered[i / inner % rows * width + i / inner / rows * inner + i % inner] = numbers[i];
    return ordered;
}

/* Sets the heads, if values of these widths can be its queries, keys and values. */
static bool fit_heads(Candidate *c, const int places[3])
{
    CachedLayer *layer = &c->layer;
    layer->heads = width_of(c, places[0]) / layer->key_size;
    layer->key_heads = width_of(c, places[1]) / layer->key_size;
    if (!layer->heads || !layer->key_heads || layer->heads % layer->key_heads)
        return false;
    layer->value_size = width_of(c, places[2]) / layer->key_heads;
    return width_of(c, places[0]) == layer->heads * layer->key_size &&
           width_of(c, places[1]) == layer->key_heads * layer->key_size &&
           width_of(c, places[2]) == layer->key_heads * layer->value_size &&
           width_of(c, c->end) == layer->heads * layer->value_size;
}

static bool gives(Candidate *c, const float *const heads[3], const float *wanted, float magnitude)
{
    const Probe *probe = &c->p->at[PROBE_LONG];
    size_t rows = (size_t)probe->rows, count = rows * width_of(c, c->end);
    float *page = filled(c, c->layer.key_heads * page_head_floats(&c->layer), past_number);
    float *got = ARENA_NEW(c->arena, float, count);
    CacheSpan span = {&page, (size_t)probe->past, rows};
    attend_to_cache(c->arena, &c->layer, &(CacheView){&span, 1}, rows, heads, got);
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(got[i] - wanted[i]) < 0.01F * magnitude))
            return false;
    return true;
}

static double sum_of_squares(const float *numbers, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)numbers[i] * numbers[i];
    return sum;
}

/* A present must be its past and the new keys or values, or as much of that as the window sees.
 * Their squares tell which it holds, in whatever order. */
static void check_present(Candidate *c, int past, const Map *given, const double squares[2])
{
    const Probes *p = c->p;
    const Probe *far = &p->at[PROBE_FAR], *longer = &p->at[PROBE_LONG];
    const Expr *var = p->walk.order.items[past];
    int present = walk_place(&p->walk, map_get(&p->presents, var));
    int64_t width = shape_count(probed_shape(p, PROBE_NEAR, past)) / p->at[PROBE_NEAR].past;
    int64_t needed = c->layer.window ? (int64_t)c->layer.window - 1 : far->past + far->rows;
    require(shape_count(probed_shape(p, PROBE_FAR, present)) >= needed * width,
            "what replaces '%s' drops keys that its mask would show", var->name);
    int64_t count = shape_count(probed_shape(p, PROBE_LONG, present));
    if (count < (longer->past + longer->rows) * width)
        return;
    double added =
        sum_of_squares(evaluate(c, PROBE_LONG, longer->typed[present], given), (size_t)count) -
        (double)(longer->past * width) * past_number * past_number;
    require(fabs(added / squares[0] - 1) < 1e-3 || fabs(added / squares[1] - 1) < 1e-3 ||
                fabs(added / (squares[0] + squares[1]) - 1) < 1e-3,
            "what replaces '%s' is not it and the new keys or values", var->name);
}

/* Tries each way to name the three. The past is all one number, so its layout does not matter. */
static void tell_heads_apart(Candidate *c, Site *site)
{
    const Probe *probe = &c->p->at[PROBE_LONG];
    float magnitude = sqrtf(6 / (c->layer.scale * sqrtf((float)c->layer.key_size)));
    uint32_t state = 1;
    Map given = {0};
    const float *entries[3];
    for (int i = 0; i < 3; i++) {
        int place = c->entries.items[i];
        size_t count = (size_t)probe->rows * width_of(c, place);
        float *numbers = ARENA_NEW(c->arena, float, count);
        for (size_t k = 0; k < count; k++) {
            state = state * 1664525 + 1013904223;
            numbers[k] = magnitude * ((float)(state >> 8) * 0x1p-23F - 1);
        }
        give(c, &given, probe->typed[place], numbers);
        const Tensor *rounded = map_get(&given, probe->typed[place]);
        entries[i] = by_rows(c, place, tensor_as(c->arena, rounded, DT_F32).data);
    }
    give_each(c, &given, PROBE_LONG, c->pasts, past_number);
    const float *wanted = by_rows(c, c->end, evaluate(c, PROBE_LONG, probe->typed[c->end], &given));
    for (int way = 0; way < 6; way++) {
        int query = way / 2, key = (query + 1 + way % 2) % 3,
            order[] = {query, key, 3 - query - key};
        const float *heads[3];
        for (int i = 0; i < 3; i++) {
            site->heads[i] = c->entries.items[order[i]];
            heads[i] = entries[order[i]];
        }
        if (!fit_heads(c, site->heads) || !gives(c, heads, wanted, magnitude))
            continue;
        double squares[2];
        for (int i = 1; i < 3; i++)
            squares[i - 1] =
                sum_of_squares(heads[i], (size_t)probe->rows * width_of(c, site->heads[i]));
        for (int i = 0; i < c->pasts.count; i++)
            check_present(c, c->pasts.items[i], &given, squares);
        return;
    }
    raise_error(ERR_INVALID, "it does not compute causal attention");
}

typedef struct {
    Candidate candidate;
    Site *site;
} Matching;

static void match(void *context)
{
    Matching *m = context;
    gather_inputs(&m->candidate);
    read_scale(&m->candidate);
    check_factors(&m->candidate);
    read_window(&m->candidate);
    tell_heads_apart(&m->candidate, m->site);
    m->site->layer = m->candidate.layer;
}

static void add_site(Probes *p, Sites *sites, int end)
{
    Matching m = {{p, sites, arena_child(p->b.arena), end}, ARENA_NEW(p->b.arena, Site, 1)};
    Error err;
    if (!attempt(match, &m, &err)) {
        fail_within(&err, "the attention that ends in %s", probed_name(p, end));
        raise_again(&err);
    }
    arena_free(m.candidate.arena);
    CachedLayer *layer = &m.site->layer;
    layer->offset = sites->page_floats;
    sites->page_floats += layer->key_heads * page_head_floats(layer);
    sites->ending_at[end] = m.site;
}

/* A reduction over the keys, as in a guard against NaN, is still a part of the site. */
static bool can_end_site(const Expr *e)
{
    return e->kind == EXPR_TUPLE_GET_ITEM || is_call(e, OP(MatMul)) ||
           (e->kind == EXPR_CALL && !e->op->eval);
}

Sites sites_find(Probes *p)
{
    const Walk *walk = &p->walk;
    Sites sites = {ARENA_NEW(p->b.arena, const Site *, walk->order.count),
                   ARENA_NEW(p->b.arena, bool, walk->order.count)};
    for (int i = 0; i <= p->logits; i++) {
        const Expr *e = walk->order.items[i];
        if (p->sources[i] != FROM_TOKENS)
            continue;
        bool grows = grows_with_past(p, i), follows = false;
        const DecoderInput *input = map_get(&p->inputs, e);
        require(!input || input->role != INPUT_PAST || grows,
                "its input '%s' is a state of fixed size", e->name);
        for (int k = 0; k < e->arg_count; k++)
            follows |= e->args[k] && sites.is_inside[walk->arg_places.items[i][k]];
        if (follows && !grows && can_end_site(e))
            add_site(p, &sites, i);
        else
            sites.is_inside[i] = grows || follows;
    }
    require(sites.page_floats && !sites.is_inside[p->logits], "its past is not read by attention");
    return sites;
}
