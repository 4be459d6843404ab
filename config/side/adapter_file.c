#include "config/side/adapter_file.h"

#include <gnutls/crypto.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/side/safetensors.h"
#include "ir/support/ambient.h"

#define FORMAT "1"

enum { DIGEST_BYTES = 32, HASHED_AT_ONCE = 1 << 20 };

typedef struct {
    const Expr *weight;
    uint8_t digest[DIGEST_BYTES];
} Hashed;

static void end_hash(void *hash)
{
    gnutls_hash_deinit(hash, NULL);
}

static int by_name(const void *a, const void *b)
{
    const Hashed *x = a, *y = b;
    int order = strcmp(x->weight->name, y->weight->name);
    return order ? order : memcmp(x->digest, y->digest, DIGEST_BYTES);
}

/* Saved files hold it, so it must stay as docs/training.md defines it. */
static void digest_weights(const Module *module, uint8_t digest[DIGEST_BYTES])
{
    Arena *scratch = arena_child(ambient_arena()), *holder = arena_child(scratch);
    gnutls_hash_hd_t hash;
    if (gnutls_hash_init(&hash, GNUTLS_DIG_SHA256) < 0)
        raise_error(ERR_INTERNAL, "SHA-256 is not available");
    arena_defer(scratch, end_hash, hash);
    Hashed *all = ARENA_NEW(scratch, Hashed, module->stored.count), *next = all;
    for (int i = 0; i < module->stored.count; i++) {
        next->weight = module->stored.items[i].value;
        if (!next->weight->name || next->weight->type.dtype == DT_STRING)
            continue;
        const Tensor *tensor = weight_hold(next->weight->weight, holder);
        for (size_t at = 0, bytes = tensor_bytes(tensor); at < bytes; at += HASHED_AT_ONCE) {
            stop_check((int64_t)MIN(bytes - at, HASHED_AT_ONCE));
            gnutls_hash(hash, (const char *)tensor->data + at, MIN(bytes - at, HASHED_AT_ONCE));
        }
        gnutls_hash_output(hash, next++->digest);
        arena_reset(holder);
    }
    qsort(all, (size_t)(next - all), sizeof *all, by_name);
    for (; all < next; all++) {
        gnutls_hash(hash, all->weight->name, strlen(all->weight->name) + 1);
        gnutls_hash(hash, all->digest, DIGEST_BYTES);
    }
    gnutls_hash_output(hash, digest);
    arena_free(scratch);
}

/* Threads that come together all work it out, and store the same words. */
static const char *digest_text(AdapterBase *base)
{
    uint64_t words[COUNT_OF(base->digest)];
    if (!base->has_digest) {
        digest_weights(model_module(base->model), (uint8_t *)words);
        for (size_t i = 0; i < COUNT_OF(words); i++)
            base->digest[i] = words[i];
        base->has_digest = true;
    }
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = base->digest[i];
    char *text = ARENA_NEW(ambient_arena(), char, 2 * DIGEST_BYTES + 1);
    for (size_t i = 0; i < DIGEST_BYTES; i++)
        snprintf(text + 2 * i, 3, "%02x", ((const uint8_t *)words)[i]);
    return text;
}

static void check_metadata(AdapterBase *base, const Dict *metadata)
{
    const char *format = dict_get(metadata, "format"), *digest = dict_get(metadata, "base_digest");
    require(format && digest,
            "its metadata lacks \"format\" or \"base_digest\", which a session's file has");
    require(strcmp(format, FORMAT) == 0,
            "its format is '%.40s', and this inferd reads format " FORMAT, format);
    const char *made_for = dict_get(metadata, "base_model");
    if (strcmp(digest, digest_text(base)) != 0)
        raise_coded(ERR_INVALID, "wrong_base",
                    "it was made for the weights of model '%.200s', and those of model '%s' are "
                    "others",
                    made_for ? made_for : "?", base->name);
}

WeightSet adapter_file_read(AdapterBase *base, String file)
{
    Arena *arena = ambient_arena();
    Safetensors parsed = safetensors_parse(file);
    check_metadata(base, &parsed.metadata);
    for (int i = 0; i < parsed.tensors.count; i++) {
        NamedTensor *it = &parsed.tensors.items[i];
        it->tensor = safetensors_as_floats(arena, it);
        if (!floats_are_finite(it->tensor.data, (size_t)tensor_count(&it->tensor)))
            raise_coded(ERR_INVALID, "not_finite", "'%.500s' has a number that is not finite",
                        it->name);
    }
    const char *alpha = dict_get(&parsed.metadata, "lora_alpha");
    char *end = NULL;
    WeightSet set = {.alpha = alpha ? strtod(alpha, &end) : NAN};
    set.alpha = end && end != alpha && !*end ? set.alpha : NAN;
    weight_set_add_named(arena, &set, model_module(base->model), parsed.tensors.items,
                         parsed.tensors.count);
    weight_set_seal(arena, &set);
    require(isfinite(set.alpha), "it has factors, but no number as \"lora_alpha\" in its metadata");
    return set;
}

String adapter_file_write(AdapterBase *base, const Overlay *overlay)
{
    const WeightSet *set = &overlay->set;
    NamedTensor *tensors = ARENA_NEW(ambient_arena(), NamedTensor, set->all.count);
    bool has_factors = false;
    for (int i = 0; i < set->all.count; i++) {
        tensors[i] = (NamedTensor){set->all.items[i].name, set->all.items[i].tensor};
        has_factors |= set->all.items[i].kind != OWN_WHOLE;
    }
    const char *metadata[] = {"format",      FORMAT,
                              "base_model",  base->name,
                              "base_digest", digest_text(base),
                              "lora_alpha",  arena_printf(ambient_arena(), "%.17g", set->alpha)};
    return safetensors_write(tensors, set->all.count,
                             (Names){metadata, (int)COUNT_OF(metadata) - 2 * !has_factors});
}
