#include "ir/value/weight.h"

#include <string.h>

#include "ir/support/containers.h"
#include "ir/support/ledger.h"
#include "ir/support/stop.h"

enum {
    LARGEST_SMALL_WEIGHT = 32 << 10,
    /* Once a store has this much packed, further forms share regions of huge pages. */
    REGIONS_FROM = 2 << 20,
    REGION_BYTES = 64 << 20,
    DERIVED_BUCKETS = 32,
};

typedef struct Form {
    struct Form *next;
    Weight *weight;
    Packing packing;
    void *data;
    bool is_loan, in_region;
    int holders; /* of a loan */
    max_align_t params[];
} Form;

typedef struct Region {
    struct Region *next;
    char *memory;
    size_t used;
} Region;

struct Weight {
    WeightStore *store;
    Weight *next;    /* in its store, or in its bucket if it is derived */
    Budget *budget;  /* pays for all but the loans */
    Tensor original; /* its data is NULL while dropped */
    bool droppable, original_is_loan;
    int holders;
    Form *forms;
    /* Held while a copy is made. Giving one up does not wait for it, as the ledger may ask that of
     * any thread. */
    pthread_mutex_t making;
    Recipe recipe;
    bool is_derived;
    int users;            /* the stores that share it, if so */
    const Coding *coding; /* or NULL */
};

typedef struct Use {
    struct Use *next;
    Weight *weight;
} Use;

struct WeightStore {
    Arena *owner;
    WeightStore *common;
    Weight *weights;
    Use *uses; /* of derived weights in `common` */
    atomic_size_t bytes;

    pthread_mutex_t lock; /* guards what follows, and the changing parts of every weight */
    Region *regions;
    size_t packed_bytes;
    Weight *derived[DERIVED_BUCKETS];
};

static void lock(const Weight *weight)
{
    pthread_mutex_lock(&weight->store->lock);
}

static void unlock(const Weight *weight)
{
    pthread_mutex_unlock(&weight->store->lock);
}

/* --- Copies of a weight, and who pays for them --- */

static Budget *payer(const Weight *weight, bool is_loan)
{
    return is_loan ? &all_variants : weight->budget;
}

static bool only_borrows(const Weight *weight, const Arena *holder)
{
    return budget_is_within(holder->budget, &all_variants) &&
           budget_is_within(weight->budget, &all_models);
}

static bool try_charge(Budget *budget, size_t bytes, const Arena *holder, Error *err)
{
    if (budget != &all_variants)
        return budget_try_take(budget, bytes, err);
    Budget *own = holder->budget;
    if (budget_try_take(budget, bytes, err)) {
        own->copied += bytes;
        return true;
    }
    size_t needed = own->used + own->copied + bytes, limit = budget_limit(&ledger);
    if (needed > limit) /* so trying again would be of no use */
        fail(err, ERR_TOO_LARGE,
             "needs %zu bytes or more for copies of weights, but the memory limit for %s is %zu "
             "bytes",
             needed, ledger.what, limit);
    return false;
}

static void *fail_for_memory(Budget *charged, size_t bytes, Error *err)
{
    budget_return(charged, bytes);
    fail(err, ERR_NO_MEMORY, "out of memory: could not allocate %zu bytes for a weight", bytes);
    return NULL;
}

static void *try_new_original(Budget *budget, size_t bytes, const Arena *holder, Error *err)
{
    if (!try_charge(budget, bytes, holder, err))
        return NULL;
    void *block = block_alloc(bytes);
    return block ? block : fail_for_memory(budget, bytes, err);
}

static void free_copy(Weight *weight, void *block, size_t bytes, bool is_loan)
{
    weight->store->bytes -= bytes;
    budget_return(payer(weight, is_loan), bytes);
    block_free(block, bytes);
}

static void free_form(Form *form)
{
    free_copy(form->weight, form->in_region ? NULL : form->data, form->packing.bytes,
              form->is_loan);
    mem_free(form);
}

static void free_copies(Weight *weight)
{
    if (weight->droppable && weight->original.data)
        free_copy(weight, weight->original.data, tensor_bytes(&weight->original),
                  weight->original_is_loan);
    for (Form *form = weight->forms, *next; form; form = next) {
        next = form->next;
        free_form(form);
    }
    pthread_mutex_destroy(&weight->making);
}

/* A loan that turns out to be needed by the model's own plans is the weight's from then on. */
static void end_loan(const Weight *weight, bool *is_loan, size_t bytes)
{
    if (*is_loan)
        budget_move(&all_variants, weight->budget, bytes);
    *is_loan = false;
}

/* --- Stores --- */

static Weight **derived_link(WeightStore *common, Recipe recipe)
{
    Weight **link = &common->derived[recipe.words[0] % DERIVED_BUCKETS];
    while (*link && memcmp(&(*link)->recipe, &recipe, sizeof recipe) != 0)
        link = &(*link)->next;
    return link;
}

