#include "runtime/lower/flat_sets.h"

#include <math.h>
#include <stdlib.h>

#include "ir/support/containers.h"
#include "runtime/cpu/sizes.h"

enum { WORD_BITS = 32, TABLE_GROWTH = 16, LEAST_ALLOWANCE = 1 << 16, FREE_COLUMNS = 64 };

/* The keys of its members, in order, with MISSING if NaN is one. */
typedef struct {
    uint32_t *keys;
    int count;
} Set;

static const uint32_t MISSING = UINT32_MAX;

static int by_key(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

static int by_feature(const void *a, const void *b)
{
    const Branch *x = *(const Branch *const *)a, *y = *(const Branch *const *)b;
    return x->feature != y->feature ? (x->feature > y->feature ? 1 : -1) : (x > y) - (x < y);
}

static int sort_distinct(uint32_t *keys, int count)
{
    qsort(keys, (size_t)count, sizeof *keys, by_key);
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (kept == 0 || keys[i] != keys[kept - 1])
            keys[kept++] = keys[i];
    return kept;
}

/* A member that no float32 equals is left out. */
static Set set_of(Arena *scratch, const Forest *forest, const Branch *branch)
{
    Set set = {ARENA_NEW(scratch, uint32_t, branch->members.count + 1)};
    for (int32_t i = 0; i < branch->members.count; i++) {
        double member = forest->members[branch->members.first + i];
        if ((float)member == member)
            set.keys[set.count++] = flat_key((float)member);
    }
    if (branch->missing_holds)
        set.keys[set.count++] = MISSING;
    set.count = sort_distinct(set.keys, set.count);
    return set;
}

typedef struct {
    Arena *arena, *scratch;
    const Forest *forest;
    uint32_t *bits;
    size_t columns, allowance; /* the latter in words of tables */
} Tabulator;

/* For branches of one feature. False if the table is too large. */
static bool tabulate(Tabulator *t, const Branch *const *branches, int count, FlatSets *flat)
{
    Dict known = {0};
    VEC(Set) sets = {0};
    VEC(uint32_t) categories = {0};
    vec_push(t->scratch, &categories, MISSING);
    for (int i = 0; i < count; i++) {
        Set set = set_of(t->scratch, t->forest, branches[i]);
        size_t bytes = (size_t)set.count * sizeof *set.keys;
        uint32_t *bit = &t->bits[branches[i] - t->forest->branches];
        const uint32_t *twin = dict_get_bytes(&known, set.keys, bytes);
        *bit = twin ? *twin : (uint32_t)(t->columns * WORD_BITS + (size_t)sets.count);
        if (twin)
            continue;
        dict_put_bytes(t->scratch, &known, set.keys, bytes, bit);
        vec_push(t->scratch, &sets, set);
        for (int k = 0; k < set.count; k++)
            vec_push(t->scratch, &categories, set.keys[k]);
        t->allowance += TABLE_GROWTH * (size_t)(set.count + 1);
    }
    size_t rows = (size_t)sort_distinct(categories.items, categories.count);
    size_t words = divide_up((size_t)sets.count, WORD_BITS);
    if ((rows + 1) * words > t->allowance)
        return false;
    t->allowance -= (rows + 1) * words;
    uint32_t *table = ARENA_NEW(t->arena, uint32_t, (rows + 1) * words);
    *flat = (FlatSets){(uint32_t)branches[0]->feature,
                       t->columns,
                       words,
                       rows,
                       arena_copy(t->arena, categories.items, rows, sizeof(uint32_t)),
                       table};
    for (int i = 0; i < sets.count; i++)
        for (int k = 0; k < sets.items[i].count; k++)
            table[flat_category(flat, sets.items[i].keys[k]) * words + (size_t)i / WORD_BITS] |=
                1U << i % WORD_BITS;
    t->columns += words;
    return true;
}

size_t flatten_sets(Arena *arena, Arena *scratch, const Forest *forest, FlatForest *flat,
                    uint32_t *bits)
{
    VEC(const Branch *) tests = {0};
    for (int32_t i = 0; i < forest->branch_count; i++)
        if (forest->branches[i].test == TEST_MEMBER)
            vec_push(scratch, &tests, &forest->branches[i]);
    if (tests.count > 1)
        qsort(tests.items, (size_t)tests.count, sizeof(Branch *), by_feature);
    Tabulator t = {arena, scratch, forest, NULL, 1, LEAST_ALLOWANCE};
    t.bits = bits;
    VEC(FlatSets) features = {0};
    for (int first = 0, end = 0; first < tests.count; first = end) {
        while (end < tests.count && tests.items[end]->feature == tests.items[first]->feature)
            end++;
        vec_push(arena, &features, (FlatSets){0});
        if (!tabulate(&t, tests.items + first, end - first, &features.items[features.count - 1]))
            return 0;
    }
    flat->sets = features.items;
    flat->set_count = (size_t)features.count;
    return t.columns <= FREE_COLUMNS + (size_t)forest->tree_count * (size_t)forest->depth
               ? t.columns
               : 0;
}
