/* Einsum, as transpositions, sums and one MatMul for each operand after the first. */
#include <string.h>

#include "ir/ops/shared/algebra.h"

/* Letters are labels in ASCII's order; after them come an ellipsis's axes, aligned at the end. */
enum { LETTERS = 52, LABEL_COUNT = LETTERS + MAX_RANK };
typedef uint64_t LabelSet;
_Static_assert(LABEL_COUNT <= 64, "a LabelSet has a bit for each label");

typedef struct {
    int rank;
    int labels[MAX_RANK];
    int ellipsis; /* its place among the letters, or -1 */
} Term;

typedef struct {
    Term *inputs, output;
    bool has_output;
    int64_t sizes[LABEL_COUNT];
} Equation;

static LabelSet bit(int label)
{
    return (LabelSet)1 << label;
}

static LabelSet labels_of(const Term *term)
{
    LabelSet set = 0;
    for (int i = 0; i < term->rank; i++)
        set |= bit(term->labels[i]);
    return set;
}

static void append(Term *term, int label)
{
    if (term->rank == MAX_RANK)
        raise_error(ERR_UNSUPPORTED, "the equation needs a tensor of more than %d axes", MAX_RANK);
    term->labels[term->rank++] = label;
}

/* Appends those of the labels of `order` that are in `set`. */
static void append_among(Term *term, const Term *order, LabelSet set)
{
    for (int i = 0; i < order->rank; i++) {
        if (set & bit(order->labels[i]))
            append(term, order->labels[i]);
    }
}

static int place_of(const Term *term, int label)
{
    for (int i = 0; i < term->rank; i++) {
        if (term->labels[i] == label)
            return i;
    }
    return -1;
}

static const char *parse_term(const char *text, Term *term)
{
    *term = (Term){.ellipsis = -1};
    for (;; text++) {
        if (*text >= 'A' && *text <= 'Z') {
            append(term, *text - 'A');
        } else if (*text >= 'a' && *text <= 'z') {
            append(term, *text - 'a' + LETTERS / 2);
        } else if (term->ellipsis < 0 && !strncmp(text, "...", 3)) {
            term->ellipsis = term->rank;
            text += 2;
        } else if (*text != ' ') {
            return text;
        }
    }
}

static Equation parse(Arena *arena, const Attrs *attrs, int count)
{
    const char *whole = attr_string(attrs, "equation", ""), *text = whole;
    Equation e = {ARENA_NEW(arena, Term, count)};
    for (int i = 0; i < count; i++) {
        text = parse_term(text, &e.inputs[i]);
        require((*text == ',') == (i + 1 < count), "equation '%s' is not one of %d operands", whole,
                count);
        text += *text == ',';
    }
    e.has_output = !strncmp(text, "->", 2);
    if (e.has_output)
        text = parse_term(text + 2, &e.output);
    require(*text == 0, "equation '%s' cannot be read from '%s' on", whole, text);
    return e;
}

static void spell_out_ellipsis(Term *term, int axes)
{
    Term letters = *term;
    term->rank = 0;
    for (int i = 0; i <= letters.rank; i++) {
        for (int k = axes; i == letters.ellipsis && k > 0; k--)
            append(term, LABEL_COUNT - k);
        if (i < letters.rank)
            append(term, letters.labels[i]);
    }
}

static void bind_sizes(Equation *e, const Term *term, const Shape *shape)
{
    for (int i = 0; i < term->rank; i++) {
        int64_t *size = &e->sizes[term->labels[i]];
        dim_unify(shape->dims[i], shape->dims[place_of(term, term->labels[i])],
                  "the axes of a diagonal");
        *size = shape_broadcast(&SHAPE(*size), &SHAPE(shape->dims[i])).dims[0];
    }
}

