#include "runtime/inspect/integrated.h"

#include <inttypes.h>
#include <string.h>

#include "ir/autodiff/gradient.h"
#include "ir/support/stop.h"
#include "ir/value/convert.h"
#include "ir/value/strided.h"
#include "runtime/model/model.h"

/* One value of `wrt`. */
typedef struct {
    Tensor *fed; /* among the query's inputs; it has room for each point of a run */
    Tensor one;  /* for a single point */
    int64_t count;
    double *baseline, *distance, *sum;
} Line;

typedef struct {
    Model *model;
    const Run *run;
    Arena *step; /* holds one run's results */
    Query query;
    Line *lines;
} Path;

static Answer values_of(const Path *path, Names names, Arena *into)
{
    Query query = path->query;
    query.outputs = names;
    query.seed_count = 0;
    query.wrt = (Names){0};
    return model_run(into, path->model, &query, path->run);
}

static Names seed_names(Arena *arena, const Query *query)
{
    const char **names = ARENA_NEW(arena, const char *, query->seed_count);
    for (int i = 0; i < query->seed_count; i++)
        names[i] = query->seeds[i].name;
    return (Names){names, query->seed_count};
}

/* An argmax is that of the real input, all along the path. */
static const Seed *fixed_seeds(Arena *arena, const Query *query, const Answer *seeded)
{
    Seed *seeds = arena_copy(arena, query->seeds, (size_t)query->seed_count, sizeof(Seed));
    for (int i = 0; i < query->seed_count; i++) {
        const Tensor *value = &seeded->outputs[i].tensor;
        require(dtype_in(value->dtype, FLOAT_TYPES), "seeds: '%s' is %s, expected a float tensor",
                seeds[i].name, dtype_name(value->dtype));
        if (seeds[i].kind != SEED_TENSOR)
            seeds[i].tensor = seed_at(arena, seeds[i].name, value,
                                      seeds[i].kind == SEED_INDEX ? &seeds[i].tensor : NULL,
                                      seed_axis_number(seeds[i].axis));
        seeds[i].kind = SEED_TENSOR;
    }
    return seeds;
}

static double seeded_sum(const Query *query, const Answer *seeded)
{
    double sum = 0;
    for (int i = 0; i < query->seed_count; i++) {
        const Tensor *seed = &query->seeds[i].tensor, *value = &seeded->outputs[i].tensor;
        if (!shape_equal(&seed->shape, &value->shape))
            raise_coded(ERR_INVALID, "shape_mismatch", "the seed of '%s' has shape %s, expected %s",
                        query->seeds[i].name, SHAPE_TEXT(&seed->shape), SHAPE_TEXT(&value->shape));
        for (int64_t j = 0, count = tensor_count(seed); j < count; j++)
            if (tensor_double(seed, j) != 0) /* a masked -Infinity must not give a NaN */
                sum += tensor_double(seed, j) * tensor_double(value, j);
    }
    return sum;
}

static bool broadcasts_to(const Shape *from, const Shape *to)
{
    for (int i = 1; i <= from->rank; i++) {
        int64_t dim = from->dims[from->rank - i];
        if (i > to->rank || (dim != 1 && dim != to->dims[to->rank - i]))
            return false;
    }
    return true;
}

static Line line_to(Arena *arena, const NamedTensor *real, const Tensor *baseline, Tensor *fed)
{
    const Tensor *end = &real->tensor;
    require(dtype_in(end->dtype, FLOAT_TYPES), "wrt: '%s' is %s, expected a float tensor",
            real->name, dtype_name(end->dtype));
    *fed = tensor_new(arena, end->dtype, &end->shape);
    int64_t count = tensor_count(end);
    Line line = {fed,
                 *fed,
                 count,
                 ARENA_NEW(arena, double, count),
                 ARENA_NEW(arena, double, count),
                 ARENA_NEW(arena, double, count)};
    if (baseline) {
        if (baseline->dtype != end->dtype)
            raise_coded(ERR_INVALID, "dtype_mismatch", "the baseline of '%s' is %s, expected %s",
                        real->name, dtype_name(baseline->dtype), dtype_name(end->dtype));
        if (!broadcasts_to(&baseline->shape, &end->shape))
            raise_coded(ERR_INVALID, "shape_mismatch",
                        "the baseline of '%s' has shape %s, which does not broadcast to %s",
                        real->name, SHAPE_TEXT(&baseline->shape), SHAPE_TEXT(&end->shape));
        int64_t strides[MAX_RANK];
        broadcast_strides(&end->shape, &baseline->shape, strides);
        strided_copy(&end->shape, sizeof(double), line.baseline, NULL,
                     tensor_as(arena, baseline, DT_F64).data, strides);
    }
    convert_elements(DT_F64, line.distance, end->dtype, end->data, count);
    for (int64_t i = 0; i < count; i++)
        line.distance[i] -= line.baseline[i];
    return line;
}

