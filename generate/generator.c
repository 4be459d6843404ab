/* A sequence's life, and the handing of its tokens to its reader. room.c decides who has the
 * cache, and step.c what runs. */
#include <inttypes.h>

#include "generate/sequence.h"
#include "ir/support/clock.h"
#include "ir/support/ledger.h"

static const size_t usual_cache_bytes = (size_t)1 << 30;

Generator *generator_new(Arena *arena, const Decoder *decoder, size_t cache_bytes)
{
    size_t context_bytes = (size_t)pages_for(decoder->context) * decoder->page_bytes;
    PageUse use = !decoder->cached            ? PAGES_COUNTED
                  : decoder->keeps_rows_apart ? PAGES_SHARED
                                              : PAGES_PRIVATE;
    Generator *g = ARENA_NEW(arena, Generator, 1);
    g->decoder = decoder;
    g->cache =
        kv_cache_new(arena, cache_bytes ? cache_bytes : MAX(usual_cache_bytes, context_bytes),
                     decoder->page_bytes, use);
    g->step_memory = arena_child(arena);
    g->step_memory->budget = &all_sequences;
    pthread_mutex_init(&g->lock, NULL);
    return g;
}

/* Of the prompt and the reply together. The last token needs no place in the cache. */
static int checked_length(Generator *g, const SequenceSpec *spec)
{
    int context = g->decoder->context, prompt = spec->prompt_length;
    decoder_check_prompt(g->decoder, prompt);
    for (int i = 0; i < prompt; i++)
        decoder_token(g->decoder, spec->prompt[i]);
    int reply = spec->max_tokens ? MIN(spec->max_tokens, context - prompt) : context - prompt;
    int promised = prompt + (spec->max_tokens ? reply - 1 : 0);
    int64_t room = kv_cache_usage(g->cache).most_tokens;
    if (promised > room)
        raise_coded(ERR_UNAVAILABLE, "kv_cache_full",
                    "the prompt%s %d tokens, but the whole cache holds %" PRId64 " (--kv-cache)",
                    spec->max_tokens ? " and max_tokens come to" : " has", promised, room);
    return prompt + reply;
}

typedef struct {
    Arena arena;
    Generator *generator;
    const SequenceSpec *spec;
    Sequence *made;
} Starting;

static void make_sequence(void *context)
{
    Starting *starting = context;
    const SequenceSpec *spec = starting->spec;
    Arena *arena = &starting->arena;
    int length = checked_length(starting->generator, spec);
    Sequence *s = starting->made = ARENA_NEW(arena, Sequence, 1);
    s->generator = starting->generator;
    s->spec = *spec;
    s->spec.decoder = spec->decoder ? spec->decoder : s->generator->decoder;
    s->spec.end_ids = arena_copy(arena, spec->end_ids, (size_t)spec->end_count, sizeof(int32_t));
    s->most_length = length;
    s->prompt_hash = hash_bytes(hash_bytes(0, &spec->owner, sizeof spec->owner), spec->prompt,
                                (size_t)spec->prompt_length * sizeof(int32_t));
    s->chain =
        (Chain){spec->owner, arena_buffer(arena, (size_t)length, sizeof(int32_t)),
                spec->prompt_length, .pages = ARENA_NEW(arena, struct Page *, pages_for(length)),
                .numbers = ARENA_NEW(arena, float *, pages_for(length))};
    memcpy(s->chain.tokens, spec->prompt, (size_t)spec->prompt_length * sizeof(int32_t));
    s->past.arena.budget = &all_sequences;
    s->sampler = sampler_new(arena, &spec->sampling, s->generator->decoder->vocabulary,
                             spec->prompt, spec->prompt_length, length - spec->prompt_length);
    s->is_listed = true;
}

Sequence *sequence_start(Generator *g, const SequenceSpec *spec)
{
    Starting starting = {{&all_sequences}, g, spec};
    Error err;
    if (!attempt(make_sequence, &starting, &err)) {
        arena_free(&starting.arena);
        raise_again(&err);
    }
    Sequence *s = starting.made;
    s->arena = starting.arena;
    pthread_mutex_lock(&g->lock);
    s->older = g->arrivals;
    g->arrivals = s;
    g->has_news = true;
    g->stats.sequences++;
    pthread_mutex_unlock(&g->lock);
    return s;
}

static void free_sequence(Sequence *s)
{
    Arena arena = s->arena;
    arena_free(&arena);
}

Progress sequence_read(Sequence *s, Pick picks[MOST_UNREAD])
{
    Generator *g = s->generator;
    pthread_mutex_lock(&g->lock);
    Progress progress = s->progress;
    g->has_news |= s->picked - s->read == MOST_UNREAD;
    while (s->read < s->picked)
        picks[progress.count++] = s->unread[s->read++ % MOST_UNREAD];
    progress.has_more = progress.count > 0 && progress.state == SEQUENCE_FAILED;
    progress.state = progress.has_more ? SEQUENCE_RUNNING : progress.state;
    pthread_mutex_unlock(&g->lock);
    return progress;
}

