#include "ir/support/ledger.h"

#include <stdint.h>

#include "ir/support/clock.h"
#include "ir/support/heap.h"
#include "ir/support/spares.h"

enum {
    /* The heap is looked at each time that so much has been taken. */
    /* A look costs as much as a small request, so it is rarer where there is much room. */
    FEWEST_BYTES_BETWEEN_LOOKS = 2 << 20,
    MOST_BYTES_BETWEEN_LOOKS = 64 << 20,
    LOOKS_TO_FILL_THE_ROOM = 32,
    TOLERATED_SLACK = 8 << 20,
    TOLERATED_UNCOUNTED = 24 << 20, /* the program, stacks and connections too */
    REST_PER_TRIM = 10,             /* times as long as it took */
    REQUESTS_PART = 16,             /* of the limit, which gaps never take */
};

Budget ledger = {"the process (--max-memory)", SIZE_MAX, ERR_UNAVAILABLE};
Budget all_plans = {"all plans", SIZE_MAX, ERR_UNAVAILABLE, &ledger};
Budget all_variants = {"all variants", SIZE_MAX, ERR_UNAVAILABLE, &ledger};
Budget all_sessions = {"all sessions (their share of --max-memory)", SIZE_MAX, ERR_QUOTA, &ledger};
Budget all_kv_caches = {"all KV caches (their share of --max-memory)", SIZE_MAX, ERR_UNAVAILABLE,
                        &ledger, .share = 0.75};
Budget all_sequences = {"all sequences", SIZE_MAX, ERR_UNAVAILABLE, &ledger};
Budget in_transit = {"sessions' values in transit", SIZE_MAX, ERR_UNAVAILABLE, &ledger};
Budget all_models = {"all models", SIZE_MAX, ERR_NO_MEMORY};

atomic_int open_requests;

static atomic_size_t gap_bytes; /* of the heap, which the last trim left resident */
static atomic_int_fast64_t rests_until_ns;
static size_t shared_with_models, least_limit;
static Reclaimer *reclaimers;

void ledger_share_with_models(size_t bytes, size_t least)
{
    shared_with_models = bytes;
    least_limit = least;
}

void ledger_add_reclaimer(Reclaimer *reclaimer)
{
    reclaimer->next = reclaimers;
    reclaimers = reclaimer;
}

static size_t excess(size_t bytes, size_t limit)
{
    return bytes > limit ? bytes - limit : 0;
}

/* What shares are taken of. */
static size_t planned_limit(void)
{
    if (!shared_with_models)
        return ledger.limit;
    size_t left = excess(shared_with_models, all_models.used);
    return MAX(left, least_limit);
}

/* A model may be loaded into the room that sessions have left for requests. */
static size_t ledger_limit(void)
{
    size_t planned = planned_limit(), least = least_limit ? all_sessions.used + least_limit : 0;
    return MAX(planned, least);
}

/* Only sessions keep many small blocks for long, so gaps refuse nobody once those have gone. */
static size_t counted_gaps(void)
{
    return all_sessions.used ? gap_bytes : 0;
}

size_t budget_limit(const Budget *budget)
{
    if (budget == &ledger)
        return ledger_limit();
    if (budget->share == 0)
        return budget->limit;
    size_t share = (size_t)(budget->share * (double)excess(planned_limit(), counted_gaps()));
    return MIN(budget->limit, share);
}

/* What it may hold today. */
static size_t usable_limit(const Budget *budget)
{
    size_t limit = budget_limit(budget), gaps = budget == &ledger ? counted_gaps() : 0;
    size_t spared = gaps ? excess(limit, all_sessions.used + limit / REQUESTS_PART) : 0;
    return limit - MIN(gaps, spared);
}

/* Gaps in the heap escape the estimate of its slack, so the system's own figure is asked too. */
static bool heap_needs_trim(size_t limit, size_t coming_bytes)
{
    size_t slack = heap_slack();
    return (slack > TOLERATED_SLACK && slack > excess(limit, ledger.used)) ||
           excess(process_resident_bytes() + coming_bytes, all_models.used + TOLERATED_UNCOUNTED) >
               limit;
}

/* What is charged but not touched yet hides gaps, so this errs on the low side. */
static size_t measure_gaps(void)
{
    if (!all_sessions.used)
        return 0;
    size_t counted = all_models.used + ledger.used + spares_bytes() + TOLERATED_UNCOUNTED;
    size_t uncounted = excess(process_resident_bytes(), counted);
    size_t free_bytes = uncounted ? heap_free_bytes() : 0;
    return MIN(uncounted, free_bytes);
}

static bool is_resting(void)
{
    return clock_ns() < rests_until_ns;
}

static void trim(size_t least_gaps)
{
    int_fast64_t start = clock_ns();
    if (atomic_exchange(&rests_until_ns, INT64_MAX) == INT64_MAX)
        return; /* another thread is at it */
    heap_trim();
    size_t gaps = measure_gaps();
    gap_bytes = MAX(gaps, least_gaps);
    int64_t end = clock_ns();
    rests_until_ns = end + REST_PER_TRIM * (end - start);
}

static void look_at_heap(size_t limit, size_t coming_bytes)
{
    if (!is_resting() && heap_needs_trim(limit, coming_bytes))
        trim(counted_gaps()); /* the coming bytes hide them */
}

