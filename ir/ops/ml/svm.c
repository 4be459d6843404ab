/* One-against-one classification, the part of SVMClassifier that follows its kernel. Classes are
 * paired in the order (0, 1), (0, 2), ..., (1, 2), ... */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/graph/emit.h"
#include "ir/ops/ml/ml.h"

static int64_t pair_count(int64_t classes)
{
    return checked_mul(classes, classes - 1) / 2;
}

static int64_t vector_count(Ints per_class)
{
    int64_t total = 0;
    for (int64_t i = 0; i < per_class.count; i++) {
        require(per_class.items[i] >= 0, "attribute 'vectors_per_class' holds a negative count");
        total = checked_add(total, per_class.items[i]);
    }
    return total;
}

static void require_floats(const Attrs *attrs, const char *name, int64_t wanted)
{
    int64_t count = attr_floats(attrs, name).count;
    require(count == wanted, "attribute '%s' has %" PRId64 " values, expected %" PRId64, name,
            count, wanted);
}

static void decide_infer(const Infer *call)
{
    Ints per_class = attr_ints(call->attrs, "vectors_per_class");
    require(per_class.count >= 2, "needs two classes or more");
    int64_t vectors = vector_count(per_class), pairs = pair_count(per_class.count);
    require_floats(call->attrs, "coefficients", checked_mul(per_class.count - 1, vectors));
    require_floats(call->attrs, "rho", pairs);
    int64_t rows = infer_rows(call);
    infer_require_features(call, vectors);
    call->results[0].shape = SHAPE(rows, pairs);
    call->results[1] = tensor_type(DT_I64, SHAPE(rows, per_class.count));
}

