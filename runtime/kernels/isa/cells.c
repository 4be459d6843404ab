#include "runtime/kernels/rows/cells.h"

#include "runtime/kernels/isa/vec_math.h"

#define EACH_VECTOR(s, j, n)                                                \
    for (size_t j = 0, n = size_min(VEC_LANES, (s).hidden); j < (s).hidden; \
         j += n, n = size_min(VEC_LANES, (s).hidden - j))

VEC_INLINE void squash_all(const Squash *function, vf *x, size_t count)
{
    if (function->kind == SQUASH_SIGMOID) {
        vf_sigmoid_all(x, count);
    } else if (function->kind == SQUASH_TANH) {
        EACH(i, count) x[i] = vf_tanh(x[i]);
    } else {
        EACH(i, count)
        {
            x[i] = vf_clamp(x[i] * function->alpha + function->beta, vf_set(function->low),
                            vf_set(function->high));
        }
    }
}

VEC_INLINE void gate_all(const CellStep *s, const Squash *function, vf *sums, size_t count)
{
    EACH(i, count) sums[i] = vf_clamp(sums[i], vf_set(-s->clip), vf_set(s->clip));
    squash_all(function, sums, count);
}

VEC_INLINE vf gate(const CellStep *s, const Squash *function, vf sum)
{
    gate_all(s, function, &sum, 1);
    return sum;
}

VEC_INLINE vf sum_of(const CellStep *s, size_t which, size_t j, size_t n)
{
    j += which * s->hidden;
    return vf_load_n(s->input + j, n) + vf_load_n(s->recurrent + j, n);
}

static void rnn(const CellStep *step)
{
    const CellStep s = *step;
    EACH_VECTOR(s, j, n)
    vf_store_n(s.state + j, gate(&s, &s.f, sum_of(&s, 0, j, n)), n);
}

static void gru_reset(const CellStep *step)
{
    const CellStep s = *step;
    EACH_VECTOR(s, j, n)
    vf_store_n(s.inner + j, gate(&s, &s.f, sum_of(&s, 1, j, n)) * vf_load_n(s.state + j, n), n);
}

static void gru(const CellStep *step)
{
    const CellStep s = *step;
    EACH_VECTOR(s, j, n)
    {
        vf recurrent = vf_load_n(s.recurrent + 2 * s.hidden + j, n);
        if (s.late_bias)
            recurrent =
                (recurrent + vf_load_n(s.late_bias + j, n)) * gate(&s, &s.f, sum_of(&s, 1, j, n));
        vf candidate = gate(&s, &s.g, vf_load_n(s.input + 2 * s.hidden + j, n) + recurrent);
        vf update = gate(&s, &s.f, sum_of(&s, 0, j, n));
        vf_store_n(s.state + j, (1 - update) * candidate + update * vf_load_n(s.state + j, n), n);
    }
}

VEC_INLINE vf lstm_sum(const CellStep *s, size_t which, vf cell, size_t j, size_t n)
{
    vf sum = sum_of(s, which, j, n);
    if (s->peepholes)
        sum = vf_fma(vf_load_n(s->peepholes + which * s->hidden + j, n), cell, sum);
    return sum;
}

/* In two loops, since one would be a chain too long for the CPU to overlap its turns. */
static void lstm(const CellStep *step)
{
    const CellStep s = *step;
    EACH_VECTOR(s, j, n)
    {
        vf cell = vf_load_n(s.inner + j, n);
        vf gates[] = {lstm_sum(&s, 0, cell, j, n), lstm_sum(&s, 2, cell, j, n)};
        gate_all(&s, &s.f, gates, 2);
        vf input = gates[0], forget = s.coupled ? 1 - input : gates[1];
        vf_store_n(s.inner + j, forget * cell + input * gate(&s, &s.g, sum_of(&s, 3, j, n)), n);
    }
    EACH_VECTOR(s, j, n)
    {
        vf cell = vf_load_n(s.inner + j, n);
        vf output = gate(&s, &s.f, lstm_sum(&s, 1, cell, j, n));
        squash_all(&s.h, &cell, 1);
        vf_store_n(s.state + j, output * cell, n);
    }
}

const CellKernels ISA_NAME(cell_kernels) = {rnn, gru_reset, gru, lstm};
