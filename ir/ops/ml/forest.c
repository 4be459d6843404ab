/* Reads, checks and walks tree ensembles. */
#include "ir/ops/ml/forest.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/support/containers.h"
#include "ir/support/order.h"
#include "ir/support/stop.h"

enum { MAX_TREE_ITEMS = 1 << 28 };

static int32_t item_count(int64_t count)
{
    if (count > MAX_TREE_ITEMS)
        raise_error(ERR_TOO_LARGE, "more than %d nodes or weights", MAX_TREE_ITEMS);
    return (int32_t)count;
}

static void require_length(const char *name, int64_t length, int64_t wanted)
{
    require(length == wanted, "attribute '%s' has %" PRId64 " values, expected %" PRId64, name,
            length, wanted);
}

static const int64_t *ints_of_length(const Attrs *attrs, const char *name, int64_t length)
{
    Ints list = attr_ints(attrs, name);
    require_length(name, list.count, length);
    return list.items;
}

static int32_t index_below(int64_t index, int64_t limit, const char *name)
{
    require(index >= 0 && index < limit,
            "attribute '%s' holds %" PRId64 ", which is outside [0, %" PRId64 ")", name, index,
            limit);
    return (int32_t)index;
}

static Tensor tensor_numbers(Arena *arena, const Attrs *attrs, const char *name)
{
    const Tensor *tensor = attr_tensor(attrs, name);
    if (!tensor)
        return tensor_new(arena, DT_F64, &SHAPE(0));
    require(dtype_in(tensor->dtype, NUMBER_TYPES), "attribute '%s' must hold numbers", name);
    Tensor numbers = tensor_as(arena, tensor, DT_F64);
    numbers.shape = SHAPE(tensor_count(tensor));
    return numbers;
}

Tensor forest_numbers(Arena *arena, const Attrs *attrs, const char *name)
{
    Floats list = attr_floats(attrs, name);
    if (list.count)
        return tensor_as(arena, &(Tensor){DT_F32, SHAPE(list.count), (void *)list.items}, DT_F64);
    char tensor_name[64];
    snprintf(tensor_name, sizeof tensor_name, "%s_as_tensor", name);
    return tensor_numbers(arena, attrs, tensor_name);
}

static const double *of_length(Tensor numbers, const char *name, int64_t length)
{
    require_length(name, tensor_count(&numbers), length);
    return numbers.data;
}

static Forest *forest_new(Arena *arena, const Attrs *attrs)
{
    Forest *forest = ARENA_NEW(arena, Forest, 1);
    forest->target_count = attr_int(attrs, "n_targets", 1);
    require(forest->target_count > 0 && forest->target_count <= MAX_TREE_ITEMS,
            "attribute 'n_targets' is %" PRId64, forest->target_count);
    return forest;
}

/* What both formats say of a branch in the same way. */
static Branch branch_at(Forest *forest, const Attrs *attrs, int64_t node)
{
    Ints features = attr_ints(attrs, "nodes_featureids");
    Ints missing = attr_ints(attrs, "nodes_missing_value_tracks_true");
    Branch branch = {.feature = index_below(features.items[node], INT32_MAX, "nodes_featureids")};
    if (missing.count) {
        require_length("nodes_missing_value_tracks_true", missing.count, features.count);
        branch.missing_holds = missing.items[node] != 0;
    }
    forest->feature_count = MAX(forest->feature_count, branch.feature + 1);
    return branch;
}

/* Takes away branches that nothing leads to; any that remain lie on a cycle or behind one. */
static int32_t measure_depth(Arena *scratch, const Forest *forest)
{
    int32_t *above = ARENA_NEW(scratch, int32_t, forest->branch_count);
    int32_t *parents = ARENA_NEW(scratch, int32_t, forest->branch_count);
    int32_t *taken = ARENA_NEW(scratch, int32_t, forest->branch_count);
    int32_t count = 0;
    for (int32_t i = 0; i < forest->branch_count; i++)
        for (int side = 0; side < 2; side++)
            if (forest->branches[i].next[side] >= 0)
                parents[forest->branches[i].next[side]]++;
    for (int32_t i = 0; i < forest->branch_count; i++)
        if (!parents[i])
            taken[count++] = i;
    for (int32_t i = 0; i < count; i++)
        for (int side = 0; side < 2; side++) {
            TreeLink child = forest->branches[taken[i]].next[side];
            if (child >= 0 && --parents[child] == 0) {
                above[child] = above[taken[i]] + 1;
                taken[count++] = child;
            }
        }
    require(count == forest->branch_count, "the nodes of a tree form a cycle");
    return count ? above[taken[count - 1]] + 1 : 0;
}

struct ForestForm {
    pthread_mutex_t lock;
    Arena *arena;
    bool is_made;
    const void *made;
};

