/* A tree ensemble, compiled from either of ONNX's two ways of writing one. It is what the tree
 * operators keep in attrs->prepared. Branches may be shared, but never form a cycle. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "ir/graph/attrs.h"
#include "ir/support/order.h"

/* Both are numbered as TreeEnsemble numbers them. */
typedef enum { TEST_LEQ, TEST_LT, TEST_GTE, TEST_GT, TEST_EQ, TEST_NEQ, TEST_MEMBER } BranchTest;
typedef enum { AGGREGATE_AVERAGE, AGGREGATE_SUM, AGGREGATE_MIN, AGGREGATE_MAX } Aggregate;

/* The index of a branch, or the complement (~) of the index of a leaf. */
typedef int32_t TreeLink;

typedef struct {
    union {
        double threshold;
        struct {
            int32_t first, count;
        } members; /* a sorted run of Forest.members */
    };
    int32_t feature;
    TreeLink next[2]; /* by whether the test holds */
    uint8_t test;
    bool missing_holds;
} Branch;

typedef struct {
    int32_t target;
    double weight;
} Vote;

typedef struct {
    int32_t tree_count, branch_count, leaf_count;
    int32_t depth;         /* the most branches on the way to a leaf */
    int64_t feature_count; /* the fewest that a row may have */
    int64_t target_count;
    Aggregate aggregate;
    TreeLink *roots;
    Branch *branches;
    double *members;
    int32_t *first_vote; /* of each leaf, and then the end of the last */
    Vote *votes;
    const double *base; /* for each target, or NULL */
    struct ForestForm *form;
} Forest;

static inline bool branch_holds(const Forest *forest, const Branch *branch, double x)
{
    if (isnan(x))
        return branch->missing_holds || branch->test == TEST_NEQ;
    if (branch->test == TEST_LEQ)
        return x <= branch->threshold;
    switch (branch->test) {
    case TEST_LT:
        return x < branch->threshold;
    case TEST_GTE:
        return x >= branch->threshold;
    case TEST_GT:
        return x > branch->threshold;
    case TEST_EQ:
        return x == branch->threshold;
    case TEST_NEQ:
        return x != branch->threshold;
    default:
        return bsearch(&x, forest->members + branch->members.first, (size_t)branch->members.count,
                       sizeof x, compare_doubles) != NULL;
    }
}

/* From the attributes of TreeEnsemble, and from those of TreeEnsembleRegressor. These raise. */
const Forest *forest_from_links(Arena *arena, const Attrs *attrs);
const Forest *forest_from_node_list(Arena *arena, const Attrs *attrs);

/* The same trees for a back end to read, with no TEST_EQ or TEST_NEQ: each chain of those is one
 * TEST_MEMBER, whose members are in no order. Equal subtrees are shared. Raises. */
const Forest *forest_with_sets(Arena *arena, const Forest *forest);

/* The back end's own form of a forest, or NULL if it has none. The first caller's `make` makes it,
 * in memory that lives as long as the forest, and every plan shares it. Raises. */
typedef const void *MakeForestForm(Arena *arena, Arena *scratch, const Forest *forest);
const void *forest_form(const Forest *forest, MakeForestForm *make);

/* The attribute `name`, or `name`_as_tensor, as a float64 vector. Empty if both are absent. */
Tensor forest_numbers(Arena *arena, const Attrs *attrs, const char *name);

enum { FOREST_ROWS = 128 };

/* Scores at most FOREST_ROWS rows of `width` features into totals[row][target]. It returns
 * early if a stop is due. */
void forest_score(const Forest *forest, const double *rows, int64_t count, int64_t width,
                  double *totals);

/* Turns the aggregated votes of some rows into their scores. */
void forest_finish(const Forest *forest, int64_t count, double *totals);
