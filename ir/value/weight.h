/* A Constant's numbers, and the other forms that kernels want them in.
 *
 * Each form is made once and shared by every plan. While a form exists that can be undone and
 * nobody holds the original, the original is dropped, and it is rebuilt when someone asks. A coded
 * weight can always be rebuilt from its parts, so it has no original until then.
 *
 * What a model's own plans need is charged with the weight, and lasts as long. A further copy for
 * a holder within all_variants is a loan: it is charged there, and goes with its last holder. */
#pragma once

#include <pthread.h>

#include "ir/value/coding.h"

typedef struct Weight Weight;

/* Owns the forms of the weights that share its lifetime. Thread-safe. */
typedef struct WeightStore WeightStore;

typedef struct {
    /* Fills `packed`, which is zeroed. Neither function may raise. */
    void (*pack)(const void *params, const Tensor *original, void *packed);
    /* The inverse, or NULL if the form is lossy. */
    void (*unpack)(const void *params, const void *packed, Tensor *original);
    /* With `pack`, these bytes identify the form, so zero any padding. They are copied. */
    const void *params;
    size_t params_size;
    size_t bytes; /* of the packed form */
} Packing;

bool packing_equal(const Packing *a, const Packing *b);

/* All below may raise. */
WeightStore *weight_store_new(Arena *owner); /* whose budget pays for its weights */
size_t weight_store_bytes(WeightStore *store);

/* A weight whose data the caller fills through `*data` before sharing it. Only the thread that
 * builds in the store's owner may add weights. */
Weight *weight_new(WeightStore *store, DType dtype, const Shape *shape, void **data);
/* As weight_new, taking over a block from block_alloc even if it raises. */
Weight *weight_adopt(WeightStore *store, DType dtype, const Shape *shape, void *block);

/* The original, if it is small enough never to be dropped; otherwise NULL. */
const Tensor *weight_if_small(const Weight *weight);

DType weight_dtype(const Weight *weight);
const Coding *weight_coding(const Weight *weight); /* NULL unless it is coded */
bool weight_has_form(const Weight *weight, const Packing *packing);

/* The original, and a tensor-aligned form. Each is valid until `holder` is reset or freed. */
const Tensor *weight_hold(Weight *weight, Arena *holder);
const void *weight_packed(Weight *weight, const Packing *packing, Arena *holder);

/* A digest of how some numbers were made. Equal recipes mean equal numbers. */
typedef struct {
    uint64_t words[2];
} Recipe;

void recipe_add(Recipe *recipe, const void *bytes, size_t length);
Recipe weight_recipe(const Weight *weight); /* of one that is not small */

/* From here on the store's derived weights are kept in `common`, which must outlive it, so that
 * all stores that derive one by the same recipe have one copy of it and of its forms. */
void weight_store_share(WeightStore *store, WeightStore *common);
bool weight_is_shareable(const WeightStore *store, DType dtype, const Shape *shape);
bool weight_is_common(const WeightStore *store, const Weight *weight); /* and not derived */

/* For shareable weights, which last as long as `store`. The first is NULL if there is none. */
Weight *weight_find_derived(WeightStore *store, Recipe recipe);
Weight *weight_add_derived(WeightStore *store, Recipe recipe, const Tensor *value);
/* Its parts must be common weights. */
Weight *weight_add_coded(WeightStore *store, Recipe recipe, const Shape *shape,
                         const Coding *coding);
