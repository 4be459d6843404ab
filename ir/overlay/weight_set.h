/* Which of a model's weights an overlay has: whole ones, and the two factors of a low-rank term for
 * others. All overlays of one set share their variants and plans. Everything here raises. */
#pragma once

#include "ir/graph/module.h"

typedef enum { OWN_WHOLE, OWN_LORA_A, OWN_LORA_B, OWN_KIND_COUNT } OwnKind;

/* Factors lie as their weight does: [in, out] + A B, or [out, in] + B A. */
typedef struct {
    const char *name; /* the weight's, with own_suffix */
    Expr *weight;     /* of the imported graph */
    OwnKind kind;
    bool is_turned; /* a factor of an [out, in] weight */
    Tensor tensor;  /* float32; it has data only in an overlay */
} OwnWeight;

typedef struct {
    VEC(OwnWeight) all; /* by name, once it is sealed */
    double alpha;       /* a low-rank term is scaled by this over its rank */
    Ints key;           /* equal for equal sets of one model */
} WeightSet;

static inline size_t weight_set_key_bytes(const WeightSet *set)
{
    return (size_t)set->key.count * sizeof *set->key.items;
}

enum { MOST_RANK = 1024, MOST_PATTERNS = 4096 };

const char *own_suffix(OwnKind kind);
int64_t own_rank(const OwnWeight *factor);

/* Whether it is a float tensor of the file, or an Identity of one: exporters write equal weights
 * once. */
bool is_float_weight(const Expr *e);

/* Each name or glob must match a weight, or a node that reads one. A glob passes over what nobody
 * means to train. */
void weight_set_add_wholes(Arena *arena, WeightSet *set, const Module *module, Names patterns);
/* For the products whose node or weight matches. */
void weight_set_add_factors(Arena *arena, WeightSet *set, const Module *module, Names patterns,
                            int64_t rank);
/* Tensors as a file names them, whose data is kept. */
void weight_set_add_named(Arena *arena, WeightSet *set, const Module *module,
                          const NamedTensor *tensors, int count);
void weight_set_seal(Arena *arena, WeightSet *set);

/* These never raise. */
int64_t weight_set_size(const WeightSet *set); /* in numbers */
bool weight_set_equal(const WeightSet *a, const WeightSet *b);
const OwnWeight *weight_set_find(const WeightSet *set, const char *name); /* or NULL */

bool name_matches(const char *pattern, const char *name);
