#include "ir/overlay/weight_set.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/graph/walk.h"
#include "ir/ops/control/control.h"
#include "ir/overlay/products.h"
#include "ir/support/suggest.h"

enum { LONGEST_PATTERN = 1024 };

const char *own_suffix(OwnKind kind)
{
    static const char *const suffixes[OWN_KIND_COUNT] = {"", ".lora_A", ".lora_B"};
    return suffixes[kind];
}

int64_t own_rank(const OwnWeight *factor)
{
    return factor->tensor.shape.dims[(factor->kind == OWN_LORA_A) != factor->is_turned];
}

static const Expr *without_identities(const Expr *e)
{
    while (is_call(e, OP(Identity)))
        e = e->args[0];
    return e;
}

bool is_float_weight(const Expr *e)
{
    return is_constant(without_identities(e)) && dtype_in(e->type.dtype, FLOAT_TYPES);
}

bool name_matches(const char *pattern, const char *name)
{
    stop_check((int64_t)(strlen(pattern) * strlen(name)) + 1);
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

static void check_patterns(Names patterns, const char *what)
{
    require(patterns.count > 0, "%s is empty, expected names or globs", what);
    require(patterns.count <= MOST_PATTERNS, "%s has %d names, and the limit is %d", what,
            patterns.count, MOST_PATTERNS);
    for (int i = 0; i < patterns.count; i++)
        require(strlen(patterns.items[i]) <= LONGEST_PATTERN,
                "%s has a name of over %d bytes, which is the limit", what, LONGEST_PATTERN);
}

/* A weight whose name is also another's could not be found again from a file. */
static void require_own_name(const Module *module, const Expr *weight)
{
    require(module_value(module, weight->name) == weight,
            "'%.500s' is the name of several values, in different subgraphs", weight->name);
}

static OwnWeight whole_of(Expr *weight)
{
    return (OwnWeight){weight->name, weight, OWN_WHOLE, .tensor = {DT_F32, weight->type.shape}};
}

static OwnWeight factor_of(Arena *arena, const WeightProduct *product, OwnKind kind, int64_t rank)
{
    require(rank >= 1 && rank <= MOST_RANK, "the rank is %" PRId64 ", expected 1 to %d", rank,
            MOST_RANK);
    Shape shape = product->shape;
    shape.dims[(kind == OWN_LORA_A) != product->is_turned] = rank;
    return (OwnWeight){arena_printf(arena, "%s%s", product->weight->name, own_suffix(kind)),
                       product->weight,
                       kind,
                       product->is_turned,
                       {DT_F32, shape}};
}

/* --- Whole weights --- */

/* Statistics, scales of codes, rotary tables and what decides a shape are no parameters. */
static bool takes_as_parameter(const Expr *call, int arg)
{
    if (IS_ONE_OF(call->op, OP(RotaryEmbedding), OP(MicrosoftRotaryEmbedding),
                  OP(GroupQueryAttention)) &&
        (!strcmp(call->op->args[arg].name, "cos_cache") ||
         !strcmp(call->op->args[arg].name, "sin_cache")))
        return false;
    if (IS_ONE_OF(call->op, OP(BatchNormalization), OP(TrainingBatchNormalization)))
        return arg < 3;
    if (IS_ONE_OF(call->op, OP(QuantizeLinear), OP(DequantizeLinear), OP(DequantizeBnb4),
                  OP(MatMulNBits), OP(GatherBlockQuantized)))
        return arg == 0;
    return !is_shape_arg(call->op, arg);
}

typedef struct {
    Expr *weight;
    const Expr *reader;
} Parameter;

typedef VEC(Parameter) Parameters;

static bool only_scales_or_moves(const Expr *e)
{
    return e->kind == EXPR_CALL && dtype_in(e->type.dtype, FLOAT_TYPES) &&
           IS_ONE_OF(e->op, OP(Mul), OP(Div), OP(MatMul), OP(Einsum), OP(Cast), OP(Identity),
                     OP(Where), OP(Concat), OP(Expand), OP(Reshape), OP(Transpose), OP(Unsqueeze));
}

static bool is_vector(const Shape *shape)
{
    int long_axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        long_axes += shape->dims[axis] != 1;
    return long_axes <= 1;
}

/* Those of an encoding of positions: vectors that scale an angle with both a sine and a cosine. */
static void add_frequencies(Arena *arena, ExprList all, const Map *outer, Map *fixed)
{
    Map has_sine = {0}, seen = {0};
    ExprList left = {0};
    for (int i = 0; i < all.count; i++)
        if (is_call(all.items[i], OP(Sin)))
            map_put(arena, &has_sine, all.items[i]->args[0], all.items[i]);
    for (int i = 0; i < all.count; i++)
        if (is_call(all.items[i], OP(Cos)) && map_get(&has_sine, all.items[i]->args[0]))
            vec_push(arena, &left, all.items[i]->args[0]);
    while (left.count > 0) {
        Expr *e = captured_value(outer, left.items[--left.count]);
        if (map_get(&seen, e))
            continue;
        map_put(arena, &seen, e, e);
        if (is_constant(e) && is_vector(&e->type.shape))
            map_put(arena, fixed, e, e);
        for (int k = 0; only_scales_or_moves(e) && k < e->arg_count; k++)
            vec_push(arena, &left, e->args[k]);
    }
}

static Parameters parameters_of(Arena *arena, const Module *module)
{
    ExprList all = ir_walk(arena, module->main, WALK_FUNCTIONS).order;
    Parameters parameters = {0};
    Map outer = captures_among(arena, all), fixed = {0};
    for (int i = 0; i < module->stored.count; i++) {
        const StoredTensor *stored = &module->stored.items[i];
        if (stored->is_node && shape_count(&stored->value->type.shape) == 1)
            map_put(arena, &fixed, stored->value, stored->value);
    }
    add_frequencies(arena, all, &outer, &fixed);
    for (int i = all.count - 1; i >= 0; i--) {
        const Expr *call = all.items[i];
        if (call->kind != EXPR_CALL || call->op == OP(Identity))
            continue;
        for (int k = 0; k < call->arg_count - capture_count(call->attrs); k++) {
            Expr *arg = call->args[k] ? captured_value(&outer, call->args[k]) : NULL;
            if (arg && arg->name && is_float_weight(arg) && arg->type.shape.rank > 0 &&
                takes_as_parameter(call, k) && !map_get(&fixed, without_identities(arg)))
                vec_push(arena, &parameters, (Parameter){arg, call});
        }
    }
    return parameters;
}

static bool matches_either(const char *pattern, const Expr *weight, const Expr *reader)
{
    return name_matches(pattern, weight->name) ||
           (reader->origin.count && name_matches(pattern, reader->origin.items[0]));
}

static _Noreturn void fail_unmatched(const char *pattern, Parameters parameters)
{
    Suggestions nearest = {pattern};
    for (int i = 0; i < parameters.count; i++)
        suggestions_offer(&nearest, parameters.items[i].weight->name);
    raise_coded(ERR_INVALID, "unknown_value", "'%.500s' matches no float weight%s", pattern,
                suggestions_phrase(&nearest));
}

void weight_set_add_wholes(Arena *arena, WeightSet *set, const Module *module, Names patterns)
{
    check_patterns(patterns, "weights");
    Arena *scratch = arena_child(arena);
    Parameters parameters = parameters_of(scratch, module);
    Map chosen = {0};
    for (int i = 0; i < patterns.count; i++) {
        const char *pattern = patterns.items[i];
        Expr *named = dict_get(&module->values, pattern);
        bool is_exact = named && is_float_weight(named), has_match = false;
        Parameters candidates = is_exact ? (Parameters){&(Parameter){named}, 1} : parameters;
        for (int k = 0; k < candidates.count; k++) {
            Expr *weight = candidates.items[k].weight;
            if (!is_exact && !matches_either(pattern, weight, candidates.items[k].reader))
                continue;
            has_match = true;
            require_own_name(module, weight);
            if (!map_get(&chosen, weight))
                vec_push(arena, &set->all, whole_of(weight));
            map_put(scratch, &chosen, weight, weight);
        }
        if (!has_match)
            fail_unmatched(pattern, parameters);
    }
    arena_free(scratch);
}

/* --- Factors --- */

/* From the name of each weight to its first product, which decides which factor is A. */
static Dict first_products(Arena *arena, WeightProducts products)
{
    Dict first = {0};
    for (int i = products.count - 1; i >= 0; i--)
        dict_put(arena, &first, products.items[i].weight->name, &products.items[i]);
    return first;
}

void weight_set_add_factors(Arena *arena, WeightSet *set, const Module *module, Names patterns,
                            int64_t rank)
{
    check_patterns(patterns, "match");
    Arena *scratch = arena_child(arena);
    WeightProducts products = weight_products(scratch, module->main);
    Dict first = first_products(scratch, products);
    Map chosen = {0};
    for (int i = 0; i < patterns.count; i++) {
        const char *pattern = patterns.items[i];
        bool has_match = false;
        for (int k = 0; k < products.count; k++) {
            Expr *weight = products.items[k].weight;
            if (!matches_either(pattern, weight, products.items[k].call))
                continue;
            has_match = true;
            require_own_name(module, weight);
            for (OwnKind kind = OWN_LORA_A; !map_get(&chosen, weight) && kind <= OWN_LORA_B; kind++)
                vec_push(arena, &set->all,
                         factor_of(arena, dict_get(&first, weight->name), kind, rank));
            map_put(scratch, &chosen, weight, weight);
        }
        if (!has_match)
            raise_coded(ERR_INVALID, "unknown_value",
                        "'%.500s' matches the node or the weight of no MatMul, Gemm or MatMulNBits "
                        "that multiplies floats by a weight%s",
                        pattern,
                        strchr(pattern, '*') ? "" : "; a part of a name needs * around it");
    }
    arena_free(scratch);
}

/* --- From a file --- */

static OwnWeight own_named(Arena *arena, const Module *module, const Dict *products,
                           const NamedTensor *given)
{
    Expr *value = dict_get(&module->values, given->name);
    if (value && is_float_weight(value))
        return whole_of(value);
    size_t length = strlen(given->name),
           stem = length - MIN(length, strlen(own_suffix(OWN_LORA_A)));
    const WeightProduct *product = dict_get_bytes(products, given->name, stem);
    const Shape *shape = &given->tensor.shape;
    for (OwnKind kind = OWN_LORA_A; product && kind <= OWN_LORA_B; kind++) {
        if (strcmp(given->name + stem, own_suffix(kind)) != 0)
            continue;
        require_own_name(module, product->weight);
        int64_t rank =
            shape->rank == 2 ? shape->dims[(kind == OWN_LORA_A) != product->is_turned] : 1;
        return factor_of(arena, product, kind, MAX(MIN(rank, MOST_RANK), 1));
    }
    raise_coded(ERR_INVALID, "unknown_value",
                "'%.500s' is neither a float weight of the model, nor the .lora_A or .lora_B of "
                "one that it multiplies by",
                given->name);
}

void weight_set_add_named(Arena *arena, WeightSet *set, const Module *module,
                          const NamedTensor *tensors, int count)
{
    Arena *scratch = arena_child(arena);
    Dict products = first_products(scratch, weight_products(scratch, module->main));
    for (int i = 0; i < count; i++) {
        OwnWeight own = own_named(arena, module, &products, &tensors[i]);
        if (!shape_equal(&own.tensor.shape, &tensors[i].tensor.shape))
            raise_coded(ERR_INVALID, "shape_mismatch", "'%.500s' has shape %s, expected %s",
                        own.name, SHAPE_TEXT(&tensors[i].tensor.shape),
                        SHAPE_TEXT(&own.tensor.shape));
        own.tensor.data = tensors[i].tensor.data;
        vec_push(arena, &set->all, own);
    }
    arena_free(scratch);
}

/* --- A sealed set --- */

static int by_name(const void *a, const void *b)
{
    return strcmp(((const OwnWeight *)a)->name, ((const OwnWeight *)b)->name);
}

const OwnWeight *weight_set_find(const WeightSet *set, const char *name)
{
    return bsearch(&(OwnWeight){name}, set->all.items, (size_t)set->all.count, sizeof(OwnWeight),
                   by_name);
}

static void require_partner(Arena *arena, const WeightSet *set, const OwnWeight *factor)
{
    const char *name = arena_printf(arena, "%s%s", factor->weight->name,
                                    own_suffix(OWN_LORA_A + OWN_LORA_B - factor->kind));
    const OwnWeight *other = weight_set_find(set, name);
    require(other && other->kind != OWN_WHOLE, "'%.500s' comes without '%.500s'", factor->name,
            name);
    if (own_rank(other) != own_rank(factor))
        raise_coded(ERR_INVALID, "shape_mismatch",
                    "'%.500s' has rank %" PRId64 ", but '%.500s' has rank %" PRId64, factor->name,
                    own_rank(factor), name, own_rank(other));
}

void weight_set_seal(Arena *arena, WeightSet *set)
{
    int count = set->all.count;
    require(count > 0, "it has no weights");
    qsort(set->all.items, (size_t)count, sizeof(OwnWeight), by_name);
    int64_t *words = ARENA_NEW(arena, int64_t, 2 * (size_t)count + 1), *next = words + 1;
    bool has_factors = false;
    for (const OwnWeight *own = set->all.items; own < set->all.items + count; own++) {
        require(own == set->all.items || by_name(own - 1, own) != 0,
                "'%.500s' is the name of both a weight and a factor", own->name);
        if (own->kind != OWN_WHOLE)
            require_partner(arena, set, own);
        has_factors |= own->kind != OWN_WHOLE;
        *next++ = (int64_t)own->weight->serial;
        *next++ = own->kind == OWN_WHOLE ? 0 : own_rank(own) * OWN_KIND_COUNT + own->kind;
    }
    set->alpha = has_factors ? set->alpha : 0;
    memcpy(words, &set->alpha, sizeof *words);
    set->key = (Ints){words, next - words};
}

bool weight_set_equal(const WeightSet *a, const WeightSet *b)
{
    return a->key.count == b->key.count &&
           memcmp(a->key.items, b->key.items, (size_t)a->key.count * sizeof(int64_t)) == 0;
}

int64_t weight_set_size(const WeightSet *set)
{
    int64_t numbers = 0;
    for (int i = 0; i < set->all.count; i++)
        numbers += tensor_count(&set->all.items[i].tensor);
    return numbers;
}