static void stop_using(Weight *weight)
{
    lock(weight);
    bool unused = --weight->users == 0;
    if (unused)
        *derived_link(weight->store, weight->recipe) = weight->next;
    unlock(weight);
    if (!unused)
        return;
    free_copies(weight);
    mem_free(weight);
}

static void free_store(void *context)
{
    WeightStore *store = context;
    for (const Use *use = store->uses; use; use = use->next)
        stop_using(use->weight);
    for (Weight *weight = store->weights; weight; weight = weight->next)
        free_copies(weight);
    for (Region *region = store->regions, *next; region; region = next) {
        next = region->next;
        block_free(region->memory, REGION_BYTES);
        mem_free(region);
    }
    pthread_mutex_destroy(&store->lock);
}

WeightStore *weight_store_new(Arena *owner)
{
    WeightStore *store = ARENA_NEW(owner, WeightStore, 1);
    store->owner = owner;
    pthread_mutex_init(&store->lock, NULL);
    arena_defer(owner, free_store, store);
    return store;
}

size_t weight_store_bytes(WeightStore *store)
{
    return store->bytes;
}

static Weight *enlist(WeightStore *store, Weight *weight, Tensor original, bool droppable)
{
    static atomic_uint_fast64_t next_serial;
    *weight = (Weight){store, store->weights, store->owner->budget, original, droppable};
    pthread_mutex_init(&weight->making, NULL);
    if (droppable)
        weight->recipe = (Recipe){{next_serial++}};
    store->weights = weight;
    store->bytes += tensor_bytes(&original);
    return weight;
}

Weight *weight_new(WeightStore *store, DType dtype, const Shape *shape, void **data)
{
    if (!shape_fits(shape))
        raise_error(ERR_TOO_LARGE, "shape %s is too large", SHAPE_TEXT(shape));
    size_t bytes = (size_t)shape_count(shape) * dtype_size(dtype);
    bool droppable = bytes > LARGEST_SMALL_WEIGHT;
    Arena *owner = store->owner;
    Weight *weight = ARENA_NEW(owner, Weight, 1);
    Error err;
    *data = droppable ? try_new_original(owner->budget, bytes, owner, &err)
                      : tensor_new(owner, dtype, shape).data;
    if (droppable && !*data)
        raise_again(&err);
    return enlist(store, weight, (Tensor){dtype, *shape, *data}, droppable);
}

Weight *weight_adopt(WeightStore *store, DType dtype, const Shape *shape, void *block)
{
    Error err;
    Tensor original = {dtype, *shape, block};
    Weight *weight = arena_try_buffer(store->owner, 1, sizeof *weight, &err);
    if (!weight || !budget_try_take(store->owner->budget, tensor_bytes(&original), &err)) {
        block_free(block, tensor_bytes(&original));
        raise_again(&err);
    }
    return enlist(store, weight, original, true);
}

const Tensor *weight_if_small(const Weight *weight)
{
    return weight->droppable ? NULL : &weight->original;
}

DType weight_dtype(const Weight *weight)
{
    return weight->original.dtype;
}

const Coding *weight_coding(const Weight *weight)
{
    return weight->coding;
}

/* --- The original --- */

/* The form that can stand in for it. */
static const Form *reversible_form(const Weight *weight)
{
    const Form *form = weight->forms;
    while (form && (form->is_loan || !form->packing.unpack))
        form = form->next;
    return form;
}

static void let_original_go(void *context)
{
    Weight *weight = context;
    lock(weight);
    bool drops =
        --weight->holders == 0 && weight->droppable && (weight->coding || reversible_form(weight));
    void *block = weight->original.data;
    bool is_loan = weight->original_is_loan;
    if (drops) {
        weight->original.data = NULL;
        weight->original_is_loan = false;
    }
    unlock(weight);
    if (drops)
        free_copy(weight, block, tensor_bytes(&weight->original), is_loan);
}

static bool try_hold_original(Weight *weight, const Arena *holder, Error *err);

static bool try_decode(const Coding *coding, float *to, const Arena *holder, Error *err)
{
    const Tensor *tensors[CODING_PARTS] = {0};
    bool held = true;
    for (int i = 0; i < CODING_PARTS && held; i++) {
        Weight *part = coding->parts[i];
        if (!part)
            continue;
        pthread_mutex_lock(&part->making);
        held = try_hold_original(part, holder, err);
        pthread_mutex_unlock(&part->making);
        tensors[i] = held ? &part->original : NULL;
    }
    if (held)
        coding_decode(coding, tensors, to);
    for (int i = 0; i < CODING_PARTS; i++)
        if (tensors[i])
            let_original_go(coding->parts[i]);
    return held;
}