/* Gives every axis a label and every label a size, and works out an output that was left out. */
static void bind(Equation *e, const Type *const *types, int count)
{
    int widest = 0;
    LabelSet seen = 0, repeated = 0;
    for (int label = 0; label < LABEL_COUNT; label++)
        e->sizes[label] = 1;
    for (int i = 0; i < count; i++) {
        Term *term = &e->inputs[i];
        int spare = types[i]->shape.rank - term->rank;
        require(term->ellipsis < 0 ? spare == 0 : spare >= 0,
                "operand %d has shape %s, but %d subscripts", i, SHAPE_TEXT(&types[i]->shape),
                term->rank);
        widest = MAX(widest, spare);
        spell_out_ellipsis(term, spare);
        bind_sizes(e, term, &types[i]->shape);
        for (int k = 0; k < term->rank; k++) {
            repeated |= seen & bit(term->labels[k]);
            seen |= bit(term->labels[k]);
        }
    }
    for (int label = 0; !e->has_output && label < LETTERS; label++) {
        if (seen & ~repeated & bit(label))
            append(&e->output, label);
    }
    spell_out_ellipsis(&e->output, widest);
    LabelSet wanted = labels_of(&e->output);
    require(__builtin_popcountll(wanted) == e->output.rank && !(wanted & ~seen),
            "each subscript of the output must stand once, and in an operand too");
}

static Shape shape_of(const Equation *e, const Term *term)
{
    Shape shape = SCALAR_SHAPE;
    for (int i = 0; i < term->rank; i++)
        shape_append(&shape, e->sizes[term->labels[i]]);
    return shape;
}

static void einsum_infer(const Infer *call)
{
    Equation e = parse(call->arena, call->attrs, call->arg_count);
    for (int i = 0; i < call->arg_count; i++)
        require(call->args[i] && call->args[i]->dtype == call->args[0]->dtype,
                "all operands must be of one type");
    if (!infer_ranks_known(call))
        return;
    bind(&e, call->args, call->arg_count);
    call->results[0].shape = shape_of(&e, &e.output);
}

typedef struct {
    Expr *value;
    Term term;
} Factor;

/* `order` has the operand's labels, each once. */
static Expr *arranged(Builder *b, const Factor *x, const Term *order)
{
    int64_t perm[MAX_RANK];
    for (int i = 0; i < order->rank; i++)
        perm[i] = place_of(&x->term, order->labels[i]);
    return ir_transpose(b, x->value, perm, order->rank);
}

/* Replaces two axes of one label by their diagonal, which comes last. */
static Factor diagonal(Builder *b, Factor x, int first, int second)
{
    Factor result = {0};
    Shape shape = SCALAR_SHAPE;
    int64_t perm[MAX_RANK], n = x.value->type.shape.dims[first];
    for (int i = 0; i < x.term.rank; i++) {
        if (i != first && i != second) {
            perm[shape.rank] = i;
            shape_append(&shape, x.value->type.shape.dims[i]);
            append(&result.term, x.term.labels[i]);
        }
    }
    perm[shape.rank] = first;
    perm[shape.rank + 1] = second;
    shape_append(&shape, n * n);
    append(&result.term, x.term.labels[first]);
    Expr *flat = ir_reshape(b, ir_transpose(b, x.value, perm, x.term.rank), &shape);
    result.value =
        CALL(b, Slice, flat, IR_INTS(b, 0), IR_INTS(b, n * n), IR_INTS(b, -1), IR_INTS(b, n + 1));
    return result;
}

/* The operand with each label once, and without the axes that it only broadcasts. */
static Factor simplified(Builder *b, const Equation *e, Factor x)
{
    for (int i = 0; i < x.term.rank; i++) {
        int first = place_of(&x.term, x.term.labels[i]);
        if (first != i) {
            x = diagonal(b, x, first, i);
            i = 0;
        }
    }
    Factor result = {0};
    for (int i = 0; i < x.term.rank; i++) {
        if (x.value->type.shape.dims[i] == e->sizes[x.term.labels[i]])
            append(&result.term, x.term.labels[i]);
    }
    Shape shape = shape_of(e, &result.term);
    result.value = ir_reshape(b, x.value, &shape);
    return result;
}