typedef struct {
    const Forest *forest;
    MakeForestForm *make;
} Forming;

static void make_form(void *context)
{
    const Forming *forming = context;
    struct ForestForm *form = forming->forest->form;
    Arena *scratch = arena_child(form->arena);
    form->made = forming->make(form->arena, scratch, forming->forest);
    arena_free(scratch);
}

const void *forest_form(const Forest *forest, MakeForestForm *make)
{
    struct ForestForm *form = forest->form;
    Error err;
    stop_lock(&form->lock);
    Stop *stop = stop_watch(NULL); /* the form outlives the run, and a look may sleep */
    bool is_made = form->is_made || attempt(make_form, &(Forming){forest, make}, &err);
    stop_watch(stop);
    form->is_made = is_made;
    if (!is_made)
        arena_free(form->arena);
    pthread_mutex_unlock(&form->lock);
    if (!is_made)
        raise_again(&err);
    return form->made;
}

static const Forest *forest_complete(Arena *arena, Arena *scratch, Forest *forest)
{
    forest->depth = measure_depth(scratch, forest);
    forest->form = ARENA_NEW(arena, struct ForestForm, 1);
    *forest->form = (struct ForestForm){PTHREAD_MUTEX_INITIALIZER, arena_child(arena)};
    arena_free(scratch);
    return forest;
}

/* Sets follow each other in the order of their nodes, and each ends in a NaN. */
static void read_members(Arena *arena, Forest *forest, Tensor values)
{
    int32_t count = item_count(tensor_count(&values)), at = 0;
    forest->members = arena_copy(arena, values.data, (size_t)count, sizeof(double));
    for (int32_t i = 0; i < forest->branch_count; i++) {
        Branch *branch = &forest->branches[i];
        if (branch->test != TEST_MEMBER)
            continue;
        require(at < count, "attribute 'membership_values' has too few sets");
        branch->members.first = at;
        while (at < count && !isnan(forest->members[at]))
            at++;
        branch->members.count = at++ - branch->members.first;
        qsort(forest->members + branch->members.first, (size_t)branch->members.count,
              sizeof(double), compare_doubles);
    }
}

static void read_links(Forest *forest, const Attrs *attrs, int side, const char *ids_name,
                       const char *leaves_name)
{
    const int64_t *ids = ints_of_length(attrs, ids_name, forest->branch_count);
    const int64_t *is_leaf = ints_of_length(attrs, leaves_name, forest->branch_count);
    for (int32_t i = 0; i < forest->branch_count; i++)
        forest->branches[i].next[side] = is_leaf[i]
                                             ? ~index_below(ids[i], forest->leaf_count, ids_name)
                                             : index_below(ids[i], forest->branch_count, ids_name);
}

const Forest *forest_from_links(Arena *arena, const Attrs *attrs)
{
    Arena *scratch = arena_child(arena);
    Forest *forest = forest_new(arena, attrs);
    forest->aggregate = (Aggregate)index_below(attr_int(attrs, "aggregate_function", AGGREGATE_SUM),
                                               AGGREGATE_MAX + 1, "aggregate_function");

    Ints targets = attr_ints(attrs, "leaf_targetids");
    int32_t leaves = forest->leaf_count = item_count(targets.count);
    const double *weights =
        of_length(tensor_numbers(scratch, attrs, "leaf_weights"), "leaf_weights", leaves);
    forest->first_vote = ARENA_NEW(arena, int32_t, leaves + 1);
    forest->votes = ARENA_NEW(arena, Vote, leaves);
    for (int32_t i = 0; i < leaves; i++) {
        forest->first_vote[i + 1] = i + 1;
        forest->votes[i] = (Vote){
            index_below(targets.items[i], forest->target_count, "leaf_targetids"), weights[i]};
    }

    int32_t nodes = forest->branch_count = item_count(attr_ints(attrs, "nodes_featureids").count);
    const double *splits =
        of_length(tensor_numbers(scratch, attrs, "nodes_splits"), "nodes_splits", nodes);
    const double *modes =
        of_length(tensor_numbers(scratch, attrs, "nodes_modes"), "nodes_modes", nodes);
    forest->branches = ARENA_NEW(arena, Branch, nodes);
    for (int32_t i = 0; i < nodes; i++) {
        require(modes[i] >= 0 && modes[i] <= TEST_MEMBER, "attribute 'nodes_modes' holds %g",
                modes[i]);
        forest->branches[i] = branch_at(forest, attrs, i);
        forest->branches[i].threshold = splits[i];
        forest->branches[i].test = (uint8_t)modes[i];
    }
    read_links(forest, attrs, 0, "nodes_falsenodeids", "nodes_falseleafs");
    read_links(forest, attrs, 1, "nodes_truenodeids", "nodes_trueleafs");
    read_members(arena, forest, tensor_numbers(scratch, attrs, "membership_values"));

    Ints roots = attr_ints(attrs, "tree_roots");
    forest->tree_count = item_count(roots.count);
    forest->roots = ARENA_NEW(arena, TreeLink, roots.count);
    for (int32_t i = 0; i < forest->tree_count; i++)
        forest->roots[i] = index_below(roots.items[i], nodes, "tree_roots");
    return forest_complete(arena, scratch, forest);
}