/* The caller holds `making`, and lets the original go later. */
static bool try_hold_original(Weight *weight, const Arena *holder, Error *err)
{
    bool is_loan = only_borrows(weight, holder);
    lock(weight);
    Tensor original = weight->original;
    const Form *form = reversible_form(weight);
    bool is_there = !weight->droppable || original.data;
    weight->holders += is_there;
    if (!is_loan)
        end_loan(weight, &weight->original_is_loan, tensor_bytes(&original));
    unlock(weight);
    if (is_there)
        return true;

    original.data = try_new_original(payer(weight, is_loan), tensor_bytes(&original), holder, err);
    if (!original.data)
        return false;
    Stop *stop = stop_watch(NULL); /* the copy outlives the run that asks for it */
    if (form)
        form->packing.unpack(form->packing.params, form->data, &original);
    bool is_made = form || try_decode(weight->coding, original.data, holder, err);
    stop_watch(stop);
    weight->store->bytes += tensor_bytes(&original);
    if (!is_made) {
        free_copy(weight, original.data, tensor_bytes(&original), is_loan);
        return false;
    }
    lock(weight);
    weight->original.data = original.data;
    weight->original_is_loan = is_loan;
    weight->holders++;
    unlock(weight);
    return true;
}

const Tensor *weight_hold(Weight *weight, Arena *holder)
{
    if (!weight->droppable)
        return &weight->original;
    Error err;
    stop_lock(&weight->making);
    bool held = try_hold_original(weight, holder, &err);
    pthread_mutex_unlock(&weight->making);
    if (!held)
        raise_again(&err);
    arena_defer(holder, let_original_go, weight);
    return &weight->original;
}

/* --- Packed forms --- */

static void *take_from_region(WeightStore *store, size_t bytes)
{
    Region *region = store->regions;
    if (!region || bytes > REGION_BYTES - region->used) {
        region = mem_alloc(sizeof *region);
        char *memory = region ? block_zeroed(REGION_BYTES) : NULL;
        if (!memory) {
            mem_free(region);
            return NULL;
        }
        *region = (Region){store->regions, memory};
        store->regions = region;
    }
    char *piece = region->memory + region->used;
    region->used += align_up(bytes, TENSOR_ALIGNMENT);
    return piece;
}

/* Only what lasts as long as the model goes into a region, where it cannot be freed. */
static void *allocate_form(Form *form)
{
    WeightStore *store = form->weight->store;
    size_t bytes = form->packing.bytes;
    if (CHECKS_ADDRESSES || payer(form->weight, form->is_loan) != &all_models)
        return block_zeroed(bytes);
    pthread_mutex_lock(&store->lock);
    store->packed_bytes += bytes;
    form->in_region = store->packed_bytes >= REGIONS_FROM && bytes <= REGION_BYTES / 2;
    void *data = form->in_region ? take_from_region(store, bytes) : NULL;
    pthread_mutex_unlock(&store->lock);
    return form->in_region ? data : block_zeroed(bytes);
}

bool packing_equal(const Packing *a, const Packing *b)
{
    return a->pack == b->pack && a->bytes == b->bytes && a->params_size == b->params_size &&
           (!a->params_size || !memcmp(a->params, b->params, a->params_size));
}

static Form *find_form(const Weight *weight, const Packing *packing)
{
    Form *form = weight->forms;
    while (form && !packing_equal(&form->packing, packing))
        form = form->next;
    return form;
}

bool weight_has_form(const Weight *weight, const Packing *packing)
{
    lock(weight);
    bool found = find_form(weight, packing) != NULL;
    unlock(weight);
    return found;
}

static Form *hold_form(Weight *weight, const Packing *packing, bool borrows)
{
    lock(weight);
    Form *form = find_form(weight, packing);
    if (form && !borrows)
        end_loan(weight, &form->is_loan, packing->bytes);
    if (form && form->is_loan)
        form->holders++;
    unlock(weight);
    return form;
}

/* The caller holds `making` and the original. */
static Form *try_add_form(Weight *weight, const Packing *packing, const Arena *holder, Error *err)
{
    lock(weight);
    bool replaces_original =
        weight->droppable && weight->holders == 1 && packing->unpack && !reversible_form(weight);
    unlock(weight);
    bool is_loan = only_borrows(weight, holder) && !replaces_original;
    if (!try_charge(payer(weight, is_loan), packing->bytes, holder, err))
        return NULL;
    Form *form = mem_alloc(sizeof *form + packing->params_size);
    if (form) {
        *form = (Form){NULL, weight, *packing, .is_loan = is_loan, .holders = 1};
        form->data = allocate_form(form);
    }
    if (!form || !form->data) {
        mem_free(form);
        return fail_for_memory(payer(weight, is_loan), packing->bytes, err);
    }
    if (packing->params_size)
        memcpy(form->params, packing->params, packing->params_size);
    form->packing.params = form->params;
    Stop *stop = stop_watch(NULL); /* the form outlives the run that asks for it */
    packing->pack(form->params, &weight->original, form->data);
    stop_watch(stop);
    weight->store->bytes += packing->bytes;
    lock(weight);
    form->next = weight->forms;
    weight->forms = form;
    unlock(weight);
    return form;
}

