/* Elementary functions on vectors. The polynomials are minimax fits, highest power first.
 * Unless a comment says otherwise, results are within 4 ULP and NaN, infinities and denormals
 * behave as in libm. */
#pragma once

#include "runtime/kernels/isa/vec.h"

#define VF_POLYNOMIAL(x, ...) \
    vf_horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

/* Odd and even powers are summed apart, which halves the chain of dependent instructions. The
 * last term is Horner's own, as it decides the rounding. */
VEC_INLINE vf vf_horner(vf x, const float *coefficients, size_t count)
{
    vf square = x * x, chains[2] = {vf_set(coefficients[0]), vf_set(coefficients[1])};
    if (count == 2)
        return vf_fma(chains[0], x, chains[1]);
    UNROLL
    for (size_t i = 2; i + 1 < count; i++)
        chains[i % 2] = vf_fma(chains[i % 2], square, vf_set(coefficients[i]));
    vf rest = vf_fma(chains[(count - 1) % 2], x, chains[count % 2]);
    return vf_fma(rest, x, vf_set(coefficients[count - 1]));
}

/* For a magnitude whose sign bit is clear. */
VEC_INLINE vf vf_with_sign_of(vf magnitude, vf x)
{
    return (vf)((vi)magnitude | ((vi)x & INT32_MIN));
}

VEC_INLINE vf vf_one_if(vi mask)
{
    return (vf)(mask & (vi)vf_set(1));
}

/* To the nearest integer, ties to even. */
VEC_INLINE vf vf_round(vf x)
{
    vf a = vf_abs(x);
    return vf_select(a < 0x1p23F, vf_with_sign_of(a + 0x1p23F - 0x1p23F, x), x);
}

VEC_INLINE vf vf_floor(vf x)
{
    vf nearest = vf_round(x);
    return nearest - vf_one_if(nearest > x);
}

/* Adding this rounds a small number to an integer and leaves it, biased as a float's exponent
 * is, in the low bits of the sum. */
#define EXPONENT_ROUNDER (0x1.8p23F + 127)

/* x * 2^n for `rounded` = n + EXPONENT_ROUNDER, where n = -127 gives 0 and 128 infinity. */
VEC_INLINE vf vf_scale_by(vf x, vf rounded)
{
    return x * (vf)((vu)rounded << 23);
}

/* x - n ln 2, where n is x / ln 2 rounded. */
VEC_INLINE vf vf_exp_remainder(vf x, vf *rounded)
{
    *rounded = vf_fma(x, vf_set(1.44269504F), vf_set(EXPONENT_ROUNDER));
    vf n = *rounded - EXPONENT_ROUNDER;
    return vf_fma(n, vf_set(2.12194440e-4F), vf_fma(n, vf_set(-0.693359375F), x));
}

/* Of (e^r - 1) / r, for such a remainder. */
#define EXPM1_TERMS 0.00138144672F, 0.00836878084F, 0.0416683927F, 0.166665196F, 0.49999994F, 1

/* e^x / 2^n. */
VEC_INLINE vf vf_exp_fraction(vf x, vf *rounded)
{
    return VF_POLYNOMIAL(vf_exp_remainder(x, rounded), EXPM1_TERMS, 1);
}

/* e^x - 1 for x up to 0, with all its digits near 0. */
VEC_INLINE vf vf_expm1_negative(vf x)
{
    vf rounded, r = vf_exp_remainder(vf_clamp(x, vf_set(-20), vf_zero()), &rounded);
    vf power = vf_scale_by(vf_set(1), rounded);
    return vf_fma(power, r * VF_POLYNOMIAL(r, EXPM1_TERMS), power - 1);
}

/* Gives 0 below -87.7 and infinity above 88.4, a little early at both ends. */
VEC_INLINE vf vf_exp_normal(vf x)
{
    vf rounded, fraction = vf_exp_fraction(vf_clamp(x, vf_set(-88), vf_set(89)), &rounded);
    return vf_scale_by(fraction, rounded);
}

VEC_INLINE vf vf_exp(vf x)
{
    vf rounded, fraction = vf_exp_fraction(vf_clamp(x, vf_set(-110), vf_set(89)), &rounded);
    vf shift = vf_with_sign_of(vf_set(64), x);
    return vf_scale_by(vf_scale_by(fraction, rounded - shift), shift + EXPONENT_ROUNDER);
}

VEC_INLINE vf vf_log(vf x)
{
    const int32_t root_of_half = 0x3f3504f3;
    vi denormal = x < 0x1p-126F;
    vi bits = (vi)vf_abs(vf_select(denormal, x * 0x1p23F, x)) - root_of_half;
    vf n = __builtin_convertvector((bits >> 23) - (denormal & 23), vf);
    vf f = (vf)((bits & 0x7fffff) + root_of_half) - 1;
    vf tail =
        VF_POLYNOMIAL(f, -0.0762210861F, 0.129046902F, -0.132429764F, 0.141817793F, -0.166090772F,
                      0.200019762F, -0.250015825F, 0.333333254F, -0.499999881F);
    vf y = vf_fma(n, vf_set(0.693359375F), f + vf_fma(tail, f * f, n * -2.12194440e-4F));
    y = vf_select(x < INFINITY, y, x);
    return vf_select(x <= 0, vf_select(x == 0, vf_set(-INFINITY), vf_set(NAN)), y);
}