static Factor summed_down_to(Builder *b, Factor x, LabelSet kept)
{
    unsigned axes = 0;
    for (int i = 0; i < x.term.rank; i++)
        axes |= kept & bit(x.term.labels[i]) ? 0 : 1U << i;
    Factor result = {axes ? ir_reduce(b, OP(ReduceSum), x.value, axes, false) : x.value};
    append_among(&result.term, &x.term, kept);
    return result;
}

/* The operand as [batch..., rows, columns], or with the last two swapped if that is nearer to how
 * it lies: a weight should reach MatMul as it is. */
static Expr *as_matrices(Builder *b, const Equation *e, const Factor *x, const Term *batch,
                         const Term *rows, const Term *columns, bool *transposed)
{
    *transposed = x->term.rank > 0 && columns->rank > 0 &&
                  place_of(rows, x->term.labels[x->term.rank - 1]) >= 0;
    Term order = *batch;
    Shape shape = shape_of(e, batch);
    if (shape.rank > MAX_RANK - 2)
        shape = SHAPE(shape_count(&shape));
    for (int i = 0; i < 2; i++) {
        const Term *side = (i == 0) != *transposed ? rows : columns;
        Shape sizes = shape_of(e, side);
        append_among(&order, side, ~(LabelSet)0);
        shape_append(&shape, shape_count(&sizes));
    }
    return ir_reshape(b, arranged(b, x, &order), &shape);
}

/* The product of two operands, summed over the labels that are not needed later. */
static Factor contract(Builder *b, const Equation *e, Factor x, Factor y, LabelSet needed)
{
    x = summed_down_to(b, x, needed | labels_of(&y.term));
    y = summed_down_to(b, y, needed | labels_of(&x.term));
    LabelSet shared = labels_of(&x.term) & labels_of(&y.term);
    Term batch = {0}, rows = {0}, inner = {0}, columns = {0};
    append_among(&batch, &y.term, shared & needed);
    append_among(&rows, &x.term, ~shared);
    append_among(&inner, &y.term, shared & ~needed);
    append_among(&columns, &y.term, ~shared);

    bool x_transposed, y_transposed;
    Expr *left = as_matrices(b, e, &x, &batch, &rows, &inner, &x_transposed);
    Expr *right = as_matrices(b, e, &y, &batch, &inner, &columns, &y_transposed);
    Factor result = {.term = batch};
    append_among(&result.term, &rows, ~shared);
    append_among(&result.term, &columns, ~shared);
    Shape shape = shape_of(e, &result.term);
    Expr *product = inner.rank == 0 ? ir_mul(b, left, right)
                                    : ir_matmul(b, left, x_transposed, right, y_transposed);
    result.value = ir_reshape(b, product, &shape);
    return result;
}

static void einsum_expand(const Expansion *call)
{
    Builder *b = call->b;
    int count = call->arg_count;
    const Type **types = ARENA_NEW(b->arena, const Type *, count);
    for (int i = 0; i < count; i++)
        types[i] = &call->args[i]->type;
    Equation e = parse(b->arena, call->attrs, count);
    bind(&e, types, count);

    LabelSet *needed_after = ARENA_NEW(b->arena, LabelSet, count);
    needed_after[count - 1] = labels_of(&e.output);
    for (int i = count - 1; i > 0; i--)
        needed_after[i - 1] = needed_after[i] | labels_of(&e.inputs[i]);

    Factor total = simplified(b, &e, (Factor){ir_widen(b, call->args[0]), e.inputs[0]});
    for (int i = 1; i < count; i++)
        total = contract(b, &e, total,
                         simplified(b, &e, (Factor){ir_widen(b, call->args[i]), e.inputs[i]}),
                         needed_after[i]);
    total = summed_down_to(b, total, labels_of(&e.output));
    call->results[0] = ir_cast(b, arranged(b, &total, &e.output), types[0]->dtype);
}

DEFINE_OP(Einsum, .args = ARGS({"Inputs", NUMBER_TYPES, ARG_VARIADIC}),
          .attrs = ATTR_SPECS({"equation", ATTR_STRING, true}), .infer = einsum_infer,
          .expand = einsum_expand);
