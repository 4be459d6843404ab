#include "runtime/kernels/trees/trees.h"

#include <math.h>

#include "ir/support/stop.h"
#include "runtime/kernels/isa/vec.h"

#define EACH_WALK(i) \
    UNROLL           \
    for (size_t i = 0; i < FLAT_WALKS; i++)

/* Keys are stored as [group of rows][column][row in the group]. */
size_t trees_scratch_bytes(const FlatForest *flat, size_t rows)
{
    return round_up(rows, FLAT_WALKS) * flat->column_count * sizeof(uint32_t);
}

static void make_keys(const FlatForest *flat, const float *row, uint32_t *keys)
{
    keys[0] = 0;
    for (size_t i = 0; i < flat->set_count; i++) {
        const FlatSets *sets = &flat->sets[i];
        float x = row[sets->feature];
        const uint32_t *answers =
            sets->answers +
            flat_category(sets, isnan(x) ? UINT32_MAX : flat_key(x)) * sets->columns;
        for (size_t k = 0; k < sets->columns; k++)
            keys[(sets->first_column + k) * FLAT_WALKS] = answers[k];
    }
    for (size_t column = flat->first_ordered; column < flat->column_count; column++) {
        float x = row[flat->columns[column].feature];
        keys[column * FLAT_WALKS] = isnan(x) ? flat->columns[column].missing_key : flat_key(x);
    }
}

/* Takes each of `at` down to its leaf. Walk i reads row i * row_pitch of the group. */
VEC_INLINE void walk(const uint32_t *words, const uint32_t *keys, size_t row_pitch, bool masks,
                     uint32_t at[FLAT_WALKS])
{
    size_t node[FLAT_WALKS];
    EACH_WALK(i) node[i] = at[i];
    for (uint32_t unfinished = 1; unfinished;) {
        UNROLL
        for (int level = 0; level < 2; level++)
            EACH_WALK(i)
            {
                const uint32_t *w = words + node[i];
                uint32_t key = keys[w[FLAT_COLUMN] + i * row_pitch];
                node[i] = w[FLAT_CHILD] + (w[FLAT_KEY] < (masks ? key & w[FLAT_MASK] : key));
            }
        unfinished = 0;
        EACH_WALK(i) unfinished |= words[node[i] + FLAT_COLUMN];
    }
    EACH_WALK(i) at[i] = (uint32_t)node[i];
}

/* Functions of their own, or the compiler spills the walks to hoist sums out of the callers' loops.
 */
#define DEFINE_WALK(name, row_pitch, masks)                                                 \
    static __attribute__((noinline)) void name(const uint32_t *words, const uint32_t *keys, \
                                               uint32_t at[FLAT_WALKS])                     \
    {                                                                                       \
        walk(words, keys, row_pitch, masks, at);                                            \
    }
DEFINE_WALK(walk_rows, 1, false)
DEFINE_WALK(walk_trees, 0, false)
DEFINE_WALK(walk_masked_rows, 1, true)
DEFINE_WALK(walk_masked_trees, 0, true)

VEC_INLINE void add_votes(const FlatForest *flat, const uint32_t *leaves, size_t count,
                          double *totals, size_t totals_pitch)
{
    for (size_t i = 0; i < count; i++, totals += totals_pitch) {
        const Vote *vote = flat->votes + flat->words[leaves[i] + FLAT_KEY];
        totals[vote->target] += vote->weight;
        for (size_t more = 1; more < flat->leaf_votes; more++)
            totals[vote[more].target] += vote[more].weight;
    }
}

static size_t walk_work(const FlatForest *flat)
{
    return FLAT_WALKS * ((size_t)flat->forest->depth + flat->leaf_votes);
}

static void sum_groups(FlatForest flat, const uint32_t *keys, size_t groups, double *totals)
{
    const Forest *forest = flat.forest;
    size_t targets = (size_t)forest->target_count, work = walk_work(&flat);
    for (int32_t tree = 0; tree < forest->tree_count; tree++)
        for (size_t row = 0; row < groups * FLAT_WALKS; row += FLAT_WALKS) {
            if (stop_due(work))
                return;
            uint32_t at[FLAT_WALKS];
            EACH_WALK(i) at[i] = flat.roots[tree];
            (flat.set_count ? walk_masked_rows : walk_rows)(flat.words,
                                                            keys + row * flat.column_count, at);
            add_votes(&flat, at, FLAT_WALKS, totals + row * targets, targets);
        }
}

static void sum_rows(FlatForest flat, const uint32_t *keys, size_t rows, double *totals)
{
    const Forest *forest = flat.forest;
    size_t trees = (size_t)forest->tree_count, work = walk_work(&flat);
    for (size_t tree = 0; tree < trees; tree += FLAT_WALKS)
        for (size_t row = 0; row < rows; row++) {
            if (stop_due(work))
                return;
            uint32_t at[FLAT_WALKS];
            EACH_WALK(i) at[i] = flat.roots[size_min(tree + i, trees - 1)];
            (flat.set_count ? walk_masked_trees : walk_trees)(flat.words, keys + row, at);
            add_votes(&flat, at, size_min(trees - tree, FLAT_WALKS),
                      totals + row * (size_t)forest->target_count, 0);
        }
}

void trees_sum(const FlatForest *flat, const float *x, size_t rows, size_t width, double *totals,
               void *scratch)
{
    size_t columns = flat->column_count, targets = (size_t)flat->forest->target_count;
    size_t grouped = rows / FLAT_WALKS * FLAT_WALKS;
    uint32_t *keys = scratch;
    for (size_t row = 0; row < rows; row++)
        make_keys(flat, x + row * width,
                  keys + (row - row % FLAT_WALKS) * columns + row % FLAT_WALKS);
    memset(totals, 0, rows * targets * sizeof *totals);
    sum_groups(*flat, keys, grouped / FLAT_WALKS, totals);
    sum_rows(*flat, keys + grouped * columns, rows - grouped, totals + grouped * targets);
}