/* A function whose name ends in `_all` takes `count` vectors, a constant up to ABREAST, through
 * each step together and in place. A CPU does not look far enough ahead to overlap such long
 * chains. */
enum { ABREAST = 4 };

#define VF_POLYNOMIAL_ALL(x, count, ...)                  \
    vf_horner_all(x, count, (const float[]){__VA_ARGS__}, \
                  sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

/* Or the compiler puts each vector's steps together again. */
VEC_INLINE vf vf_in_turn(vf x)
{
#if defined(ISA_avx512) || defined(ISA_avx2)
    __asm__ volatile("" : "+v"(x));
#endif
    return x;
}

VEC_INLINE void vf_horner_all(vf *x, size_t count, const float *coefficients, size_t terms)
{
    vf y[ABREAST];
    EACH(i, count) y[i] = vf_set(coefficients[0]);
    UNROLL
    for (size_t term = 1; term < terms; term++)
        EACH(i, count) y[i] = vf_in_turn(vf_fma(y[i], x[i], vf_set(coefficients[term])));
    EACH(i, count) x[i] = y[i];
}

/* Of 2^r, for r within a half of zero. */
#define EXP2_TERMS 0.00132647273F, 0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1

/* 1 + exp(-x), in base 2 with log2(e) in two parts, which is shorter than vf_exp_normal. */
VEC_INLINE void vf_sigmoid_divisor_all(vf *x, size_t count)
{
#if defined(ISA_portable)
    EACH(i, count) x[i] = 1 + vf_exp_normal(-x[i]); /* the other way needs a fused multiply-add */
#else
    const vf high = vf_set(-1.44269502F), low = vf_set(-1.92596303e-8F);
    vf rounded[ABREAST], r[ABREAST];
    EACH(i, count) x[i] = vf_clamp(x[i], vf_set(-89), vf_set(88));
    EACH(i, count) rounded[i] = vf_in_turn(vf_fma(x[i], high, vf_set(EXPONENT_ROUNDER)));
    EACH(i, count) r[i] = vf_in_turn(vf_fma(x[i], high, EXPONENT_ROUNDER - rounded[i]));
    EACH(i, count) r[i] = vf_in_turn(vf_fma(x[i], low, r[i]));
    VF_POLYNOMIAL_ALL(r, count, EXP2_TERMS);
    EACH(i, count) x[i] = 1 + vf_scale_by(r[i], rounded[i]);
#endif
}

VEC_INLINE void vf_sigmoid_all(vf *x, size_t count)
{
    vf_sigmoid_divisor_all(x, count);
    EACH(i, count) x[i] = 1 / x[i];
}

VEC_INLINE void vf_silu_all(vf *x, size_t count)
{
    vf divisor[ABREAST];
    EACH(i, count) divisor[i] = x[i];
    vf_sigmoid_divisor_all(divisor, count);
    EACH(i, count) x[i] /= divisor[i];
}

VEC_INLINE vf vf_softplus(vf x)
{
    vf e = vf_exp(-vf_abs(x)), sum = 1 + e;
    return vf_max(vf_zero(), x) + (vf_log(sum) + (e - (sum - 1)) / sum);
}

VEC_INLINE vf vf_hard_swish(vf x)
{
    return x * vf_clamp(vf_fma(x, vf_set(1.0F / 6), vf_set(0.5F)), vf_zero(), vf_set(1));
}

VEC_INLINE vf vf_tanh(vf x)
{
    vf a = vf_abs(x), s = x * x;
    vf tail = VF_POLYNOMIAL(s, -0.0057170447F, 0.0206505861F, -0.0537434965F, 0.133314908F,
                            -0.333332837F);
    vf far = 1 - 2 / (vf_exp_normal(a + a) + 1);
    return vf_with_sign_of(vf_select(a < 0.625F, vf_fma(tail * s, a, a), far), x);
}

#if defined(ISA_avx512)
#define EXP2_OF_ZERO (-200)
#else
#define EXP2_OF_ZERO (-127)
#endif

/* For x from EXP2_OF_ZERO, which gives 0, to 127. */
VEC_INLINE void vf_exp2_all(vf *x, size_t count)
{
    vf whole[ABREAST];
#if defined(ISA_avx512)
    EACH(i, count)
    {
        vf r = _mm512_reduce_ps(x[i], _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
        whole[i] = x[i] - r;
        x[i] = r;
    }
    VF_POLYNOMIAL_ALL(x, count, EXP2_TERMS);
    EACH(i, count) x[i] = _mm512_scalef_ps(x[i], whole[i]);
#else
    EACH(i, count) whole[i] = vf_in_turn(x[i] + EXPONENT_ROUNDER);
    EACH(i, count) x[i] = vf_in_turn(x[i] - (whole[i] - EXPONENT_ROUNDER));
    VF_POLYNOMIAL_ALL(x, count, EXP2_TERMS);
    EACH(i, count) x[i] = vf_scale_by(x[i], whole[i]);
#endif
}

VEC_INLINE vf vf_erf(vf x)
{
    vf a = vf_min(vf_set(4), vf_abs(x));
    vf near = a * VF_POLYNOMIAL(a * a, 7.88912294e-05F, -0.000802084222F, 0.00518953567F,
                                -0.0268544443F, 0.112836003F, -0.37612626F, 1.12837911F);
    vf erfc = VF_POLYNOMIAL(a, 0.000267726806F, -0.00424095755F, 0.0314584263F, -0.14865151F,
                            -0.920764983F, -1.62597513F, -0.000510308309F);
    vf_exp2_all(&erfc, 1);
    return vf_with_sign_of(vf_select(a >= 1, 1 - erfc, near), x);
}

/* e^x for x <= 0, as a term of a softmax: the error is within 2e-7 of 1, not of the result. */
VEC_INLINE void vf_exp_term_all(vf *x, size_t count)
{
    EACH(i, count) x[i] = vf_max(vf_set(EXP2_OF_ZERO), x[i] * 1.44269504F);
    vf_exp2_all(x, count);
}

VEC_INLINE vf vf_exp_term(vf x)
{
    vf_exp_term_all(&x, 1);
    return x;
}

/* x times the normal distribution function, which is within 2e-7. */
VEC_INLINE void vf_gelu_all(vf *x, size_t count)
{
    vf tail[ABREAST];
    EACH(i, count) tail[i] = vf_min(vf_abs(x[i]), vf_set(6));
    VF_POLYNOMIAL_ALL(tail, count, -1.19867843e-06F, 1.99415845e-05F, -9.55836804e-05F,
                      -0.000348920585F, 0.00732761761F, -0.0526675396F, -0.459156007F, -1.15111101F,
                      -0.999999881F);
    vf_exp2_all(tail, count);
    EACH(i, count) x[i] *= vf_select(x[i] > 0, 1 - tail[i], (vf)((vi)tail[i] & (x[i] > -6)));
}

/* Its derivative, within 3e-7. At -|x| that is the bell curve times a polynomial. */
VEC_INLINE void vf_gelu_slope_all(vf *x, size_t count)
{
    vf low[ABREAST], bell[ABREAST];
    EACH(i, count) low[i] = vf_min(vf_set(6), vf_abs(x[i]));
    EACH(i, count) bell[i] = low[i] * low[i] * -0.721347520F;
    VF_POLYNOMIAL_ALL(low, count, 1.67824305e-06F, -3.60402883e-05F, 0.000345986104F,
                      -0.00200030534F, 0.00800266396F, -0.0244101267F, 0.061244376F, -0.132562593F,
                      0.249931023F, -0.79788065F, 0.5F);
    vf_exp2_all(bell, count);
    EACH(i, count) low[i] *= bell[i];
    EACH(i, count) x[i] = vf_select(x[i] > 0, 1 - low[i], (vf)((vi)low[i] & ~(x[i] <= -6)));
}

/* (1 + tanh u) / 2 is the sigmoid of 2u. */
VEC_INLINE vf vf_gelu_tanh(vf x)
{
    return x / (1 + vf_exp_normal(x * VF_POLYNOMIAL(x * x, -0.0713548163F, -1.59576912F)));
}

/* x - turns * pi, rounded once or twice. Without fused multiply-add that takes doubles. */
VEC_INLINE vf vf_minus_half_turns(vf x, vf turns)
{
#if defined(ISA_portable)
    for (int i = 0; i < VEC_LANES; i++)
        x[i] = (float)(x[i] - turns[i] * 0x1.921fb6p+1 - turns[i] * -0x1.777a5cf72cecep-24);
    return x;
#else
    x = vf_fma(turns, vf_set(-0x1.921fb6p+1F), x);
    return vf_fma(turns, vf_set(0x1.ee59dap-49F), vf_fma(turns, vf_set(0x1.777a5cp-24F), x));
#endif
}

/* Lanes too large for the quick reduction go to libm. */
VEC_INLINE vf vf_sin_or_cos(vf x, bool cosine)
{
    const float limit = 32768, shift = cosine ? 0.5F : 0;
    vf rounded = vf_fma(x, vf_set((float)M_1_PI), vf_set(shift)) + 0x1.8p23F;
    vf r = vf_minus_half_turns(x, rounded - 0x1.8p23F - shift), s = r * r;
    vf y =
        r * VF_POLYNOMIAL(s, 2.60277602e-06F, -0.000198083057F, 0.00833304971F, -0.166666582F, 1);
    y = (vf)((vu)y ^ (vu)rounded << 31);
    if (vf_largest(vf_max(vf_abs(x), vf_zero())) > limit)
        for (int i = 0; i < VEC_LANES; i++)
            if (fabsf(x[i]) > limit)
                y[i] = cosine ? cosf(x[i]) : sinf(x[i]);
    return y;
}
