/* Converters write "x is one of these" as a chain of tests for equality, each with its own copy of
 * the subtree that follows. This finds the copies, and makes one test of each chain again. */
#include <string.h>

#include "ir/ops/ml/forest.h"
#include "ir/support/containers.h"

enum { UNSEEN = INT32_MAX };

typedef struct {
    Arena *arena;
    const Forest *forest;
    TreeLink *leaves, *links; /* what stands for each leaf and each branch */
    Dict known;
    Branch *branches; /* all different, and after their children */
    int32_t count;
} Merger;

static void merge_equal_leaves(Merger *m)
{
    const Forest *forest = m->forest;
    Dict known = {0};
    double *numbers =
        ARENA_NEW(m->arena, double, 2 * (size_t)forest->first_vote[forest->leaf_count] + 1);
    for (int32_t leaf = 0; leaf < forest->leaf_count; leaf++) {
        const double *first = numbers;
        for (int32_t i = forest->first_vote[leaf]; i < forest->first_vote[leaf + 1]; i++) {
            *numbers++ = forest->votes[i].target;
            *numbers++ = forest->votes[i].weight;
        }
        size_t bytes = (size_t)(numbers - first) * sizeof *first;
        const TreeLink *twin = dict_get_bytes(&known, first, bytes);
        m->leaves[leaf] = twin ? *twin : ~leaf;
        if (!twin)
            dict_put_bytes(m->arena, &known, first, bytes, &m->leaves[leaf]);
    }
}

static TreeLink link_for(const Merger *m, TreeLink link)
{
    return link < 0 ? m->leaves[~link] : m->links[link];
}

/* Its children have their stand-ins. An inequality becomes an equality with its sides swapped. */
static TreeLink stand_in(Merger *m, const Branch *old)
{
    Branch *branch = memset(&m->branches[m->count], 0, sizeof *branch); /* its bytes are a key */
    bool swaps = old->test == TEST_NEQ;
    memcpy(&branch->threshold, &old->threshold, sizeof old->threshold);
    branch->feature = old->feature;
    branch->next[swaps] = link_for(m, old->next[0]);
    branch->next[!swaps] = link_for(m, old->next[1]);
    branch->test = swaps ? TEST_EQ : old->test;
    branch->missing_holds = old->missing_holds && !swaps;
    const Branch *twin = dict_get_bytes(&m->known, branch, sizeof *branch);
    if (twin)
        return (TreeLink)(twin - m->branches);
    dict_put_bytes(m->arena, &m->known, branch, sizeof *branch, branch);
    return m->count++;
}

static TreeLink merge_equal_subtrees(Merger *m, TreeLink root, TreeLink *path)
{
    int32_t depth = 0;
    if (link_for(m, root) == UNSEEN)
        path[depth++] = root;
    while (depth > 0) {
        const Branch *branch = &m->forest->branches[path[depth - 1]];
        TreeLink child = branch->next[link_for(m, branch->next[0]) != UNSEEN];
        if (link_for(m, child) == UNSEEN)
            path[depth++] = child;
        else
            m->links[path[--depth]] = stand_in(m, branch);
    }
    return link_for(m, root);
}

/* Each chain becomes its first branch. A link that others lead to as well is left, or the sets
 * could grow with the square of the branches. */
static void join_chains(const Merger *m, Forest *joined)
{
    int32_t *parents = ARENA_NEW(m->arena, int32_t, m->count);
    for (int32_t i = 0; i < joined->tree_count + 2 * m->count; i++) {
        int32_t edge = i - joined->tree_count;
        TreeLink link = edge < 0 ? joined->roots[i] : m->branches[edge / 2].next[edge % 2];
        if (link >= 0)
            parents[link]++;
    }
    VEC(double) members = {0};
    for (int32_t i = m->count - 1; i >= 0; i--) {
        Branch *head = &m->branches[i];
        m->links[i] = parents[i] ? joined->branch_count++ : UNSEEN;
        if (!parents[i] || head->test < TEST_EQ)
            continue;
        int32_t first = members.count;
        for (const Branch *link = head; link;) {
            bool is_set = link->test == TEST_MEMBER;
            for (int32_t k = 0; k < (is_set ? link->members.count : 1); k++)
                vec_push(m->arena, &members,
                         is_set ? m->forest->members[link->members.first + k] : link->threshold);
            head->missing_holds |= link->missing_holds;
            TreeLink next = head->next[0] = link->next[0];
            link = next >= 0 && parents[next] == 1 ? &m->branches[next] : NULL;
            if (link && link->test >= TEST_EQ && link->feature == head->feature &&
                link->next[1] == head->next[1])
                parents[next] = 0;
            else
                link = NULL;
        }
        head->test = TEST_MEMBER;
        head->members.first = first;
        head->members.count = members.count - first;
    }
    joined->members = members.items;
}

const Forest *forest_with_sets(Arena *arena, const Forest *forest)
{
    Merger m = {arena, forest, ARENA_NEW(arena, TreeLink, forest->leaf_count),
                ARENA_NEW(arena, TreeLink, forest->branch_count),
                .branches = ARENA_NEW(arena, Branch, forest->branch_count)};
    merge_equal_leaves(&m);
    for (int32_t i = 0; i < forest->branch_count; i++)
        m.links[i] = UNSEEN;
    Forest *joined = arena_copy(arena, forest, 1, sizeof *forest);
    joined->roots = ARENA_NEW(arena, TreeLink, forest->tree_count);
    TreeLink *path = ARENA_NEW(arena, TreeLink, forest->branch_count);
    for (int32_t i = 0; i < forest->tree_count; i++)
        joined->roots[i] = merge_equal_subtrees(&m, forest->roots[i], path);

    joined->branch_count = 0;
    join_chains(&m, joined);
    joined->branches = ARENA_NEW(arena, Branch, joined->branch_count);
    for (int32_t i = 0; i < m.count; i++) {
        if (m.links[i] == UNSEEN)
            continue;
        Branch *branch = memcpy(&joined->branches[m.links[i]], &m.branches[i], sizeof *branch);
        for (int side = 0; side < 2; side++)
            branch->next[side] = link_for(&m, branch->next[side]);
    }
    for (int32_t i = 0; i < joined->tree_count; i++)
        joined->roots[i] = link_for(&m, joined->roots[i]);
    return joined;
}
