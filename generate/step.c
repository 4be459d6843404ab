/* What runs next. A step is a round, in which many sequences gain a token each, or a piece of one
 * prompt. */
#include "generate/sequence.h"
#include "runtime/cpu/pool.h"

enum { ROWS_BETWEEN_ROUNDS = 64 };

typedef struct {
    Generator *generator;
    Sequence *members[MOST_ROUND_ROWS];
    int count;
    int rows; /* of each */
    float *logits;
    char *scratch;
    Pick picks[MOST_ROUND_ROWS];
    bool has_pick[MOST_ROUND_ROWS];
} Step;

static int rows_left(const Sequence *s)
{
    return s->chain.length - s->chain.done;
}

static bool awaits_token(const Sequence *s)
{
    return can_run(s) && rows_left(s) <= 1;
}

/* The one that has waited longest for its next token, and the next of those with its weights. */
static void gather_round(Step *step)
{
    const Generator *g = step->generator;
    int most = g->decoder->keeps_rows_apart ? MOST_ROUND_ROWS : 1;
    const Sequence *leader = NULL;
    for (const Sequence *s = g->oldest; s; s = s->younger)
        if (awaits_token(s) && (!leader || s->last_step < leader->last_step))
            leader = s;
    for (Sequence *s = g->oldest; leader && s; s = s->younger) {
        if (!awaits_token(s) || s->spec.decoder != leader->spec.decoder)
            continue;
        int place = step->count;
        if (place == most) {
            place = 0;
            for (int i = 1; i < most; i++)
                place = step->members[i]->last_step > step->members[place]->last_step ? i : place;
            if (step->members[place]->last_step <= s->last_step)
                continue;
        }
        step->members[place] = s;
        step->count = MIN(step->count + 1, most);
    }
    step->rows = 1;
}

/* The shortest prompt and the oldest take turns, so that neither kind waits for long. */
static Sequence *next_prompt(const Generator *g)
{
    Sequence *best = NULL;
    for (Sequence *s = g->oldest; s; s = s->younger)
        if (can_run(s) && rows_left(s) > 1 &&
            (!best || (!g->favours_oldest && rows_left(s) < rows_left(best))))
            best = s;
    return best;
}

static void choose(Step *step)
{
    Generator *g = step->generator;
    gather_round(step);
    Sequence *s = next_prompt(g);
    if (!s || (step->count && g->rows_since_round >= ROWS_BETWEEN_ROUNDS)) {
        g->rows_since_round = 0;
        return;
    }
    chain_catch_up(g->cache, &s->chain);
    /* Where rows mix, what else runs must not decide how a prompt is divided. */
    bool is_brief = step->count && g->decoder->keeps_rows_apart;
    int most = !g->decoder->ports->past_count ? rows_left(s)
               : is_brief                     ? ROWS_BETWEEN_ROUNDS
                                              : MOST_PIECE_ROWS;
    step->members[0] = s;
    step->count = 1;
    step->rows = MIN(rows_left(s), most);
    g->rows_since_round = MIN(g->rows_since_round + MAX(step->rows, 8), ROWS_BETWEEN_ROUNDS);
    g->favours_oldest = !g->favours_oldest;
}

static void run_model(void *context)
{
    Step *step = context;
    const Decoder *decoder = step->members[0]->spec.decoder;
    Arena *arena = step->generator->step_memory;
    size_t workers = MIN(pool_size(), (size_t)step->count);
    step->scratch = arena_buffer(arena, workers, sampler_scratch_bytes(decoder->vocabulary));
    if (!decoder->cached) {
        Sequence *s = step->members[0];
        step->logits = decoder_run_ports(arena, decoder, s->chain.tokens, s->chain.done,
                                         s->chain.done + step->rows, &s->past)
                           .data;
        return;
    }
    CacheSpan spans[MOST_ROUND_ROWS];
    int32_t ids[MOST_PIECE_ROWS];
    for (int i = 0; i < step->count; i++) {
        const Chain *chain = &step->members[i]->chain;
        spans[i] = (CacheSpan){chain->numbers, (size_t)chain->done, (size_t)step->rows};
        memcpy(ids + i, chain->tokens + chain->done, (size_t)step->rows * sizeof *ids);
    }
    step->logits =
        decoder_run_cached(arena, decoder, ids, &(CacheView){spans, (size_t)step->count});
}

static void pick_token(void *context, size_t index, size_t worker)
{
    Step *step = context;
    int vocabulary = step->generator->decoder->vocabulary;
    step->has_pick[index] = sampler_pick(
        step->members[index]->sampler, step->logits + index * (size_t)vocabulary,
        step->scratch + worker * sampler_scratch_bytes(vocabulary), &step->picks[index]);
}

static void conclude(Step *step)
{
    Generator *g = step->generator;
    pthread_mutex_lock(&g->lock);
    uint64_t number = ++g->stats.steps;
    pthread_mutex_unlock(&g->lock);
    for (int i = 0; i < step->count; i++) {
        Sequence *s = step->members[i];
        chain_advance(g->cache, &s->chain, step->rows);
        s->computed_tokens = MIN(s->computed_tokens + step->rows, s->spec.prompt_length);
        s->last_step = number;
    }
    if (rows_left(step->members[0]) > 0)
        return;
    pool_enter();
    parallel_for((size_t)step->count, pick_token, step);
    pool_leave();
    for (int i = 0; i < step->count; i++) {
        if (step->has_pick[i]) {
            sequence_add(step->members[i], &step->picks[i]);
            continue;
        }
        Error err;
        fail_coded(&err, ERR_INTERNAL, "bad_logits",
                   "the model's logits for token %d are not finite",
                   step->members[i]->chain.length);
        sequence_fail(step->members[i], &err);
    }
}

Pace generator_step(Generator *g)
{
    generator_take_news(g);
    share_out_cache(g);
    Step step = {g};
    choose(&step);
    if (step.count == 0)
        return g->is_blocked ? PACE_LATER : generator_rest(g) ? PACE_DONE : PACE_NOW;
    Error err;
    if (attempt(run_model, &step, &err))
        conclude(&step);
    else if (err.kind != ERR_UNAVAILABLE || !make_room_for_step(step.members[0]))
        for (int i = 0; i < step.count; i++)
            sequence_fail(step.members[i], &err);
    arena_reset(g->step_memory);
    return g->is_blocked ? PACE_LATER : PACE_NOW;
}