static void let_form_go(void *context)
{
    Form *form = context;
    Weight *weight = form->weight;
    lock(weight);
    bool drops = form->is_loan && --form->holders == 0;
    Form **link = &weight->forms;
    while (*link != form)
        link = &(*link)->next;
    if (drops)
        *link = form->next;
    unlock(weight);
    if (drops)
        free_form(form);
}

const void *weight_packed(Weight *weight, const Packing *packing, Arena *holder)
{
    Error err;
    bool borrows = only_borrows(weight, holder);
    stop_lock(&weight->making);
    Form *form = hold_form(weight, packing, borrows);
    if (!form && try_hold_original(weight, holder, &err)) {
        form = try_add_form(weight, packing, holder, &err);
        let_original_go(weight);
    }
    pthread_mutex_unlock(&weight->making);
    if (!form)
        raise_again(&err);
    if (borrows)
        arena_defer(holder, let_form_go, form);
    return form->data;
}

/* --- Derived weights --- */

void recipe_add(Recipe *recipe, const void *bytes, size_t length)
{
    uint64_t first = recipe->words[0], second = recipe->words[1];
    *recipe = (Recipe){
        {hash_bytes(first, bytes, length) + second, hash_bytes(~second, bytes, length) - first}};
}

Recipe weight_recipe(const Weight *weight)
{
    return weight->recipe;
}

void weight_store_share(WeightStore *store, WeightStore *common)
{
    store->common = common;
}

bool weight_is_shareable(const WeightStore *store, DType dtype, const Shape *shape)
{
    return store->common && dtype != DT_STRING &&
           (size_t)shape_count(shape) * dtype_size(dtype) > LARGEST_SMALL_WEIGHT;
}

bool weight_is_common(const WeightStore *store, const Weight *weight)
{
    return weight->store == store->common && !weight->is_derived;
}

/* Uses the weight of that recipe. If there is none, `fresh`, which may be NULL, becomes it. */
static Weight *use_derived(WeightStore *store, Use *use, Recipe recipe, Weight *fresh)
{
    pthread_mutex_lock(&store->common->lock);
    Weight **link = derived_link(store->common, recipe);
    Weight *weight = *link = *link ? *link : fresh;
    if (weight)
        weight->users++;
    pthread_mutex_unlock(&store->common->lock);
    if (weight) {
        *use = (Use){store->uses, weight};
        store->uses = use;
    }
    return weight;
}

Weight *weight_find_derived(WeightStore *store, Recipe recipe)
{
    return use_derived(store, ARENA_NEW(store->owner, Use, 1), recipe, NULL);
}

/* From a value, or else from a coding. */
static Weight *add_derived(WeightStore *store, Recipe recipe, Tensor original, const Coding *coding)
{
    Arena *owner = store->owner;
    Use *use = ARENA_NEW(owner, Use, 1);
    Budget *budget = budget_is_within(owner->budget, &all_models) ? &all_models : &all_variants;
    Error err;
    const void *value = original.data;
    size_t bytes = coding ? 0 : tensor_bytes(&original);
    if (!coding && !(original.data = try_new_original(budget, bytes, owner, &err)))
        raise_again(&err);
    Weight *fresh = mem_alloc(sizeof *fresh + sizeof *coding);
    if (!fresh) {
        block_free(original.data, bytes);
        fail_for_memory(budget, bytes, &err);
        raise_again(&err);
    }
    *fresh =
        (Weight){store->common,     NULL, budget, original, .droppable = true, .recipe = recipe,
                 .is_derived = true};
    if (coding)
        fresh->coding = memcpy(fresh + 1, coding, sizeof *coding);
    if (value)
        memcpy(original.data, value, bytes);
    pthread_mutex_init(&fresh->making, NULL);
    store->common->bytes += bytes;
    Weight *weight = use_derived(store, use, recipe, fresh);
    if (weight != fresh) { /* another thread was quicker */
        free_copies(fresh);
        mem_free(fresh);
    }
    return weight;
}

Weight *weight_add_derived(WeightStore *store, Recipe recipe, const Tensor *value)
{
    return add_derived(store, recipe, *value, NULL);
}

Weight *weight_add_coded(WeightStore *store, Recipe recipe, const Shape *shape,
                         const Coding *coding)
{
    return add_derived(store, recipe, (Tensor){DT_F32, *shape}, coding);
}
