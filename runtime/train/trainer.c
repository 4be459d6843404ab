#include "runtime/train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runtime/model/separable.h"
#include "runtime/train/frontier.h"

/* A run of items takes no more of the frontier, which bounds what its gradient must remember. */
enum { MOST_FED_BYTES = 8 << 20 };

/* The frontier of one run. */
typedef struct {
    int rows;
    int64_t form;   /* a hash of its shapes, but for the rows */
    Tensor targets; /* if the examples brought them */
    Tensor values[];
} Kept;

typedef struct {
    const Kept *kept;
    int row;
} KeptRow;

struct Trainer {
    Model *model;
    Learner *learner;
    Lesson lesson;
    Run run;
    ExprList frontier;
    Cut before, after;
    bool feeds_inputs; /* some of the frontier is not computed */
    /* If the frontier has no row for each example, a run is this many consecutive ones, and is kept
     * whole under the first. Otherwise it is 0, and any rows can be stacked. */
    int unit;
    KeptRow *kept_rows; /* by example */
    Arena *keeping, *one_step;
    int next_example;
    int64_t steps_done;
};

/* The gradients and the losses of a step's runs, each weighted by its terms. */
typedef struct {
    const Tensor *gradients; /* in units of the first run's terms */
    double first_terms, terms, loss;
} Sums;

static Feeds feed_examples(const Trainer *t, Arena *arena, const int *places, int count, Cut *cut,
                           Query *query)
{
    Feeds feeds = {0};
    *query = t->lesson.examples.fill(&t->lesson.examples, arena, places, count);
    cut->overridden = (ExprList){0};
    variant_feed(arena, t->model, query, cut, &feeds);
    return feeds;
}

/* Items are put together as we see fit, so the rest of the model must keep them apart too. */
static bool has_rows(const Trainer *t, const Query *query, Arena *arena)
{
    for (int i = 0; i < query->input_count; i++) {
        const Port *port = model_input(t->model, query->inputs[i].name);
        if (!port || port->value->kind != EXPR_VAR || query->inputs[i].tensor.shape.rank == 0)
            return false;
    }
    ExprList values = {0};
    for (int i = 0; i < t->frontier.count; i++)
        vec_push(arena, &values, t->frontier.items[i]);
    if (t->lesson.examples.fits)
        vec_push(arena, &values, t->after.lost);
    return values_separability(t->model, query, values, true, arena).is_separable;
}

static void cut_at_frontier(Trainer *t)
{
    Arena *arena = t->run.arena;
    const Examples *examples = &t->lesson.examples;
    int rows = MAX(examples->fixed_rows, 1);
    Query query;
    Feeds feeds =
        feed_examples(t, t->one_step, ARENA_NEW(t->one_step, int, rows), rows, &t->after, &query);
    ExprList needed = training_frontier(t->one_step, &t->after);
    t->after.overridden = (ExprList){0};
    for (int i = 0; i < needed.count; i++) {
        Expr *value = needed.items[i];
        bool is_fed = map_get(&feeds.values, value);
        if (is_fed || value->kind != EXPR_VAR)
            vec_push(arena, &t->frontier, value);
        if (value->kind != EXPR_VAR)
            vec_push(arena, &t->after.overridden, value);
        if (!is_fed && value->kind != EXPR_VAR)
            vec_push(arena, &t->before.fetched, value);
        t->feeds_inputs |= is_fed;
    }
    if (examples->fixed_rows || examples->is_one_run || !has_rows(t, &query, t->one_step))
        t->unit = examples->fixed_rows || examples->fits ? rows : (int)t->lesson.batch_size;
}

static void check_lesson(const Lesson *lesson)
{
    const Examples *examples = &lesson->examples;
    const Shape *targets = &lesson->loss.targets.shape;
    if (lesson->loss.targets.data && !examples->is_one_run &&
        (targets->rank == 0 || targets->dims[0] != examples->count))
        raise_coded(ERR_INVALID, BAD_TARGETS, "there are %d items, but %" PRId64 " %s",
                    examples->count, targets->rank ? targets->dims[0] : 1,
                    lesson->loss.kind == LOSS_MSE ? "targets" : "labels");
    require(lesson->batch_size >= 1 && lesson->batch_size <= MOST_BATCH_SIZE,
            "batch_size is %" PRId64 ", expected 1 to %d", lesson->batch_size, MOST_BATCH_SIZE);
    require(!examples->fixed_rows || lesson->batch_size % examples->fixed_rows == 0,
            "the model's batch is fixed at %d, so batch_size must be a multiple of that, not "
            "%" PRId64,
            examples->fixed_rows, lesson->batch_size);
}