/* The older format names a node by its tree and its number there. */
typedef struct {
    int64_t id[2];
    TreeLink link;
} ListedNode;

typedef struct {
    ListedNode *nodes; /* sorted */
    int32_t count;
} NodeIndex;

static int compare_nodes(const void *left, const void *right)
{
    const int64_t *a = ((const ListedNode *)left)->id, *b = ((const ListedNode *)right)->id;
    int part = a[0] == b[0];
    return (a[part] > b[part]) - (a[part] < b[part]);
}

static TreeLink find_node(const NodeIndex *index, int64_t tree, int64_t node)
{
    const ListedNode *found = bsearch(&(ListedNode){{tree, node}}, index->nodes,
                                      (size_t)index->count, sizeof *found, compare_nodes);
    require(found, "tree %" PRId64 " has no node %" PRId64, tree, node);
    return found->link;
}

static void sort_nodes(NodeIndex *index)
{
    bool sorted = true;
    for (int32_t i = 1; i < index->count; i++)
        sorted &= compare_nodes(&index->nodes[i - 1], &index->nodes[i]) < 0;
    if (sorted)
        return;
    qsort(index->nodes, (size_t)index->count, sizeof(ListedNode), compare_nodes);
    for (int32_t i = 1; i < index->count; i++)
        require(compare_nodes(&index->nodes[i - 1], &index->nodes[i]),
                "tree %" PRId64 " has two nodes numbered %" PRId64, index->nodes[i].id[0],
                index->nodes[i].id[1]);
}

static uint8_t test_named(const char *mode)
{
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                        "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
    int test = names_find((Names){names, COUNT_OF(names)}, mode);
    require(test >= 0, "attribute 'nodes_modes' holds '%s'", mode);
    return (uint8_t)test;
}

static NodeIndex read_listed_nodes(Arena *arena, Arena *scratch, Forest *forest, const Attrs *attrs)
{
    Strings modes = attr_strings(attrs, "nodes_modes");
    int32_t count = item_count(modes.count);
    const int64_t *trees = ints_of_length(attrs, "nodes_treeids", count);
    const int64_t *ids = ints_of_length(attrs, "nodes_nodeids", count);
    const int64_t *next[2] = {ints_of_length(attrs, "nodes_falsenodeids", count),
                              ints_of_length(attrs, "nodes_truenodeids", count)};
    ints_of_length(attrs, "nodes_featureids", count);
    const double *values =
        of_length(forest_numbers(scratch, attrs, "nodes_values"), "nodes_values", count);

    NodeIndex index = {ARENA_NEW(scratch, ListedNode, count), count};
    TreeLink *roots = ARENA_NEW(scratch, TreeLink, count);
    Dict seen_trees = {0};
    for (int32_t i = 0; i < count; i++) {
        bool is_leaf = !strcmp(modes.items[i].bytes, "LEAF");
        TreeLink link = is_leaf ? ~forest->leaf_count++ : forest->branch_count++;
        index.nodes[i] = (ListedNode){{trees[i], ids[i]}, link};
        /* A tree's root is the first of its nodes in the list. */
        if ((i && trees[i] == trees[i - 1]) ||
            dict_get_bytes(&seen_trees, &trees[i], sizeof *trees))
            continue;
        dict_put_bytes(scratch, &seen_trees, &trees[i], sizeof *trees, forest);
        roots[forest->tree_count++] = link;
    }
    forest->roots = arena_copy(arena, roots, (size_t)forest->tree_count, sizeof *roots);
    sort_nodes(&index);

    Branch *branch = forest->branches = ARENA_NEW(arena, Branch, forest->branch_count);
    for (int32_t i = 0; i < count; i++) {
        if (!strcmp(modes.items[i].bytes, "LEAF"))
            continue;
        *branch = branch_at(forest, attrs, i);
        branch->threshold = values[i];
        branch->test = test_named(modes.items[i].bytes);
        for (int side = 0; side < 2; side++)
            branch->next[side] = find_node(&index, trees[i], next[side][i]);
        branch++;
    }
    return index;
}

