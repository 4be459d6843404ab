/* A forest in the form that can be walked without branching, for float32 rows.
 *
 * A row becomes one unsigned key for each column, ordered as the floats are. A column is a
 * feature together with the side that its NaN takes; column 0 is always zero. A node is a place
 * in `words`, its sibling is the next place, and a walk goes down by
 *     node = words[node + FLAT_CHILD] + (keys[words[node + FLAT_COLUMN]] > words[node + FLAT_KEY])
 * A leaf reads column 0, so it stays where it is, and its key is the index of its votes.
 *
 * A test for membership is a bit in a column of 32 such answers, which is looked up by the
 * feature's value. In a forest that has any, each node first masks the key with words[node +
 * FLAT_MASK]. */
#pragma once

#include <string.h>

#include "ir/ops/ml/forest.h"

enum { FLAT_KEY = 0, FLAT_COLUMN = 2, FLAT_CHILD = 4, FLAT_MASK = 6 };

/* So many rows' keys are interleaved, and a node's column is multiplied by it beforehand. */
enum { FLAT_WALKS = 10 };

typedef struct {
    uint32_t feature;
    uint32_t missing_key;
} FlatColumn;

/* The sets that one feature is tested against. */
typedef struct {
    uint32_t feature;
    size_t first_column, columns, category_count;
    const uint32_t *categories; /* their keys in order; the last, UINT32_MAX, is that of NaN */
    const uint32_t *answers;    /* [category][column], and zeros for any other value */
} FlatSets;

static inline size_t flat_category(const FlatSets *sets, uint32_t key)
{
    size_t low = 0;
    for (size_t count = sets->category_count; count > 1; count -= count / 2)
        low += sets->categories[low + count / 2] <= key ? count / 2 : 0;
    return sets->categories[low] == key ? low : sets->category_count;
}

typedef struct {
    const Forest *forest;
    uint32_t *words;
    uint32_t *roots;
    FlatColumn *columns; /* those before first_ordered are zero's and the sets' */
    size_t column_count, first_ordered;
    const FlatSets *sets;
    size_t set_count;
    Vote *votes;
    size_t leaf_votes; /* the same for every leaf, padded with zeros */
} FlatForest;

/* Of any float but NaN. Both zeros get one key, and no key is 0 or UINT32_MAX. */
static inline uint32_t flat_key(float x)
{
    uint32_t bits, sign = 1U << 31;
    memcpy(&bits, &x, sizeof bits);
    return bits & sign ? sign - (bits ^ sign) : sign + bits;
}