void sequence_release(Sequence *s)
{
    Generator *g = s->generator;
    pthread_mutex_lock(&g->lock);
    bool is_listed = s->is_listed;
    s->is_released = true;
    g->has_news |= is_listed;
    pthread_mutex_unlock(&g->lock);
    if (!is_listed)
        free_sequence(s);
}

bool generator_claim(Generator *g)
{
    pthread_mutex_lock(&g->lock);
    bool gets_it = g->has_news && !g->is_claimed;
    g->is_claimed |= gets_it;
    pthread_mutex_unlock(&g->lock);
    return gets_it;
}

GeneratorStats generator_stats(Generator *g)
{
    pthread_mutex_lock(&g->lock);
    GeneratorStats stats = g->stats;
    pthread_mutex_unlock(&g->lock);
    stats.cache = kv_cache_usage(g->cache);
    return stats;
}

void sequence_set_aside(Sequence *s)
{
    chain_release(s->generator->cache, &s->chain);
    past_free(&s->past);
}

static void notify(const Sequence *s)
{
    if (s->spec.notify && !s->is_released)
        s->spec.notify(s->spec.context);
}

void sequence_note_start(Sequence *s)
{
    pthread_mutex_lock(&s->generator->lock);
    if (s->progress.state == SEQUENCE_WAITING) {
        s->progress.state = SEQUENCE_RUNNING;
        s->progress.started_ns = clock_ns();
        notify(s);
    }
    pthread_mutex_unlock(&s->generator->lock);
}

/* Its pages are free for reuse before its reader learns that it has ended. */
static void end(Sequence *s, SequenceState state)
{
    Generator *g = s->generator;
    sequence_set_aside(s);
    g->most_holders = 0;
    *(s->older ? &s->older->younger : &g->oldest) = s->younger;
    *(s->younger ? &s->younger->older : &g->youngest) = s->older;
    pthread_mutex_lock(&g->lock);
    bool is_released = s->is_released;
    s->progress.state = state;
    s->is_listed = false;
    g->has_news = true; /* others may be waiting for its pages */
    g->stats.sequences--;
    notify(s);
    pthread_mutex_unlock(&g->lock);
    if (is_released)
        free_sequence(s);
}

void sequence_fail(Sequence *s, const Error *why)
{
    s->error = *why;
    pthread_mutex_lock(&s->generator->lock);
    s->progress.error = &s->error;
    pthread_mutex_unlock(&s->generator->lock);
    end(s, SEQUENCE_FAILED);
}

void sequence_add(Sequence *s, const Pick *pick)
{
    Generator *g = s->generator;
    s->chain.tokens[s->chain.length++] = pick->token.id;
    SequenceState state = s->chain.length == s->most_length ? SEQUENCE_AT_LENGTH : SEQUENCE_RUNNING;
    for (int i = 0; i < s->spec.end_count; i++)
        state = s->spec.end_ids[i] == pick->token.id ? SEQUENCE_STOPPED : state;

    pthread_mutex_lock(&g->lock);
    if (s->picked == 0) {
        s->progress.first_token_ns = clock_ns();
        s->progress.cached_tokens = MAX(s->spec.prompt_length - s->computed_tokens, 0);
        g->stats.prompt_tokens += (uint64_t)s->spec.prompt_length;
        g->stats.cached_tokens += (uint64_t)s->progress.cached_tokens;
    }
    g->stats.generated_tokens++;
    s->unread[s->picked++ % MOST_UNREAD] = *pick;
    if (state == SEQUENCE_RUNNING &&
        (s->spec.notifies_each_token || s->picked - s->read >= MOST_UNREAD / 2))
        notify(s);
    pthread_mutex_unlock(&g->lock);
    if (state != SEQUENCE_RUNNING)
        end(s, state);
}

void generator_take_news(Generator *g)
{
    pthread_mutex_lock(&g->lock);
    g->has_news = false;
    if (g->arrivals) {
        Sequence *first = g->arrivals;
        for (; first->older; first = first->older)
            first->older->younger = first;
        first->older = g->youngest;
        *(g->youngest ? &g->youngest->younger : &g->oldest) = first;
        g->youngest = g->arrivals;
        g->arrivals = NULL;
    }
    for (Sequence *s = g->oldest; s; s = s->younger) {
        s->is_resting = s->picked - s->read == MOST_UNREAD;
        s->is_unwanted = s->is_released;
    }
    pthread_mutex_unlock(&g->lock);
    for (Sequence *s = g->oldest, *younger; s; s = younger) {
        younger = s->younger;
        if (s->is_unwanted)
            end(s, SEQUENCE_FAILED);
    }
}

bool generator_rest(Generator *g)
{
    pthread_mutex_lock(&g->lock);
    bool rests = !g->has_news;
    g->is_claimed = !rests;
    pthread_mutex_unlock(&g->lock);
    return rests;
}

void generator_abandon(Generator *g, const Error *why)
{
    do {
        generator_take_news(g);
        while (g->oldest)
            sequence_fail(g->oldest, why);
    } while (!generator_rest(g));
}