Trainer *trainer_new(Model *model, Learner *learner, const Lesson *lesson, const Run *run)
{
    Arena *arena = run->arena;
    Trainer *t = ARENA_NEW(arena, Trainer, 1);
    *t = (Trainer){model, learner, *lesson, *run};
    int count = lesson->examples.count;
    t->lesson.batch_size = lesson->batch_size ? lesson->batch_size : count;
    check_lesson(&t->lesson);
    t->kept_rows = ARENA_NEW(arena, KeptRow, count);
    t->one_step = arena_child(arena);
    t->keeping = lesson->steps * t->lesson.batch_size > count ? arena : t->one_step;

    const WeightSet *set = &learner->overlay->set;
    t->after = t->before = (Cut){model->options.passes.level, .is_exact = true};
    t->after.loss = lesson->loss.kind;
    t->after.lost = module_value(model->module, lesson->loss.name);
    t->after.set = set;
    t->after.own_wrt = memset(ARENA_NEW(arena, bool, set->all.count), true, (size_t)set->all.count);
    cut_at_frontier(t);
    return t;
}

/* --- Before the frontier --- */

static const Kept *run_to_frontier(const Trainer *t, const int *places, int count)
{
    Run run = t->run;
    run.arena = arena_child(t->one_step);
    run.overlay = NULL;
    Cut cut = t->before;
    Query query;
    Feeds feeds = feed_examples(t, run.arena, places, count, &cut, &query);
    const Tensor *computed = cut.fetched.count ? variant_run(t->model, &cut, &feeds, &run) : NULL;
    Kept *kept = arena_zeroed(t->keeping, 1, sizeof *kept + t->frontier.count * sizeof(Tensor));
    kept->rows = count;
    if (query.loss.targets.data)
        kept->targets = tensor_copy(t->keeping, &query.loss.targets);
    for (int i = 0; i < t->frontier.count; i++) {
        const Tensor *fed = map_get(&feeds.values, t->frontier.items[i]);
        kept->values[i] = tensor_clone(t->keeping, fed ? fed : computed++);
        Shape shape = kept->values[i].shape;
        require(t->unit || (shape.rank > 0 && shape.dims[0] == count),
                "the model does not keep a row for each item; train it with a batch_size of 1");
        shape.dims[0] = shape.rank;
        kept->form = (int64_t)hash_bytes((uint64_t)kept->form, shape.dims,
                                         (size_t)shape.rank * sizeof *shape.dims);
    }
    arena_free(run.arena);
    return kept;
}

/* Moves the places of the next run from the sorted list to `places`, and returns their count. */
static int next_run(const ItemPlace *sorted, int left, int64_t most, int *places)
{
    int count = 0;
    do
        places[count] = sorted[count].place;
    while (++count < MIN(left, most) && sorted[count].form == sorted->form);
    return count;
}

static void keep_missing_rows(Trainer *t, const int *batch, int size)
{
    const ItemFit *fits = t->lesson.examples.fits;
    ItemPlace *missing = ARENA_NEW(t->one_step, ItemPlace, size);
    int left = 0, *places = ARENA_NEW(t->one_step, int, size);
    for (int i = 0; i < MIN(size, t->lesson.examples.count); i++)
        if (!t->kept_rows[batch[i]].kept)
            missing[left++] = (ItemPlace){fits ? fits[batch[i]].form : 0, batch[i]};
    sort_by_form(missing, left);
    for (int count; left > 0; missing += count, left -= count) {
        count = next_run(missing, left, fits ? fits[missing->place].most_together : left, places);
        const Kept *kept = run_to_frontier(t, places, count);
        for (int row = 0; row < count; row++)
            t->kept_rows[places[row]] = (KeptRow){kept, row};
    }
}

/* --- After it --- */

static void add_run(const Trainer *t, Sums *sums, Arena *arena, const Tensor *frontier,
                    const int *places, int count)
{
    Feeds feeds = {.targets = t->lesson.loss.targets};
    if (!feeds.targets.data)
        feeds.targets = t->kept_rows[*places].kept->targets;
    else if (!t->lesson.examples.is_one_run)
        feeds.targets = tensor_take_rows(arena, &feeds.targets, places, count);
    for (int i = 0; i < t->frontier.count; i++)
        map_put(arena, &feeds.values, t->frontier.items[i], (void *)&frontier[i]);
    Run run = t->run;
    run.arena = arena;
    run.overlay = t->learner->overlay;
    const Tensor *gradients = variant_run(t->model, &t->after, &feeds, &run);
    int own_count = t->after.set->all.count;
    double terms = tensor_double(&gradients[own_count + 1], 0);
    sums->terms += terms;
    bool has_terms = terms > 0;
    sums->loss += has_terms ? terms * tensor_double(&gradients[own_count], 0) : 0;
    if (has_terms && !sums->gradients) {
        *sums = (Sums){gradients, terms, terms, sums->loss};
        return;
    }
    for (int i = 0; has_terms && i < own_count; i++) {
        float *sum = sums->gradients[i].data, share = (float)(terms / sums->first_terms);
        const float *term = gradients[i].data;
        EACH_STRETCH(begin, end, (size_t)tensor_count(&gradients[i]))
            for (size_t k = begin; k < end; k++)
                sum[k] += share * term[k];
    }
    arena_free(arena);
}

