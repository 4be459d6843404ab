#include "ir/value/weight.h"

#include <string.h>

#include "ir/support/stop.h"

enum {
    LARGEST_SMALL_WEIGHT = 32 << 10,
    /* Once a store has this much packed, further forms share regions of huge pages. */
    REGIONS_FROM = 2 << 20,
    REGION_BYTES = 64 << 20,
};

typedef struct Form {
    struct Form *next;
    Packing packing;
    void *data;
    max_align_t params[];
} Form;

typedef struct Block {
    struct Block *next;
    void *memory;
    size_t bytes;
} Block;

struct Weight {
    WeightStore *store;
    Weight *next;
    Tensor original; /* its data is NULL while dropped */
    bool droppable;
    int holders;
    Form *forms;
};

struct WeightStore {
    Arena *owner;
    pthread_mutex_t lock; /* guards the blocks and the changing parts of every weight */
    Weight *weights;
    Block *blocks;
    char *region;
    size_t region_left, packed_bytes;
    atomic_size_t bytes;
};

static void free_store(void *context)
{
    WeightStore *store = context;
    for (Weight *weight = store->weights; weight; weight = weight->next) {
        if (weight->droppable)
            block_free(weight->original.data, tensor_bytes(&weight->original));
        for (Form *form = weight->forms, *next; form; form = next) {
            next = form->next;
            mem_free(form);
        }
    }
    for (Block *block = store->blocks, *next; block; block = next) {
        next = block->next;
        block_free(block->memory, block->bytes);
        mem_free(block);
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
    return atomic_load(&store->bytes);
}

static Weight *enlist(WeightStore *store, Weight *weight, Tensor original, bool droppable)
{
    *weight = (Weight){store, store->weights, original, droppable};
    store->weights = weight;
    atomic_fetch_add(&store->bytes, tensor_bytes(&original));
    return weight;
}

_Noreturn static void raise_no_memory(size_t bytes)
{
    raise_error(ERR_NO_MEMORY, "out of memory: could not allocate %zu bytes for a weight", bytes);
}

Weight *weight_new(WeightStore *store, DType dtype, const Shape *shape, void **data)
{
    if (!shape_fits(shape))
        raise_error(ERR_TOO_LARGE, "shape %s is too large", SHAPE_TEXT(shape));
    size_t bytes = (size_t)shape_count(shape) * dtype_size(dtype);
    if (bytes > LARGEST_SMALL_WEIGHT) {
        if (!(*data = block_alloc(bytes)))
            raise_no_memory(bytes);
        return weight_adopt(store, dtype, shape, *data);
    }
    Tensor original = tensor_new(store->owner, dtype, shape);
    *data = original.data;
    return enlist(store, ARENA_NEW(store->owner, Weight, 1), original, false);
}

Weight *weight_adopt(WeightStore *store, DType dtype, const Shape *shape, void *block)
{
    Error err;
    Tensor original = {dtype, *shape, block};
    Weight *weight = arena_try_buffer(store->owner, 1, sizeof *weight, &err);
    if (!weight) {
        block_free(block, tensor_bytes(&original));
        raise_again(&err);
    }
    return enlist(store, weight, original, true);
}

const Tensor *weight_if_small(const Weight *weight)
{
    return weight->droppable ? NULL : &weight->original;
}

static const Form *reversible_form(const Weight *weight)
{
    const Form *form = weight->forms;
    while (form && !form->packing.unpack)
        form = form->next;
    return form;
}

static bool restore_original(Weight *weight)
{
    if (weight->original.data)
        return true;
    size_t bytes = tensor_bytes(&weight->original);
    if (!(weight->original.data = block_alloc(bytes)))
        return false;
    const Form *form = reversible_form(weight);
    Stop *stop = stop_watch(NULL); /* the weight outlives the run that asks for it */
    form->packing.unpack(form->packing.params, form->data, &weight->original);
    stop_watch(stop);
    atomic_fetch_add(&weight->store->bytes, bytes);
    return true;
}

static void drop_original_if_idle(Weight *weight)
{
    if (!weight->droppable || weight->holders || !weight->original.data || !reversible_form(weight))
        return;
    size_t bytes = tensor_bytes(&weight->original);
    block_free(weight->original.data, bytes);
    weight->original.data = NULL;
    atomic_fetch_sub(&weight->store->bytes, bytes);
}

static void let_go(void *context)
{
    Weight *weight = context;
    pthread_mutex_lock(&weight->store->lock);
    weight->holders--;
    drop_original_if_idle(weight);
    pthread_mutex_unlock(&weight->store->lock);
}

const Tensor *weight_hold(Weight *weight, Arena *holder)
{
    if (!weight->droppable)
        return &weight->original;
    pthread_mutex_lock(&weight->store->lock);
    bool present = restore_original(weight);
    weight->holders += present;
    pthread_mutex_unlock(&weight->store->lock);
    if (!present)
        raise_no_memory(tensor_bytes(&weight->original));
    arena_defer(holder, let_go, weight);
    return &weight->original;
}

static void *add_block(WeightStore *store, size_t bytes)
{
    Block *block = mem_alloc(sizeof *block);
    void *memory = block ? block_zeroed(bytes) : NULL;
    if (!memory) {
        mem_free(block);
        return NULL;
    }
    *block = (Block){store->blocks, memory, bytes};
    store->blocks = block;
    return memory;
}

static void *allocate_form(WeightStore *store, size_t bytes)
{
    if (CHECKS_ADDRESSES || store->packed_bytes + bytes < REGIONS_FROM || bytes > REGION_BYTES / 2)
        return add_block(store, bytes);
    bytes = align_up(bytes, TENSOR_ALIGNMENT);
    if (bytes > store->region_left) {
        store->region = add_block(store, REGION_BYTES);
        store->region_left = store->region ? REGION_BYTES : 0;
        if (!store->region)
            return NULL;
    }
    store->region += bytes;
    store->region_left -= bytes;
    return store->region - bytes;
}

static const Form *find_form(const Weight *weight, const Packing *packing)
{
    for (const Form *form = weight->forms; form; form = form->next)
        if (form->packing.pack == packing->pack && form->packing.bytes == packing->bytes &&
            form->packing.params_size == packing->params_size &&
            (!packing->params_size || !memcmp(form->params, packing->params, packing->params_size)))
            return form;
    return NULL;
}

static const Form *add_form(Weight *weight, const Packing *packing)
{
    WeightStore *store = weight->store;
    Form *form = mem_alloc(sizeof *form + packing->params_size);
    void *data = form && restore_original(weight) ? allocate_form(store, packing->bytes) : NULL;
    if (!data) {
        mem_free(form);
        return NULL;
    }
    *form = (Form){weight->forms, *packing, data};
    if (packing->params_size)
        memcpy(form->params, packing->params, packing->params_size);
    form->packing.params = form->params;
    Stop *stop = stop_watch(NULL); /* the form outlives the run that asks for it */
    packing->pack(form->params, &weight->original, data);
    stop_watch(stop);
    weight->forms = form;
    store->packed_bytes += packing->bytes;
    atomic_fetch_add(&store->bytes, packing->bytes);
    return form;
}

const void *weight_packed(Weight *weight, const Packing *packing)
{
    pthread_mutex_lock(&weight->store->lock);
    const Form *form = find_form(weight, packing);
    if (!form)
        form = add_form(weight, packing);
    drop_original_if_idle(weight);
    pthread_mutex_unlock(&weight->store->lock);
    if (!form)
        raise_no_memory(packing->bytes);
    return form->data;
}
