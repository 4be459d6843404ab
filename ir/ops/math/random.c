/* Random tensors. Each node has one endless stream, and an evaluation takes the next stretch of
 * it. So a seeded node gives the same series of results each time its model is loaded. */
#include <math.h>
#include <sys/random.h>

#include "ir/ops/shared/algebra.h"
#include "ir/ops/shared/elements.h"
#include "ir/support/clock.h"
#include "ir/support/random.h"
#include "ir/value/convert.h"

enum { RANDOM_BLOCK = 256 };

typedef uint64_t Stream;

static const void *random_prepare(Arena *arena, const Op *op, const Attrs *attrs)
{
    (void)op;
    Stream start = 0;
    float seed = attr_float(attrs, "seed", 0);
    if (attr_find(attrs, "seed"))
        memcpy(&start, &seed, sizeof seed);
    else if (getrandom(&start, sizeof start, GRND_NONBLOCK) != sizeof start)
        start = (Stream)clock_ns();
    _Atomic Stream *shared = arena_zeroed(arena, 1, sizeof *shared);
    atomic_init(shared, random_bits(&start));
    return (const void *)shared;
}

static Stream claim(const Eval *call)
{
    uint64_t draws = (uint64_t)tensor_count(&call->results[0]) + 1;
    return atomic_fetch_add((_Atomic Stream *)call->attrs->prepared, draws * RANDOM_INCREMENT);
}

static DType result_dtype(const Infer *call, DType fallback, DTypeSet allowed)
{
    int64_t dtype = attr_int(call->attrs, "dtype", fallback);
    require(dtype_in(dtype, allowed),
            "cannot give values of type %" PRId64 "; set attribute 'dtype'", dtype);
    return (DType)dtype;
}

static void shaped_infer(const Infer *call)
{
    Ints dims = attr_ints(call->attrs, "shape");
    call->results[0] = tensor_type(result_dtype(call, DT_F32, FLOAT_TYPES), SCALAR_SHAPE);
    for (int64_t i = 0; i < dims.count; i++) {
        require(dims.items[i] >= 0, "attribute 'shape' holds a negative size");
        shape_append(&call->results[0].shape, dims.items[i]);
    }
}

static void like_infer(const Infer *call)
{
    const Type *x = call->args[0];
    call->results[0] = tensor_type(result_dtype(call, x->dtype, FLOAT_TYPES), x->shape);
}

/* Fills `count` values, which start at element `first`. It has room for one more. */
typedef struct {
    void (*draw)(const Eval *call, Stream *stream, int64_t first, double *values, int64_t count);
} Distribution;

static void random_eval(const Eval *call)
{
    const Distribution *distribution = call->op->data;
    const Tensor *y = &call->results[0];
    Stream stream = claim(call);
    double values[RANDOM_BLOCK + 1];
    for (int64_t first = 0, total = tensor_count(y); first < total; first += RANDOM_BLOCK) {
        int64_t count = MIN(total - first, RANDOM_BLOCK);
        stop_check(count);
        distribution->draw(call, &stream, first, values, count);
        convert_elements(y->dtype, element_at(y, first), DT_F64, values, count);
    }
}

static void draw_uniform(const Eval *call, Stream *stream, int64_t first, double *values,
                         int64_t count)
{
    (void)first;
    double low = attr_float(call->attrs, "low", 0), high = attr_float(call->attrs, "high", 1);
    /* No more bits than the result keeps, or a fraction could round up to 1. */
    DType dtype = call->results[0].dtype;
    int bits = dtype == DT_F64 ? 53 : dtype == DT_F32 ? 24 : dtype == DT_F16 ? 11 : 8;
    double unit = ldexp(high - low, -bits);
    for (int64_t i = 0; i < count; i++)
        values[i] = low + (double)(int64_t)(random_bits(stream) >> (64 - bits)) * unit;
}

/* Box and Muller's pairs. */
static void draw_normal(const Eval *call, Stream *stream, int64_t first, double *values,
                        int64_t count)
{
    (void)first;
    double mean = attr_float(call->attrs, "mean", 0), scale = attr_float(call->attrs, "scale", 1);
    for (int64_t i = 0; i < count; i += 2) {
        double radius = scale * sqrt(-2 * log(1 - random_fraction(stream)));
        float angle = (float)(2 * M_PI * random_fraction(stream));
        values[i] = mean + radius * cosf(angle);
        values[i + 1] = mean + radius * sinf(angle);
    }
}

