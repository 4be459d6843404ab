/* com.microsoft's MurmurHash3, with which scikit-learn's FeatureHasher picks a column. */
#include "ir/ops/shared/elements.h"
#include "ir/ops/text/strings.h"

enum { WORD_BYTES = sizeof(uint32_t) };

static uint32_t rotated(uint32_t word, int bits)
{
    return word << bits | word >> (32 - bits);
}

/* Up to a word of bytes, little-endian and filled with zeros, ready to mix into the hash. */
static uint32_t scrambled(const char *bytes, size_t count)
{
    uint32_t word = 0;
    for (size_t i = 0; i < count; i++)
        word |= (uint32_t)(uint8_t)bytes[i] << 8 * i;
    return rotated(word * 0xCC9E2D51, 15) * 0x1B873593;
}

/* The 32-bit variant for x86. */
static uint32_t murmur_hash(String key, uint32_t hash)
{
    for (size_t at = 0; at < key.length; at += WORD_BYTES) {
        stop_check(1);
        size_t count = MIN(key.length - at, WORD_BYTES);
        hash ^= scrambled(key.bytes + at, count);
        if (count == WORD_BYTES)
            hash = rotated(hash, 13) * 5 + 0xE6546B64;
    }
    hash ^= (uint32_t)key.length;
    hash = (hash ^ hash >> 16) * 0x85EBCA6B;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35;
    return hash ^ hash >> 16;
}

static void murmur_infer(const Infer *call)
{
    DType dtype = attr_int(call->attrs, "positive", 1) == 1 ? DT_U32 : DT_I32;
    call->results[0] = tensor_type(dtype, call->args[0]->shape);
}

/* A number's key is its bytes. */
static void murmur_eval(const Eval *call)
{
    const Tensor *x = call->args[0];
    uint32_t seed = (uint32_t)attr_int(call->attrs, "seed", 0), *y = call->results[0].data;
    for (int64_t i = 0, count = tensor_count(x); i < count; i++) {
        const void *element = element_at(x, i);
        y[i] = murmur_hash(x->dtype == DT_STRING ? *(const String *)element
                                                 : (String){element, dtype_size(x->dtype)},
                           seed);
    }
}

DEFINE_OP(MurmurHash3, .domain = DOMAIN_MICROSOFT,
          .args = ARGS({"X", STRING_TYPES | INDEX_TYPES | DT_SET(DT_U32) | DT_SET(DT_U64) |
                                 DT_SET(DT_F32) | DT_SET(DT_F64)}),
          .attrs = ATTR_SPECS({"positive", ATTR_INT}, {"seed", ATTR_INT}), .precision = EVAL_NATIVE,
          .infer = murmur_infer, .eval = murmur_eval);
