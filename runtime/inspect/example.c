/* From the usual sizes, makes the smallest change that gets past the Call that refused them, and
 * so on until none does. */
#include <math.h>
#include <stdlib.h>

#include "ir/analysis/trial.h"
#include "ir/support/order.h"
#include "ir/value/convert.h"
#include "runtime/inspect/example_guess.h"

enum {
    MOST_WORK = 2000000, /* expressions typed, in all trials */
    WORK_OF_A_TRIAL = 20,
    MOST_ELEMENTS = 1 << 24,
    MOST_HINTS = 12,
    MOST_MOVED_SIZES = 32,
};

/* What a move costs besides its distance from the usual size, which is a natural logarithm. */
enum { COST_ALONE = 1, COST_DERIVED = 4, COST_DEGENERATE = 8, COST_BATCH = 16 };

static const int64_t round_sizes[] = {
    0,    1,    2,    3,    4,    8,    16,   28,    32,    48,    64,     80,    96,
    128,  160,  192,  224,  256,  320,  384,  416,   448,   512,   576,    640,   768,
    1024, 1280, 1536, 2048, 3000, 4096, 8000, 16000, 32000, 48000, 160000, 480000};

typedef struct {
    double cost; /* first, for compare_doubles */
    Size *size;
    int64_t value;
    bool moves_peers; /* the other sizes of its role and value: both sides of an image */
} Adjustment;

typedef VEC(Adjustment) Moves;

/* How far the sizes got, and the numbers that the refused Call was given. */
typedef struct {
    bool fits;
    bool overruns_table; /* larger sizes would only hide their indices from the trial */
    int64_t passed;
    int64_t hints[MOST_HINTS];
    int hint_count;
} Outcome;

typedef struct {
    Arena *arena;
    Expr *function;
    Guesses guesses;
    int64_t work;
} Search;

Tensor example_tensor(Arena *arena, const Example *example)
{
    DType dtype = example->port->type.dtype;
    Tensor tensor = tensor_new(arena, dtype, &example->shape);
    int64_t row = tensor.shape.rank ? tensor.shape.dims[tensor.shape.rank - 1] : 1;
    bool is_whole = !dtype_in(dtype, FLOAT_TYPES | MINIFLOAT_TYPES);
    unsigned short seed[3] = {1, 2, 3};
    char *element = tensor.data;
    for (int64_t i = 0, count = tensor_count(&tensor); i < count;
         i++, element += dtype_size(dtype)) {
        double step = example->counts ? (double)(i % row)
                                      : erand48(seed) * (example->high - example->low + is_whole);
        double value = MIN(example->low + (is_whole ? floor(step) : step), example->high);
        if (dtype == DT_STRING)
            *(String *)element = (String){"text", 4};
        else
            convert_elements(dtype, element, DT_F64, &value, 1);
    }
    return tensor;
}

static void add_hint(Outcome *outcome, int64_t number)
{
    for (int i = 0; i < outcome->hint_count; i++)
        if (outcome->hints[i] == number)
            return;
    if (number > 0 && number <= MOST_ELEMENTS && outcome->hint_count < MOST_HINTS)
        outcome->hints[outcome->hint_count++] = number;
}

static void take_hints(Outcome *outcome, const Expr *refused)
{
    for (int k = 0; k < refused->arg_count; k++) {
        const Type *type = refused->args[k] ? &refused->args[k]->type : NULL;
        for (int axis = 0; type && axis < type->shape.rank; axis++)
            add_hint(outcome, type->shape.dims[axis]);
        if (!type || !type->value || !is_shape_arg(refused->op, k) || type->dtype != DT_I64)
            continue;
        int64_t product = 1;
        for (int64_t i = 0; i < tensor_count(type->value); i++) {
            int64_t number = tensor_int(type->value, i);
            add_hint(outcome, number);
            if (number > 0 && number <= MOST_ELEMENTS && product <= MOST_ELEMENTS)
                product *= number;
        }
        add_hint(outcome, product);
    }
}

static bool is_too_large(const Guess *guess)
{
    const Shape *shape = &guess->example.shape;
    bool is_chosen = false;
    for (int axis = 0; axis < shape->rank; axis++)
        is_chosen |= guess->sizes[axis] && guess->sizes[axis]->value > guess->sizes[axis]->usual;
    return !shape_fits(shape) || (is_chosen && shape_count(shape) > MOST_ELEMENTS);
}

static Expr *parameter_for(Builder *b, const Example *example)
{
    const Port *port = example->port;
    Tensor tensor = {port->type.dtype, example->shape};
    if (!dtype_in(tensor.dtype, TENSOR_TYPES))
        return port->value;
    if (trial_reads_data(tensor.dtype, &tensor.shape))
        tensor = example_tensor(b->arena, example);
    return trial_parameter(b, port->value, &tensor);
}

static Outcome try_sizes(Search *s)
{
    guesses_apply(&s->guesses);
    int count = s->guesses.inputs.count;
    s->work += WORK_OF_A_TRIAL + count;
    for (int i = 0; i < count; i++)
        if (is_too_large(&s->guesses.inputs.items[i]))
            return (Outcome){0};
    Builder b = builder_in(arena_child(s->arena));
    Expr **parameters = ARENA_NEW(b.arena, Expr *, count);
    for (int i = 0; i < count; i++)
        parameters[i] = parameter_for(&b, &s->guesses.inputs.items[i].example);
    const Trial *trial = trial_run(&b, s->function, parameters);
    bool overruns_table =
        trial->refused && indexed_axis(trial->refused) >= 0 && is_constant(trial->refused->args[0]);
    Outcome outcome = {trial->body, overruns_table, trial->passed};
    if (trial->refused)
        take_hints(&outcome, trial->refused);
    s->work += trial->work;
    arena_free(b.arena);
    return outcome;
}