static void draw_bernoulli(const Eval *call, Stream *stream, int64_t first, double *values,
                           int64_t count)
{
    convert_elements(DT_F64, values, call->args[0]->dtype, element_at(call->args[0], first), count);
    for (int64_t i = 0; i < count; i++)
        values[i] = random_fraction(stream) < values[i];
}

#define RANDOM_ATTRS(...) ATTR_SPECS({"dtype", ATTR_INT}, {"seed", ATTR_FLOAT}, __VA_ARGS__)
#define DRAWN_BY(function)                                                                 \
    .flags = OP_RANDOM, .precision = EVAL_NATIVE, .data = &(const Distribution){function}, \
    .prepare = random_prepare, .eval = random_eval, .vjp = vjp_zero

DEFINE_OP(RandomUniform,
          .attrs = RANDOM_ATTRS({"low", ATTR_FLOAT}, {"high", ATTR_FLOAT},
                                {"shape", ATTR_INTS, true}),
          .infer = shaped_infer, DRAWN_BY(draw_uniform));
DEFINE_OP(RandomUniformLike, .args = ARGS({"input", TENSOR_TYPES}),
          .attrs = RANDOM_ATTRS({"low", ATTR_FLOAT}, {"high", ATTR_FLOAT}), .infer = like_infer,
          DRAWN_BY(draw_uniform));
DEFINE_OP(RandomNormal,
          .attrs = RANDOM_ATTRS({"mean", ATTR_FLOAT}, {"scale", ATTR_FLOAT},
                                {"shape", ATTR_INTS, true}),
          .infer = shaped_infer, DRAWN_BY(draw_normal));
DEFINE_OP(RandomNormalLike, .args = ARGS({"input", TENSOR_TYPES}),
          .attrs = RANDOM_ATTRS({"mean", ATTR_FLOAT}, {"scale", ATTR_FLOAT}), .infer = like_infer,
          DRAWN_BY(draw_normal));

static void bernoulli_infer(const Infer *call)
{
    const Type *x = call->args[0];
    call->results[0] =
        tensor_type(result_dtype(call, x->dtype, NUMBER_TYPES | DT_SET(DT_BOOL)), x->shape);
}

DEFINE_OP(Bernoulli, .args = ARGS({"input", FLOAT_TYPES}),
          .attrs = ATTR_SPECS({"dtype", ATTR_INT}, {"seed", ATTR_FLOAT}), .infer = bernoulli_infer,
          DRAWN_BY(draw_bernoulli));

static void multinomial_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    int64_t samples = attr_int(call->attrs, "sample_size", 1);
    infer_require_rank(call, 0, 2);
    require(samples >= 0, "attribute 'sample_size' is negative");
    require(x->rank != 2 || x->dims[1] != 0, "there are no classes to draw from");
    call->results[0] =
        tensor_type(result_dtype(call, DT_I32, INDEX_TYPES), SHAPE(shape_dim(x, 0), samples));
}

static void multinomial_eval(const Eval *call)
{
    const Tensor *y = &call->results[0];
    int64_t rows = y->shape.dims[0], samples = y->shape.dims[1];
    int64_t classes = call->args[0]->shape.dims[1];
    double *cumulative = EVAL_SCRATCH(call, double, classes);
    Stream stream = claim(call);
    for (int64_t row = 0; row < rows; row++) {
        const double *logits = element_at(call->args[0], row * classes);
        stop_check(classes);
        double top = -INFINITY, total = 0;
        for (int64_t i = 0; i < classes; i++)
            top = fmax(top, logits[i]);
        for (int64_t i = 0; i < classes; i++)
            cumulative[i] = total += logits[i] == top  ? 1
                                     : logits[i] < top ? exp(logits[i] - top)
                                                       : 0;
        for (int64_t sample = 0; sample < samples; sample++) {
            stop_check(1);
            double point = random_fraction(&stream) * total;
            int64_t low = 0, high = classes - 1;
            while (low < high) {
                int64_t middle = (low + high) / 2;
                if (cumulative[middle] > point)
                    high = middle;
                else
                    low = middle + 1;
            }
            convert_elements(y->dtype, element_at(y, row * samples + sample), DT_I64, &low, 1);
        }
    }
}

DEFINE_OP(Multinomial, .args = ARGS({"input", FLOAT_TYPES}),
          .attrs = RANDOM_ATTRS({"sample_size", ATTR_INT}), .flags = OP_RANDOM,
          .precision = EVAL_DOUBLE, .prepare = random_prepare, .infer = multinomial_infer,
          .eval = multinomial_eval);