/* Makes each value of `wrt` an input of the path's query. */
static void lay_lines(Path *path, const Integration *integration)
{
    Arena *arena = path->run->arena;
    Query *query = &path->query;
    Answer real = values_of(path, query->wrt, arena);
    NamedTensor *inputs = ARENA_NEW(arena, NamedTensor, query->input_count + query->wrt.count);
    int count = 0;
    for (int i = 0; i < query->input_count; i++)
        if (names_find(query->wrt, query->inputs[i].name) < 0)
            inputs[count++] = query->inputs[i];
    path->lines = ARENA_NEW(arena, Line, query->wrt.count);
    for (int i = 0; i < query->wrt.count; i++, count++) {
        inputs[count].name = query->wrt.items[i];
        path->lines[i] =
            line_to(arena, &real.outputs[i], integration->baselines[i], &inputs[count].tensor);
    }
    query->inputs = inputs;
    query->input_count = count;
    query->feeds_any_value = true;
}

static Tensor repeated(Arena *arena, const Tensor *tensor, int64_t times)
{
    Shape shape = tensor->shape;
    shape.dims[0] = checked_mul(shape.dims[0], times);
    Tensor all = tensor_new(arena, tensor->dtype, &shape);
    for (int64_t i = 0; i < times; i++)
        bulk_copy(element_at(&all, i * tensor_count(tensor)), tensor->data, tensor_bytes(tensor));
    return all;
}

/* The query's inputs and seeds are the path's own by now. */
static void make_room(Path *path, int64_t points)
{
    NamedTensor *inputs = (NamedTensor *)path->query.inputs;
    Seed *seeds = (Seed *)path->query.seeds;
    for (int i = 0; i < path->query.input_count; i++)
        inputs[i].tensor = repeated(path->run->arena, &inputs[i].tensor, points);
    for (int i = 0; i < path->query.seed_count; i++)
        seeds[i].tensor = repeated(path->run->arena, &seeds[i].tensor, points);
}

static void move_to(const Path *path, int64_t place, double fraction)
{
    arena_reset(path->step);
    for (int i = 0; i < path->query.wrt.count; i++) {
        const Line *line = &path->lines[i];
        double *point = arena_buffer(path->step, (size_t)line->count, sizeof(double));
        for (int64_t j = 0; j < line->count; j++)
            point[j] = line->baseline[j] + fraction * line->distance[j];
        convert_elements(line->fed->dtype, element_at(line->fed, place * line->count), DT_F64,
                         point, line->count);
    }
}

/* Of the run's first `points`. */
static void add_gradients(const Path *path, int64_t points)
{
    Answer answer = model_run(path->step, path->model, &path->query, path->run);
    for (int i = 0; i < answer.gradient_count; i++) {
        const double *gradient = tensor_as(path->step, &answer.gradients[i].tensor, DT_F64).data;
        for (int64_t place = 0; place < points; place++)
            for (int64_t j = 0; j < path->lines[i].count; j++)
                path->lines[i].sum[j] += *gradient++;
    }
}

/* The runs all have one size, and so one plan. Spare places in the last keep what they held. */
static void follow(Path *path, int64_t steps, int64_t most_together)
{
    int64_t runs = (steps - 1) / MAX(most_together, 1) + 1, together = (steps - 1) / runs + 1;
    if (together > 1)
        make_room(path, together);
    for (int64_t first = 0; first < steps; first += together) {
        int64_t points = MIN(together, steps - first);
        for (int64_t place = 0; place < points; place++)
            move_to(path, place, ((double)(first + place) + 0.5) / (double)steps);
        add_gradients(path, points);
    }
}

/* Leaves the attributions in each line's `one`, and returns their sum. */
static double attribute(const Path *path, int64_t steps)
{
    double total = 0;
    for (int i = 0; i < path->query.wrt.count; i++) {
        const Line *line = &path->lines[i];
        for (int64_t j = 0; j < line->count; j++) {
            line->sum[j] *= line->distance[j] / (double)steps;
            total += line->sum[j];
        }
        convert_elements(line->one.dtype, line->one.data, DT_F64, line->sum, line->count);
    }
    return total;
}

double model_integrate(Model *model, const Query *query, const Integration *integration,
                       const Run *run, Answer *answer)
{
    int64_t steps = integration->steps;
    require(steps >= 1 && steps <= MAX_INTEGRATION_STEPS, "steps is %" PRId64 ", expected 1 to %d",
            steps, MAX_INTEGRATION_STEPS);
    for (int i = 0; i < query->wrt.count && query->wrt.count > 1; i++)
        require(query->feeds_any_value || model_input(model, query->wrt.items[i]),
                "wrt: '%s' is not an input, so integrated gradients take it only by itself",
                query->wrt.items[i]);

    Arena *arena = run->arena;
    Path path = {model, run, arena_child(arena), *query};
    *answer = values_of(&path, query->outputs, arena);
    Names seeded = seed_names(arena, query);
    Answer real = values_of(&path, seeded, path.step);
    path.query.seeds = fixed_seeds(arena, query, &real);
    double change = seeded_sum(&path.query, &real);
    lay_lines(&path, integration);

    move_to(&path, 0, 0);
    Answer baseline = values_of(&path, seeded, path.step);
    change -= seeded_sum(&path.query, &baseline);

    path.query.outputs = NO_OUTPUTS;
    follow(&path, steps, integration->most_together);
    arena_free(path.step);

    answer->gradient_count = query->wrt.count;
    answer->gradients = ARENA_NEW(arena, NamedTensor, query->wrt.count);
    for (int i = 0; i < query->wrt.count; i++)
        answer->gradients[i] = (NamedTensor){query->wrt.items[i], path.lines[i].one};
    return attribute(&path, steps) - change;
}