static bool are_peers(const Size *a, const Size *b)
{
    return a->role == b->role && a->value == b->value;
}

static int64_t current_value(const Search *s, const Size *size)
{
    const int64_t *past = s->guesses.past;
    return size->value >= 0 ? size->value : (past ? *past : 0) + *s->guesses.fresh;
}

static void offer(Arena *arena, Moves *moves, Adjustment move, int64_t value, double cost)
{
    const Size *size = move.size;
    if (value < (size->role != SIZE_PAST) || value > MOST_ELEMENTS || value == size->value)
        return;
    move.value = value;
    move.cost += cost + fabs(log((double)(value + 1) / (double)(size->usual + 1)));
    /* 1 broadcasts, and so fits where it makes no sense. */
    move.cost += value <= 1 && size->role != SIZE_CHANNELS ? COST_DEGENERATE : 0;
    move.cost += size->role == SIZE_BATCH ? COST_BATCH : 0;
    vec_push(arena, moves, move);
}

/* If one hint should have been another, the size may be off by their difference or their ratio. */
static void offer_values(Arena *arena, Moves *moves, Adjustment move, int64_t now,
                         const Outcome *outcome)
{
    for (size_t i = 0; i < COUNT_OF(round_sizes); i++)
        offer(arena, moves, move, round_sizes[i], 0);
    for (int i = 0; i < outcome->hint_count; i++) {
        int64_t wanted = outcome->hints[i];
        offer(arena, moves, move, wanted, 0);
        for (int k = 0; k < outcome->hint_count; k++) {
            int64_t got = outcome->hints[k];
            double ratio = (double)wanted / (double)got;
            offer(arena, moves, move, now + wanted - got, COST_DERIVED);
            offer(arena, moves, move,
                  llround((double)now *
                          (move.size->role == SIZE_SIDE && move.moves_peers ? sqrt(ratio) : ratio)),
                  COST_DERIVED);
        }
    }
}

static Moves list_moves(const Search *s, Arena *arena, const Outcome *outcome)
{
    Moves moves = {0};
    Size *const *sizes = s->guesses.sizes.items;
    int count = MIN(s->guesses.sizes.count, MOST_MOVED_SIZES);
    for (int i = 0; i < count; i++) {
        bool leads = true, has_peers = false;
        for (int k = 0; k < count; k++) {
            leads &= k >= i || !are_peers(sizes[i], sizes[k]);
            has_peers |= k != i && are_peers(sizes[i], sizes[k]);
        }
        int64_t now = current_value(s, sizes[i]);
        if (leads)
            offer_values(arena, &moves, (Adjustment){0, sizes[i], .moves_peers = true}, now,
                         outcome);
        if (has_peers)
            offer_values(arena, &moves, (Adjustment){COST_ALONE, sizes[i]}, now, outcome);
    }
    if (moves.count)
        qsort(moves.items, (size_t)moves.count, sizeof(Adjustment), compare_doubles);
    return moves;
}

/* Keeps the move, and notes its outcome, if the sizes then fit or at least get further. */
static bool try_move(Search *s, const Adjustment *move, Outcome *best)
{
    const Size before = *move->size;
    Arena *scratch = arena_child(s->arena);
    VEC(Size *) moved = {0};
    for (int i = 0; i < s->guesses.sizes.count; i++) {
        Size *size = s->guesses.sizes.items[i];
        if (size != move->size && !(move->moves_peers && are_peers(size, &before)))
            continue;
        size->value = move->value;
        vec_push(scratch, &moved, size);
    }
    Outcome outcome = try_sizes(s);
    bool is_better = outcome.fits || (!best->fits && outcome.passed > best->passed);
    for (int i = 0; !is_better && i < moved.count; i++)
        moved.items[i]->value = before.value;
    if (is_better)
        *best = outcome;
    guesses_apply(&s->guesses);
    arena_free(scratch);
    return is_better;
}

static bool get_further(Search *s, Outcome *outcome)
{
    Arena *scratch = arena_child(s->arena);
    Moves moves = list_moves(s, scratch, outcome);
    bool moved = false;
    for (int i = 0; !moved && i < moves.count && s->work < MOST_WORK; i++)
        if (!outcome->overruns_table ||
            moves.items[i].value < current_value(s, moves.items[i].size))
            moved = try_move(s, &moves.items[i], outcome);
    arena_free(scratch);
    return moved;
}

Examples model_examples(Arena *arena, const Model *model, const NamedShape *given, int count,
                        bool may_quote)
{
    named_shapes_check(model, given, count);
    Search s = {arena_child(arena), model_module(model)->main};
    s.guesses = guess_inputs(s.arena, model, given, count, may_quote);
    Examples examples = {0};
    for (int i = 0; i < s.guesses.inputs.count; i++)
        vec_push(arena, &examples, s.guesses.inputs.items[i].example);

    Outcome outcome = try_sizes(&s);
    while (!outcome.fits && get_further(&s, &outcome))
        continue;
    /* A size may have moved with a peer, or for a fault that a later move has mended. */
    for (int i = 0; outcome.fits && i < s.guesses.sizes.count && s.work < MOST_WORK; i++) {
        Size *size = s.guesses.sizes.items[i];
        if (size->value != size->usual && size->role != SIZE_MASK)
            try_move(&s, &(Adjustment){0, size, size->usual}, &outcome);
    }
    for (int i = 0; i < examples.count; i++) {
        if (outcome.fits)
            examples.items[i] = s.guesses.inputs.items[i].example;
        require(shape_fits(&examples.items[i].shape), "input '%s' would be too large",
                examples.items[i].port->name);
    }
    arena_free(s.arena);
    return examples;
}
