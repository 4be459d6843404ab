#include "runtime/lower/flat_forest.h"

#include <math.h>

#include "ir/support/containers.h"
#include "runtime/lower/flat_sets.h"

/* Padding may multiply the votes by about this much. */
enum { MAX_VOTE_GROWTH = 8 };

typedef struct {
    Arena *scratch;
    const Forest *forest;
    FlatForest *flat;
    uint32_t *bits; /* of the branches that test sets */
    uint32_t pair_words;
    Dict known_columns;
    VEC(FlatColumn) columns;
} Flattener;

static bool holds_when_above(const Branch *branch)
{
    return branch->test == TEST_GT || branch->test == TEST_GTE || branch->test == TEST_MEMBER;
}

/* The largest key that takes the lower side. */
static uint32_t threshold_key(const Branch *branch)
{
    float nearest = (float)branch->threshold;
    bool equal_is_low = branch->test == TEST_LEQ || branch->test == TEST_GT;
    bool nearest_is_low = equal_is_low ? nearest <= branch->threshold : nearest < branch->threshold;
    return flat_key(nearest) - !nearest_is_low;
}

static uint32_t column_of(Flattener *f, const Branch *branch)
{
    FlatColumn column = {(uint32_t)branch->feature,
                         branch->missing_holds == holds_when_above(branch) ? UINT32_MAX : 0};
    uint32_t *index = dict_get_bytes(&f->known_columns, &column, sizeof column);
    if (!index) {
        index = ARENA_NEW(f->scratch, uint32_t, 1);
        *index = (uint32_t)f->columns.count;
        vec_push(f->scratch, &f->columns, column);
        dict_put_bytes(f->scratch, &f->known_columns,
                       arena_copy(f->scratch, &column, 1, sizeof column), sizeof column, index);
    }
    return *index;
}

static void place_node(Flattener *f, uint32_t place, TreeLink link)
{
    uint32_t *node = f->flat->words + place;
    if (link < 0) {
        node[FLAT_KEY] = (uint32_t)((size_t)~link * f->flat->leaf_votes);
        node[FLAT_CHILD] = place;
        return;
    }
    const Branch *branch = &f->forest->branches[link];
    bool is_set = branch->test == TEST_MEMBER;
    node[FLAT_KEY] = is_set ? 0 : threshold_key(branch);
    node[FLAT_COLUMN] = (is_set ? f->bits[link] / 32 : column_of(f, branch)) * FLAT_WALKS;
    node[FLAT_CHILD] = (uint32_t)link * f->pair_words;
    if (f->flat->set_count)
        node[FLAT_MASK] = is_set ? 1U << f->bits[link] % 32 : UINT32_MAX;
}

static const void *flatten(Arena *arena, Arena *scratch, const Forest *given)
{
    if (given->aggregate > AGGREGATE_SUM)
        return NULL;
    bool has_sets = false;
    for (int32_t i = 0; i < given->branch_count; i++) {
        has_sets |= given->branches[i].test > TEST_GT;
        if (given->branches[i].test <= TEST_GT && isnan(given->branches[i].threshold))
            return NULL;
    }
    const Forest *forest = has_sets ? forest_with_sets(scratch, given) : given;
    const int32_t *first = forest->first_vote;
    int64_t widest = 1, leaves = forest->leaf_count;
    for (int32_t leaf = 0; leaf < leaves; leaf++)
        widest = MAX(widest, first[leaf + 1] - first[leaf]);
    if (widest * leaves > MAX_VOTE_GROWTH * (first[leaves] + leaves))
        return NULL;

    FlatForest *flat = ARENA_NEW(arena, FlatForest, 1);
    Flattener f = {scratch, forest, flat, ARENA_NEW(scratch, uint32_t, forest->branch_count)};
    flat->first_ordered = flatten_sets(arena, scratch, forest, flat, f.bits);
    if (!flat->first_ordered)
        return NULL;
    flat->forest = given;
    flat->leaf_votes = (size_t)widest;
    flat->votes = ARENA_NEW(arena, Vote, widest * leaves);
    for (int32_t leaf = 0; leaf < leaves; leaf++)
        for (int32_t i = first[leaf]; i < first[leaf + 1]; i++)
            flat->votes[leaf * widest + i - first[leaf]] = forest->votes[i];

    /* Pair i holds the children of branch i, and the roots have a pair each after those. */
    f.pair_words = flat->set_count ? FLAT_MASK + 2 : FLAT_MASK;
    for (size_t i = 0; i < flat->first_ordered; i++)
        vec_push(scratch, &f.columns, (FlatColumn){0});
    uint32_t branches = (uint32_t)forest->branch_count, trees = (uint32_t)forest->tree_count;
    flat->words = ARENA_NEW(arena, uint32_t, (size_t)(branches + trees) * f.pair_words);
    flat->roots = ARENA_NEW(arena, uint32_t, trees);
    for (uint32_t i = 0; i < branches; i++) {
        const Branch *branch = &forest->branches[i];
        place_node(&f, i * f.pair_words, branch->next[!holds_when_above(branch)]);
        place_node(&f, i * f.pair_words + 1, branch->next[holds_when_above(branch)]);
    }
    for (uint32_t i = 0; i < trees; i++) {
        flat->roots[i] = (branches + i) * f.pair_words;
        place_node(&f, flat->roots[i], forest->roots[i]);
    }
    flat->column_count = (size_t)f.columns.count;
    flat->columns = arena_copy(arena, f.columns.items, flat->column_count, sizeof(FlatColumn));
    return flat;
}

const FlatForest *flat_forest(const Forest *forest)
{
    return forest_form(forest, flatten);
}
