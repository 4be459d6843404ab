#include "ir/overlay/overlay.h"

#include <math.h>
#include <string.h>

#include "ir/support/random.h"

typedef struct OverlayForm {
    struct OverlayForm *next;
    const void *numbers;
    Packing packing;
    void *data;
    max_align_t params[];
} OverlayForm;

static size_t room_for(const Tensor *tensor)
{
    return align_up(tensor_bytes(tensor), TENSOR_ALIGNMENT);
}

size_t overlay_bytes(const WeightSet *set)
{
    size_t bytes = sizeof(Overlay) + weight_set_key_bytes(set) + TENSOR_ALIGNMENT;
    for (const OwnWeight *own = set->all.items; own < set->all.items + set->all.count; own++)
        bytes += sizeof *own + strlen(own->name) + 1 + room_for(&own->tensor);
    return bytes;
}

Overlay *overlay_place(void *block, const WeightSet *set)
{
    Overlay *overlay = block;
    int count = set->all.count;
    OwnWeight *all = (OwnWeight *)(overlay + 1);
    int64_t *key = mempcpy(all, set->all.items, (size_t)count * sizeof *all);
    char *next = mempcpy(key, set->key.items, weight_set_key_bytes(set));
    for (int i = 0; i < count; i++) {
        all[i].name = next;
        next = stpcpy(next, set->all.items[i].name) + 1;
    }
    next += -(uintptr_t)next % TENSOR_ALIGNMENT;
    *overlay = (Overlay){{{all, count, count}, set->alpha, {key, set->key.count}}, (float *)next};
    for (Tensor *tensor; count-- > 0; next += room_for(tensor)) {
        tensor = &all++->tensor;
        tensor->data = tensor->data ? memcpy(next, tensor->data, tensor_bytes(tensor)) : next;
    }
    overlay->count = (size_t)((float *)next - overlay->numbers);
    pthread_mutex_init(&overlay->lock, NULL);
    return overlay;
}

static void free_form(Budget *budget, OverlayForm *form, size_t bytes)
{
    if (form)
        block_free(form->data, bytes);
    mem_free(form);
    budget_return(budget, bytes);
}

void overlay_destroy(void *block)
{
    Overlay *overlay = block;
    for (OverlayForm *form = overlay->forms, *next; form; form = next) {
        next = form->next;
        free_form(overlay->forms_budget, form, form->packing.bytes);
    }
    pthread_mutex_destroy(&overlay->lock);
}

Overlay *overlay_new(Arena *arena, const WeightSet *set)
{
    Overlay *overlay = overlay_place(arena_zeroed(arena, overlay_bytes(set), 1), set);
    arena_defer(arena, overlay_destroy, overlay);
    return overlay;
}

/* Uniform within 1 / sqrt(inputs), as a linear layer of PyTorch starts. */
static void draw_factor(const OwnWeight *own, uint64_t seed)
{
    float *numbers = own->tensor.data;
    double bound = 1 / sqrt((double)own->tensor.shape.dims[own->is_turned]);
    uint64_t state = hash_bytes(seed, own->name, strlen(own->name));
    for (int64_t i = 0, count = tensor_count(&own->tensor); i < count; i++)
        numbers[i] = (float)((2 * random_fraction(&state) - 1) * bound);
}

void overlay_start_from_base(Overlay *overlay, uint64_t seed, Arena *scratch)
{
    Arena *holder = arena_child(scratch);
    for (int i = 0; i < overlay->set.all.count; i++) {
        const OwnWeight *own = &overlay->set.all.items[i];
        const Expr *weight = own->weight;
        while (!is_constant(weight))
            weight = weight->args[0];
        stop_check(tensor_count(&own->tensor));
        if (own->kind == OWN_LORA_A)
            draw_factor(own, seed);
        if (own->kind == OWN_LORA_B)
            memset(own->tensor.data, 0, tensor_bytes(&own->tensor));
        if (own->kind == OWN_WHOLE)
            convert_elements(DT_F32, own->tensor.data, weight->type.dtype,
                             weight_hold(weight->weight, holder)->data, tensor_count(&own->tensor));
        arena_reset(holder);
    }
}

void overlay_freeze(Overlay *overlay, Budget *forms_budget)
{
    overlay->forms_budget = forms_budget;
}

/* Finds it, or else lists `fresh`, which may be NULL. */
static OverlayForm *settle_form(Overlay *overlay, const void *numbers, const Packing *packing,
                                OverlayForm *fresh)
{
    pthread_mutex_lock(&overlay->lock);
    OverlayForm **link = &overlay->forms;
    while (*link && ((*link)->numbers != numbers || !packing_equal(&(*link)->packing, packing)))
        link = &(*link)->next;
    OverlayForm *form = *link = *link ? *link : fresh;
    pthread_mutex_unlock(&overlay->lock);
    return form;
}

const void *overlay_packed(Overlay *overlay, const void *numbers, const Packing *packing)
{
    if (!overlay || !overlay->forms_budget ||
        (uintptr_t)numbers - (uintptr_t)overlay->numbers >= overlay->count * sizeof(float))
        return NULL;
    OverlayForm *form = settle_form(overlay, numbers, packing, NULL);
    Error err;
    if (form || !budget_try_take(overlay->forms_budget, packing->bytes, &err))
        return form ? form->data : NULL;
    OverlayForm *fresh = mem_alloc(sizeof *fresh + packing->params_size);
    if (fresh)
        *fresh = (OverlayForm){NULL, numbers, *packing, block_zeroed(packing->bytes)};
    if (fresh && fresh->data) {
        fresh->packing.params = memcpy(fresh->params, packing->params, packing->params_size);
        Stop *stop = stop_watch(NULL); /* the form outlives the run that asks for it */
        packing->pack(packing->params, &(Tensor){DT_F32, .data = (void *)numbers}, fresh->data);
        stop_watch(stop);
        form = settle_form(overlay, numbers, packing, fresh);
    }
    if (!form || form != fresh)
        free_form(overlay->forms_budget, fresh, packing->bytes);
    return form ? form->data : NULL;
}

const OwnWeight *overlay_first_non_finite(const Overlay *overlay)
{
    for (int i = 0; i < overlay->set.all.count; i++) {
        const OwnWeight *own = &overlay->set.all.items[i];
        if (!floats_are_finite(own->tensor.data, (size_t)tensor_count(&own->tensor)))
            return own;
    }
    return NULL;
}