static void read_listed_votes(Arena *arena, Arena *scratch, Forest *forest, const Attrs *attrs,
                              const NodeIndex *index)
{
    Ints targets = attr_ints(attrs, "target_ids");
    int32_t count = item_count(targets.count);
    const int64_t *trees = ints_of_length(attrs, "target_treeids", count);
    const int64_t *ids = ints_of_length(attrs, "target_nodeids", count);
    const double *weights =
        of_length(forest_numbers(scratch, attrs, "target_weights"), "target_weights", count);
    bool sums = forest->aggregate <= AGGREGATE_SUM;

    /* A counting sort by leaf. Old converters gave weights to branches too, which mean nothing. */
    int32_t *leaves = ARENA_NEW(scratch, int32_t, count);
    int32_t *first = forest->first_vote = ARENA_NEW(arena, int32_t, forest->leaf_count + 2);
    for (int32_t i = 0; i < count; i++) {
        index_below(targets.items[i], forest->target_count, "target_ids");
        leaves[i] = sums && weights[i] == 0 ? -1 : ~find_node(index, trees[i], ids[i]);
        if (leaves[i] >= 0)
            first[leaves[i] + 2]++;
    }
    for (int32_t leaf = 0; leaf < forest->leaf_count; leaf++)
        first[leaf + 2] += first[leaf + 1];
    forest->votes = ARENA_NEW(arena, Vote, first[forest->leaf_count + 1]);
    for (int32_t i = 0; i < count; i++)
        if (leaves[i] >= 0)
            forest->votes[first[leaves[i] + 1]++] = (Vote){(int32_t)targets.items[i], weights[i]};
}

const Forest *forest_from_node_list(Arena *arena, const Attrs *attrs)
{
    static const Aggregate aggregates[] = {AGGREGATE_SUM, AGGREGATE_AVERAGE, AGGREGATE_MIN,
                                           AGGREGATE_MAX};
    Arena *scratch = arena_child(arena);
    Forest *forest = forest_new(arena, attrs);
    forest->aggregate =
        aggregates[ATTR_CHOICE(attrs, "aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")];
    Tensor base = forest_numbers(arena, attrs, "base_values");
    if (tensor_count(&base))
        forest->base = of_length(base, "base_values", forest->target_count);
    NodeIndex index = read_listed_nodes(arena, scratch, forest, attrs);
    read_listed_votes(arena, scratch, forest, attrs, &index);
    return forest_complete(arena, scratch, forest);
}

static void add_votes(const Forest *forest, int32_t leaf, double *totals)
{
    for (int32_t i = forest->first_vote[leaf]; i < forest->first_vote[leaf + 1]; i++) {
        double *total = &totals[forest->votes[i].target], weight = forest->votes[i].weight;
        *total = forest->aggregate == AGGREGATE_MIN   ? fmin(*total, weight)
                 : forest->aggregate == AGGREGATE_MAX ? fmax(*total, weight)
                                                      : *total + weight;
    }
}

void forest_score(const Forest *forest, const double *rows, int64_t count, int64_t width,
                  double *totals)
{
    /* NaN stands for no vote yet, and fmin and fmax pass over it. */
    for (int64_t i = 0; i < count * forest->target_count; i++)
        totals[i] = forest->aggregate <= AGGREGATE_SUM ? 0 : NAN;
    for (int32_t tree = 0; tree < forest->tree_count; tree++) {
        /* All rows go down a level at a time, so that their loads overlap. */
        TreeLink at[FOREST_ROWS];
        int walking[FOREST_ROWS], left = forest->roots[tree] < 0 ? 0 : (int)count;
        for (int row = 0; row < count; row++) {
            at[row] = forest->roots[tree];
            walking[row] = row;
        }
        while (left) {
            if (stop_due((size_t)left))
                return;
            int kept = 0;
            for (int i = 0; i < left; i++) {
                int row = walking[kept] = walking[i];
                const Branch *branch = &forest->branches[at[row]];
                at[row] =
                    branch->next[branch_holds(forest, branch, rows[row * width + branch->feature])];
                kept += at[row] >= 0;
            }
            left = kept;
        }
        if (stop_due((size_t)count))
            return;
        for (int row = 0; row < count; row++)
            add_votes(forest, ~at[row], totals + row * forest->target_count);
    }
    forest_finish(forest, count, totals);
}

void forest_finish(const Forest *forest, int64_t count, double *totals)
{
    for (int64_t row = 0; row < count; row++)
        for (int64_t target = 0; target < forest->target_count; target++, totals++) {
            if (forest->aggregate == AGGREGATE_AVERAGE)
                *totals /= MAX(forest->tree_count, 1);
            else if (forest->aggregate != AGGREGATE_SUM && isnan(*totals))
                *totals = 0;
            if (forest->base)
                *totals += forest->base[target];
        }
}