static double dot(const float *a, const float *b, int64_t count)
{
    stop_check(1 + count);
    double sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (int lane = 0; lane < 4; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++)
        sums[0] += a[i] * b[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static void decide_eval(const Eval *call)
{
    Ints per_class = attr_ints(call->attrs, "vectors_per_class");
    const float *weights = attr_floats(call->attrs, "coefficients").items;
    const float *rho = attr_floats(call->attrs, "rho").items, *kernel = call->args[0]->data;
    const int64_t *size = per_class.items;
    int64_t rows = call->args[0]->shape.dims[0], vectors = call->args[0]->shape.dims[1];
    float *decision = call->results[0].data;
    int64_t *votes = memset(call->results[1].data, 0, tensor_bytes(&call->results[1]));
    for (int64_t row = 0; row < rows; row++, kernel += vectors, votes += per_class.count) {
        for (int64_t i = 0, from_i = 0, pair = 0; i < per_class.count; from_i += size[i++])
            for (int64_t j = i + 1, from_j = from_i + size[i]; j < per_class.count;
                 from_j += size[j++]) {
                double sum = dot(weights + (j - 1) * vectors + from_i, kernel + from_i, size[i]) +
                             dot(weights + i * vectors + from_j, kernel + from_j, size[j]) +
                             rho[pair++];
                *decision++ = (float)sum;
                votes[sum > 0 ? i : j]++;
            }
    }
}

/* The decisions are a product of the kernel values, and the votes have no gradient. */
static void decide_vjp(const Backward *call)
{
    Builder *b = call->b;
    Ints per_class = attr_ints(call->attrs, "vectors_per_class");
    const float *weights = attr_floats(call->attrs, "coefficients").items;
    const int64_t *size = per_class.items, vectors = vector_count(per_class);
    Arena *scratch = arena_child(b->arena);
    Tensor slopes = tensor_zeros(scratch, DT_F32, &SHAPE(pair_count(per_class.count), vectors));
    float *pair = slopes.data;
    for (int64_t i = 0, from_i = 0; i < per_class.count; from_i += size[i++])
        for (int64_t j = i + 1, from_j = from_i + size[i]; j < per_class.count;
             from_j += size[j++], pair += vectors) {
            memcpy(pair + from_i, weights + (j - 1) * vectors + from_i,
                   (size_t)size[i] * sizeof *pair);
            memcpy(pair + from_j, weights + i * vectors + from_j, (size_t)size[j] * sizeof *pair);
        }
    call->dx[0] = ir_matmul(b, call->dy[0], false, ir_constant(b, &slopes), false);
    arena_free(scratch);
}

/* From kernel values [rows, vectors] to each pair's decision and each class's votes. */
DEFINE_OP(SvmDecide, .domain = DOMAIN_INTERNAL, .args = ARGS({"kernel", DT_SET(DT_F32)}),
          .attrs = ATTR_SPECS({"vectors_per_class", ATTR_INTS}, {"coefficients", ATTR_FLOATS},
                              {"rho", ATTR_FLOATS}),
          .min_results = 2, .max_results = 2, .infer = decide_infer, .eval = decide_eval,
          .vjp = decide_vjp, .cost = COST_BY_SHAPES);

static void couple_infer(const Infer *call)
{
    int64_t classes = attr_int(call->attrs, "classes", 0);
    call->results[0].shape = SHAPE(infer_rows(call), classes);
    infer_require_features(call, pair_count(classes));
}

/* Minimises p'Qp over distributions p by coordinate descent: method 2 of Wu, Lin and Weng,
 * "Probability estimates for multi-class classification by pairwise coupling". It stops where
 * libsvm does, so that the probabilities are the ones that the model was trained to give. */
static void minimise(const double *q, int64_t n, double *p, double *qp)
{
    for (int64_t i = 0; i < n; i++)
        p[i] = 1 / (double)n;
    for (int sweep = 0; sweep < 100; sweep++) {
        double value = 0, worst = 0;
        for (int64_t i = 0; i < n; i++) {
            stop_check(n);
            qp[i] = 0;
            for (int64_t j = 0; j < n; j++)
                qp[i] += q[i * n + j] * p[j];
            value += p[i] * qp[i];
        }
        for (int64_t i = 0; i < n; i++)
            worst = fmax(worst, fabs(qp[i] - value));
        if (worst < 0.005 / (double)n)
            return;
        for (int64_t i = 0; i < n; i++) {
            double move = (value - qp[i]) / q[i * n + i], shrink = 1 / (1 + move);
            value = (value + move * (move * q[i * n + i] + 2 * qp[i])) * shrink * shrink;
            p[i] += move;
            for (int64_t j = 0; j < n; j++) {
                qp[j] = (qp[j] + move * q[i * n + j]) * shrink;
                p[j] *= shrink;
            }
        }
    }
}

static void couple_eval(const Eval *call)
{
    const double *pairs = call->args[0]->data, least = 1e-7;
    int64_t rows = call->results[0].shape.dims[0], n = call->results[0].shape.dims[1];
    double *q = EVAL_SCRATCH(call, double, n *n), *qp = EVAL_SCRATCH(call, double, n);
    for (int64_t row = 0; row < rows; row++) {
        memset(q, 0, (size_t)(n * n) * sizeof *q);
        for (int64_t i = 0; i < n; i++)
            for (int64_t j = i + 1; j < n; j++) {
                double wins = fmin(fmax(*pairs++, least), 1 - least), loses = 1 - wins;
                q[i * n + i] += loses * loses;
                q[j * n + j] += wins * wins;
                q[i * n + j] = q[j * n + i] = -wins * loses;
            }
        minimise(q, n, (double *)call->results[0].data + row * n, qp);
    }
}

/* From the probability that the first of each pair wins to each class's probability. */
DEFINE_OP(CouplePairs, .domain = DOMAIN_INTERNAL, .args = ARGS({"pairs", FLOAT_TYPES}),
          .attrs = ATTR_SPECS({"classes", ATTR_INT, true}), .precision = EVAL_DOUBLE,
          .infer = couple_infer, .eval = couple_eval, .cost = COST_BOUNDED);
