/* Det and its gradient, by LU decomposition. */
#include <float.h>
#include <math.h>

#include "ir/ops/shared/algebra.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"

typedef struct {
    int64_t n;
    double *lu;
    int64_t *rows; /* the original number of each row */
} Factors;

static Factors factors_for(const Eval *call)
{
    const Shape *shape = &call->args[0]->shape;
    int64_t n = shape->dims[shape->rank - 1];
    return (Factors){n, EVAL_SCRATCH(call, double, n *n), EVAL_SCRATCH(call, int64_t, n)};
}

static void swap_rows(const Factors *f, int64_t a, int64_t b)
{
    int64_t row = f->rows[a];
    f->rows[a] = f->rows[b];
    f->rows[b] = row;
    for (int64_t j = 0; j < f->n; j++) {
        double value = f->lu[a * f->n + j];
        f->lu[a * f->n + j] = f->lu[b * f->n + j];
        f->lu[b * f->n + j] = value;
    }
}

/* Factors matrix number `index` and returns its determinant. A zero pivot becomes `for_zero`. */
static double factor(const Eval *call, const Factors *f, int64_t index, double for_zero)
{
    int64_t n = f->n;
    double *a =
        memcpy(f->lu, element_at(call->args[0], index * n * n), (size_t)(n * n) * sizeof *a);
    double determinant = 1;
    for (int64_t i = 0; i < n; i++)
        f->rows[i] = i;
    for (int64_t k = 0; k < n && determinant != 0; k++) {
        stop_check(n);
        int64_t pivot = k;
        for (int64_t i = k + 1; i < n; i++)
            pivot = fabs(a[i * n + k]) > fabs(a[pivot * n + k]) ? i : pivot;
        swap_rows(f, k, pivot);
        if (a[k * n + k] == 0)
            a[k * n + k] = for_zero;
        determinant *= pivot == k ? a[k * n + k] : -a[k * n + k];
        for (int64_t i = k + 1; i < n; i++) {
            stop_check(n - k);
            double multiple = a[i * n + k] /= a[k * n + k];
            for (int64_t j = k + 1; j < n; j++)
                a[i * n + j] -= multiple * a[k * n + j];
        }
    }
    return determinant;
}

static void square_infer(const Infer *call)
{
    infer_require_min_rank(call, 0, 2);
    Shape shape = call->args[0]->shape;
    if (shape.rank == UNKNOWN_RANK)
        return;
    dim_unify(shape.dims[shape.rank - 2], shape.dims[shape.rank - 1], "the rows and the columns");
    if (call->op == OP(Det))
        shape.rank -= 2;
    call->results[0].shape = shape;
}

static void det_eval(const Eval *call)
{
    Factors f = factors_for(call);
    for (int64_t i = 0, count = tensor_count(&call->results[0]); i < count; i++)
        ((double *)call->results[0].data)[i] = factor(call, &f, i, 0);
}

static void det_vjp(const Backward *call)
{
    Builder *b = call->b;
    Shape shape = call->dy[0]->type.shape;
    shape_append(&shape, 1);
    shape_append(&shape, 1);
    call->dx[0] = ir_mul(b, ir_reshape(b, call->dy[0], &shape), CALL(b, Cofactors, call->args[0]));
}

DEFINE_OP(Det, .args = ARGS({"X", FLOAT_TYPES}), .precision = EVAL_DOUBLE, .infer = square_infer,
          .eval = det_eval, .vjp = det_vjp);

/* Solves A x = scale * (the unit vector of that row). */
static void solve(const Factors *f, int64_t row, double scale, double *x)
{
    int64_t n = f->n;
    for (int64_t i = 0; i < n; i++) {
        stop_check(n);
        x[i] = f->rows[i] == row ? scale : 0;
        for (int64_t j = 0; j < i; j++)
            x[i] -= f->lu[i * n + j] * x[j];
    }
    for (int64_t i = n - 1; i >= 0; i--) {
        for (int64_t j = i + 1; j < n; j++)
            x[i] -= f->lu[i * n + j] * x[j];
        x[i] /= f->lu[i * n + i];
    }
}

/* The determinant times the transposed inverse. A singular matrix is nudged by a rounding error,
 * which cancels between the two. */
static void cofactors_eval(const Eval *call)
{
    Factors f = factors_for(call);
    int64_t area = f.n * f.n;
    clear_tensor(&call->results[0]);
    for (int64_t i = 0, count = tensor_count(call->args[0]) / area; i < count; i++) {
        const double *a = element_at(call->args[0], i * area);
        double largest = 0;
        for (int64_t j = 0; j < area; j++)
            largest = fmax(largest, fabs(a[j]));
        double determinant = factor(call, &f, i, fmax(largest * DBL_EPSILON, DBL_MIN));
        for (int64_t row = 0; row < f.n && determinant != 0; row++)
            solve(&f, row, determinant, element_at(&call->results[0], i * area + row * f.n));
    }
}

DEFINE_OP(Cofactors, .domain = DOMAIN_INTERNAL, .args = ARGS({"X", FLOAT_TYPES}),
          .precision = EVAL_DOUBLE, .infer = square_infer, .eval = cofactors_eval);
