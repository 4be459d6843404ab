/* Shapley values by column: the sum of those of the terms of what is explained. */
#include "explain/rows.h"
#include "explain/terms.h"
#include "explain/tree_shapley.h"

/* What a term reads: an ensemble's features, or the named value itself. */
typedef struct {
    const Expr *value;
    int64_t width;
    const double *rows, *background;
} Features;

/* What is known of a term's value, whatever its weights. */
typedef struct {
    const Features *features;
    const int32_t *players; /* by feature */
} Part;

/* The rows that are explained for one class. */
typedef struct {
    Terms sum;
    VEC(int) places;
} Group;

typedef struct {
    const RowsAsked *asked;
    Arena *arena;
    int background_count;
    Map parts, features_by_value;
    VEC(Features *) features;
} Solving;

static const Forest *forest_of(const Expr *ensemble)
{
    return ensemble->attrs->prepared;
}

static const Features *features_of(Solving *s, const Expr *value)
{
    const RowGraph *graph = s->asked->graph;
    while (!row_graph_names(graph, value) && value->kind == EXPR_CALL &&
           value->op->fusion == FUSE_VIEW)
        value = value->args[0];
    if (!row_graph_names(graph, value))
        raise_coded(ERR_INVALID, "not_explainable",
                    "the trees' features, which %s makes, are not a named value with a known "
                    "count of numbers for each row",
                    row_graph_describe(graph, value));
    Features *features = map_get(&s->features_by_value, value);
    if (features)
        return features;
    features = ARENA_NEW(s->arena, Features, 1);
    *features = (Features){value, element_count(value) / graph->rows};
    map_put(s->arena, &s->features_by_value, value, features);
    vec_push(s->arena, &s->features, features);
    return features;
}

/* A feature that no tree reads may come from anywhere. */
static void require_separate_features(const RowGraph *graph, const Forest *forest,
                                      const RowValue *features)
{
    for (int32_t i = 0; features->is_mixed && i < forest->branch_count; i++) {
        int32_t source = source_at(features, forest->branches[i].feature);
        if (source < NO_COLUMN)
            raise_coded(ERR_INVALID, "not_explainable",
                        "%s mixes columns before the trees, and exact Shapley values need each "
                        "feature to come from one column",
                        row_graph_describe(graph, row_graph_mixer(graph, source)));
    }
}

static void add_part(Solving *s, const Expr *e)
{
    const RowGraph *graph = s->asked->graph;
    if (map_get(&s->parts, e))
        return;
    const Features *features = features_of(s, is_ensemble(e) ? e->args[0] : e);
    const RowValue *traced = row_value(graph, features->value);
    if (is_ensemble(e)) {
        if (forest_of(e)->aggregate > AGGREGATE_SUM)
            raise_coded(ERR_INVALID, "not_explainable",
                        "%s takes the least or the greatest of its trees' votes, and exact Shapley "
                        "values need their sum or mean",
                        row_graph_describe(graph, e));
        require_separate_features(graph, forest_of(e), traced);
    }
    /* A feature that is the same in all rows changes nothing for whoever has it. */
    int32_t *players = ARENA_NEW(s->arena, int32_t, features->width);
    for (int64_t i = 0; i < features->width; i++)
        players[i] = MAX(source_at(traced, i), 0);
    map_put(s->arena, &s->parts, e,
            arena_copy(s->arena, &(Part){features, players}, 1, sizeof(Part)));
}

static const double *as_matrix(Arena *arena, const NamedTensor *value, int rows, int64_t width)
{
    require(tensor_count(&value->tensor) == rows * width,
            "the count of a row's features depends on the other rows");
    return tensor_as(arena, &value->tensor, DT_F64).data;
}

static void fetch_features(const Solving *s)
{
    const RowsAsked *asked = s->asked;
    const char **names = ARENA_NEW(s->arena, const char *, s->features.count);
    for (int i = 0; i < s->features.count; i++)
        names[i] = s->features.items[i]->value->name;
    Names all = {names, s->features.count};
    const NamedTensor *rows = row_values(asked, all);
    const NamedTensor *background =
        background_values(asked, asked->question->background, all, "background");
    for (int i = 0; i < all.count; i++) {
        Features *features = s->features.items[i];
        features->rows = as_matrix(s->arena, &rows[i], asked->count, features->width);
        features->background =
            as_matrix(s->arena, &background[i], s->background_count, features->width);
    }
}

/* What comes from one column is that column's doing alone. */
static double add_differences(const Solving *s, const Group *group, const Part *part,
                              const double *weights)
{
    const Features *features = part->features;
    double base_value = 0;
    for (int64_t i = 0, width = features->width; i < width; i++) {
        if (weights[i] == 0)
            continue;
        double mean = 0;
        for (int64_t row = 0; row < s->background_count; row++)
            mean += features->background[row * width + i];
        mean /= s->background_count;
        base_value += weights[i] * mean;
        for (int k = 0; k < group->places.count; k++) {
            int64_t row = group->places.items[k];
            s->asked->attributions[row * s->asked->column_count + part->players[i]] +=
                weights[i] * (features->rows[row * width + i] - mean);
        }
        stop_check(s->background_count + group->places.count);
    }
    return base_value;
}

/* Returns its mean over the background. */
static double add_term(const Solving *s, const Group *group, const Term *term)
{
    const Part *part = map_get(&s->parts, term->value);
    if (!is_ensemble(term->value))
        return add_differences(s, group, part, term->weights);
    const Features *features = part->features;
    TreeGame game = {.forest = forest_of(term->value),
                     .weights = term->weights,
                     .players = part->players,
                     .player_count = s->asked->column_count,
                     .width = features->width,
                     .rows = features->rows,
                     .background = features->background,
                     .background_count = s->background_count};
    return tree_shapley_add(s->arena, &game, group->places.items, group->places.count,
                            s->asked->attributions);
}

void rows_shapley(const RowsAsked *asked)
{
    Solving s = {asked, asked->graph->arena, asked->question->background->rows.count};
    Group *groups = ARENA_NEW(s.arena, Group, asked->width);
    for (int i = 0; i < asked->count; i++)
        vec_push(s.arena, &groups[asked->elements[i]].places, i);
    for (Group *group = groups; group < groups + asked->width; group++) {
        if (group->places.count > 0)
            group->sum = terms_of(asked->graph, group - groups);
        for (int i = 0; i < group->sum.terms.count; i++)
            add_part(&s, group->sum.terms.items[i].value);
    }
    fetch_features(&s);
    for (const Group *group = groups; group < groups + asked->width; group++) {
        double base_value = group->sum.constant;
        for (int i = 0; i < group->sum.terms.count; i++)
            base_value += add_term(&s, group, &group->sum.terms.items[i]);
        for (int i = 0; i < group->places.count; i++)
            asked->found[group->places.items[i]].base_value = base_value;
    }
}
