/* Who has the cache. When it is short the older sequence wins, so some sequence always ends. */
#include "generate/sequence.h"

static int holder_count(const Generator *g)
{
    int count = 0;
    for (const Sequence *s = g->oldest; s; s = s->younger)
        count += holds_pages(s);
    return count;
}

/* One whose reader lags goes first, and then the youngest that is younger than `than`. */
static Sequence *who_yields(const Generator *g, const Sequence *than)
{
    for (Sequence *s = g->youngest; s; s = s->older)
        if (holds_pages(s) && s->is_resting)
            return s;
    for (Sequence *s = g->youngest; s != than; s = s->older)
        if (holds_pages(s))
            return s;
    return NULL;
}

static void preempt(Sequence *s)
{
    if (!holds_pages(s))
        return;
    sequence_set_aside(s);
    pthread_mutex_lock(&s->generator->lock);
    s->generator->stats.preemptions++;
    pthread_mutex_unlock(&s->generator->lock);
}

/* It is alone in its cache, so only another model's sequences can give it room. */
static bool waits_for_other_models(Sequence *s)
{
    Generator *g = s->generator;
    if (s->chain.length > kv_cache_usage(g->cache).most_tokens || !kv_cache_has_rivals(g->cache))
        return false;
    preempt(s);
    return g->is_blocked = true;
}

/* False if it must wait for others to end. */
static bool find_room(Sequence *s)
{
    Generator *g = s->generator;
    bool is_new = !holds_pages(s);
    Error err;
    while (!chain_try_reserve(g->cache, &s->chain, &err)) {
        Sequence *yielding = who_yields(g, is_new ? g->youngest : s);
        if (yielding) {
            preempt(yielding);
        } else if (holder_count(g) > !is_new) {
            preempt(s);
            return false;
        } else if (waits_for_other_models(s)) {
            return false;
        } else {
            sequence_fail(s, &err);
            return true;
        }
    }
    if (is_new) {
        chain_catch_up(g->cache, &s->chain);
        sequence_note_start(s);
    }
    return true;
}

/* Those with one prompt would each reserve all its pages, only to share the first one's. */
static bool follows_a_twin(const Sequence *s)
{
    if (!s->generator->decoder->keeps_rows_apart || s->spec.prompt_length <= PAGE_TOKENS)
        return false;
    for (const Sequence *older = s->older; older; older = older->older)
        if (older->prompt_hash == s->prompt_hash && older->chain.length == s->spec.prompt_length)
            return true;
    return false;
}

void share_out_cache(Generator *g)
{
    int places = g->most_holders ? g->most_holders : INT32_MAX;
    for (const Sequence *s = g->oldest; s; s = s->younger)
        places -= can_run(s); /* one whose reader lags keeps nobody out */
    g->is_blocked = false;
    for (Sequence *s = g->oldest, *younger; s; s = younger) {
        younger = s->younger;
        bool is_new = !holds_pages(s);
        if (s->is_resting || (is_new && (places <= 0 || follows_a_twin(s))))
            continue;
        places = find_room(s) ? places - is_new : 0;
    }
}

bool make_room_for_step(Sequence *member)
{
    Generator *g = member->generator;
    int holders = holder_count(g);
    if (holders == 1)
        return waits_for_other_models(member);
    if (!g->decoder->cached) /* its past may have gone with the step */
        preempt(member);
    if (holder_count(g) == holders)
        preempt(who_yields(g, NULL));
    g->most_holders = holders - 1;
    return true;
}