static size_t row_bytes(const Kept *kept, int value)
{
    return tensor_bytes(&kept->values[value]) / (size_t)kept->rows;
}

static Tensor *stack_rows(const Trainer *t, Arena *arena, const int *places, int count)
{
    Tensor *stacked = ARENA_NEW(arena, Tensor, t->frontier.count);
    const Kept *first = t->kept_rows[places[0]].kept;
    for (int i = 0; i < t->frontier.count; i++) {
        Shape shape = first->values[i].shape;
        shape.dims[0] = count;
        stacked[i] = tensor_new(arena, first->values[i].dtype, &shape);
        size_t bytes = row_bytes(first, i);
        for (int row = 0; row < count; row++) {
            KeptRow from = t->kept_rows[places[row]];
            require(row_bytes(from.kept, i) == bytes, "items of two shapes have one hash");
            bulk_copy((char *)stacked[i].data + (size_t)row * bytes,
                      (char *)from.kept->values[i].data + (size_t)from.row * bytes, bytes);
        }
    }
    return stacked;
}

static int64_t most_in_run(const Trainer *t, int place)
{
    const ItemFit *fits = t->lesson.examples.fits;
    size_t bytes = 1;
    for (int i = 0; i < t->frontier.count; i++)
        bytes += row_bytes(t->kept_rows[place].kept, i);
    int64_t most = (int64_t)(MOST_FED_BYTES / bytes);
    return !fits ? INT64_MAX : t->feeds_inputs ? MIN(most, fits[place].most_together) : most;
}

static void run_rows(Trainer *t, Sums *sums, const int *batch, int left)
{
    keep_missing_rows(t, batch, left);
    ItemPlace *sorted = ARENA_NEW(t->one_step, ItemPlace, left);
    int *places = ARENA_NEW(t->one_step, int, left);
    for (int i = 0; i < left; i++)
        sorted[i] = (ItemPlace){t->kept_rows[batch[i]].kept->form, batch[i]};
    sort_by_form(sorted, left);
    for (int count; left > 0; sorted += count, left -= count) {
        count = next_run(sorted, left, most_in_run(t, sorted->place), places);
        Arena *arena = arena_child(t->one_step);
        add_run(t, sums, arena, stack_rows(t, arena, places, count), places, count);
    }
}

static void run_units(Trainer *t, Sums *sums, const int *batch, int size)
{
    for (const int *places = batch; places < batch + size; places += t->unit) {
        const Kept **kept = &t->kept_rows[*places].kept;
        *kept = *kept ? *kept : run_to_frontier(t, places, t->unit);
        add_run(t, sums, arena_child(t->one_step), (*kept)->values, places, t->unit);
    }
}

double trainer_step(Trainer *t)
{
    arena_reset(t->one_step);
    int size = (int)t->lesson.batch_size, *batch = ARENA_NEW(t->one_step, int, size);
    for (int i = 0; i < size; i++) {
        batch[i] = t->next_example;
        t->next_example = (t->next_example + 1) % t->lesson.examples.count;
    }
    Sums sums = {0};
    (t->unit ? run_units : run_rows)(t, &sums, batch, size);
    require(sums.terms > 0, "step %" PRId64 " has nothing to learn from: %s", t->steps_done,
            t->after.loss == LOSS_CROSS_ENTROPY ? "all its labels are -100" : "its value is empty");
    double loss = sums.loss / sums.terms;
    if (!isfinite(loss))
        raise_coded(ERR_INVALID, "not_finite",
                    "the loss is %s at step %" PRId64 ", so nothing has changed%s",
                    isnan(loss) ? "NaN" : "infinite", t->steps_done,
                    t->steps_done ? "; try a lower lr, or clip_norm" : "");
    learner_update(t->learner, sums.gradients, sums.first_terms / sums.terms);
    t->steps_done++;
    return loss;
}