/* Gaps are measured anew where they would refuse a charge, or slack might turn out to be such. */
static void look_at_gaps(const Budget *budget, size_t bytes)
{
    size_t slack = budget == &ledger ? excess(heap_slack(), TOLERATED_SLACK) : 0;
    if ((!slack && !gap_bytes) || bytes <= excess(usable_limit(budget), budget->used + slack))
        return;
    if (!is_resting() || MIN(slack, bytes) > TOLERATED_SLACK) {
        spares_release(SIZE_MAX); /* some were never touched */
        trim(0);
    }
}

size_t ledger_make_room(size_t coming_bytes)
{
    static atomic_size_t taken_since_look;
    size_t limit = usable_limit(&ledger);
    size_t room = excess(limit, ledger.used + excess(heap_slack(), TOLERATED_SLACK));
    if (spares_bytes() > room)
        spares_release(excess(spares_bytes(), room));
    size_t due = MIN(MAX(room / LOOKS_TO_FILL_THE_ROOM, FEWEST_BYTES_BETWEEN_LOOKS),
                     MOST_BYTES_BETWEEN_LOOKS);
    if (atomic_fetch_add(&taken_since_look, coming_bytes) + coming_bytes >= due) {
        taken_since_look = 0;
        spares_age();
        look_at_heap(ledger_limit(), coming_bytes);
    }
    return excess(room, spares_bytes());
}

static size_t held_by_caches(void)
{
    size_t held = 0;
    for (const Reclaimer *r = reclaimers; r; r = r->next)
        held += r->held();
    return held;
}

static bool reclaim(size_t shortfall)
{
    for (const Reclaimer *r = reclaimers; r; r = r->next)
        if (r->give_back(shortfall))
            return true;
    return false;
}

/* With one request open, all that is neither idle nor a session's is its own: also its body, its
 * plans and their copies of weights. */
static bool refuse(const Budget *budget, size_t bytes, size_t maybe_idle, bool was_alone,
                   Error *err)
{
    size_t used = budget->used, limit = budget_limit(budget);
    size_t own = excess(used, all_sessions.used + maybe_idle);
    if (was_alone && open_requests == 1 && bytes > excess(limit, own))
        return fail(
            err, ERR_TOO_LARGE,
            "needs %zu bytes on top of its own %zu, but the memory limit for %s is %zu bytes",
            bytes, own, budget->what, limit);
    return fail(err, budget->kind,
                "needs %zu bytes on top of %zu, but the memory limit for %s is %zu bytes", bytes,
                used + excess(limit, usable_limit(budget)), budget->what, limit);
}

static bool try_charge(Budget *budget, size_t bytes, Error *err)
{
    if ((budget == &ledger || budget->share != 0) && all_sessions.used)
        look_at_gaps(budget, bytes);
    size_t limit = usable_limit(budget), used = budget->used;
    for (;;) {
        if (bytes <= limit && used <= limit - bytes) {
            if (atomic_compare_exchange_weak(&budget->used, &used, used + bytes))
                return true;
            continue;
        }
        bool is_alone = budget == &ledger && open_requests == 1;
        /* Caches that could not make up the shortfall between them are left alone. */
        size_t held = budget == &ledger ? held_by_caches() : 0;
        bool may_do = bytes <= limit && held >= used - (limit - bytes);
        bool reclaimed = may_do && reclaim(used - (limit - bytes));
        size_t now_used = budget->used; /* another thread may have emptied the caches */
        if (!reclaimed && now_used >= used)
            return refuse(budget, bytes, may_do ? 0 : held, is_alone, err);
        used = now_used;
    }
}

static void credit_until(Budget *budget, const Budget *end, size_t bytes)
{
    for (; budget != end; budget = budget->parent)
        budget->used -= bytes;
}

static bool try_charge_until(Budget *first, const Budget *end, size_t bytes, Error *err)
{
    for (Budget *budget = first; budget != end; budget = budget->parent) {
        if (!try_charge(budget, bytes, err)) {
            credit_until(first, budget, bytes);
            return false;
        }
    }
    return true;
}

bool budget_try_take(Budget *budget, size_t bytes, Error *err)
{
    if (!budget)
        return true;
    if (!try_charge_until(budget, NULL, bytes, err))
        return false;
    if (shared_with_models && budget_is_within(budget, &all_models)) {
        size_t over = excess(ledger.used, usable_limit(&ledger));
        for (const Reclaimer *r = reclaimers; r && over; r = r->next)
            r->give_back(over);
    }
    /* A large block may come from the spares, so only the allocator knows if it needs room. */
    if (bytes < LARGE_ALLOCATION)
        ledger_make_room(bytes);
    return true;
}

void budget_take(Budget *budget, size_t bytes)
{
    Error err;
    if (!budget_try_take(budget, bytes, &err))
        raise_again(&err);
}

void budget_return(Budget *budget, size_t bytes)
{
    credit_until(budget, NULL, bytes);
}

bool budget_is_within(const Budget *budget, const Budget *outer)
{
    while (budget && budget != outer)
        budget = budget->parent;
    return budget != NULL;
}

static const Budget *common_parent(const Budget *a, const Budget *b)
{
    while (a && !budget_is_within(b, a))
        a = a->parent;
    return a;
}

bool budget_try_move(Budget *from, Budget *to, size_t bytes, Error *err)
{
    const Budget *common = common_parent(from, to);
    if (!try_charge_until(to, common, bytes, err))
        return false;
    credit_until(from, common, bytes);
    return true;
}

void budget_move(Budget *from, Budget *to, size_t bytes)
{
    const Budget *common = common_parent(from, to);
    for (; to != common; to = to->parent)
        to->used += bytes;
    credit_until(from, common, bytes);
}
