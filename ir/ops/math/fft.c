/* Stockham's self-sorting transform for lengths with small factors, and Bluestein's convolution
 * with a chirp for the others. */
#include "ir/ops/math/fft.h"

#include <math.h>
#include <string.h>

#include "ir/support/stop.h"

enum { MAX_RADIX = 31 };

struct Fft {
    int64_t length;
    Complex *roots, *spare;
    /* Only for Bluestein's method. */
    const Fft *padded;
    Complex *chirp, *filter;
};

static inline Complex times(Complex a, Complex b)
{
    return (Complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

static inline Complex plus(Complex a, Complex b)
{
    return (Complex){a.re + b.re, a.im + b.im};
}

static inline Complex minus(Complex a, Complex b)
{
    return (Complex){a.re - b.re, a.im - b.im};
}

static inline Complex conjugate(Complex a)
{
    return (Complex){a.re, -a.im};
}

/* exp(-2 pi i k / n) */
static Complex root(int64_t k, int64_t n)
{
    double angle = -2 * M_PI * (double)k / (double)n;
    return (Complex){cos(angle), sin(angle)};
}

/* 0 if n has no small factor. */
static int radix_of(int64_t n)
{
    if (n % 4 == 0)
        return 4;
    for (int radix = 2; radix <= MAX_RADIX; radix++)
        if (n % radix == 0)
            return radix;
    return 0;
}

static Fft *direct_new(Arena *arena, int64_t length)
{
    Fft *fft = ARENA_NEW(arena, Fft, 1);
    *fft = (Fft){length, ARENA_NEW(arena, Complex, length), ARENA_NEW(arena, Complex, length)};
    for (int64_t k = 0; k < length; k++) {
        stop_check(1);
        fft->roots[k] = root(k, length);
    }
    return fft;
}

/* A transform of `radix` points. roots[pitch] is that of its length. */
static inline __attribute__((always_inline)) void butterfly(const Complex *in, int64_t stride,
                                                            Complex *out, int radix,
                                                            const Complex *roots, int64_t pitch)
{
    if (radix == 4) {
        Complex even = plus(in[0], in[2 * stride]), odd = plus(in[stride], in[3 * stride]);
        Complex near = minus(in[0], in[2 * stride]), far = minus(in[stride], in[3 * stride]);
        Complex turned = {far.im, -far.re};
        out[0] = plus(even, odd);
        out[1] = plus(near, turned);
        out[2] = minus(even, odd);
        out[3] = minus(near, turned);
        return;
    }
    if (radix == 2) {
        out[0] = plus(in[0], in[stride]);
        out[1] = minus(in[0], in[stride]);
        return;
    }
    for (int k = 0; k < radix; k++) {
        out[k] = in[0];
        for (int j = 1, power = k; j < radix; j++, power += power + k < radix ? k : k - radix)
            out[k] = plus(out[k], times(in[j * stride], roots[power * pitch]));
    }
}

/* Splits each of `done` interleaved transforms into `radix` of length `left`. */
static inline __attribute__((always_inline)) void butterflies(const Complex *restrict roots,
                                                              const Complex *restrict from,
                                                              Complex *restrict to, int64_t left,
                                                              int64_t done, int radix)
{
    Complex out[MAX_RADIX];
    out[0] = (Complex){0};
    for (int64_t p = 0; p < left; p++)
        for (int64_t q = 0; q < done; q++) {
            stop_check(radix);
            butterfly(from + p * done + q, left * done, out, radix, roots, left * done);
            to[p * radix * done + q] = out[0];
#pragma GCC unroll 3
            for (int k = 1; k < radix; k++)
                to[(p * radix + k) * done + q] = times(out[k], roots[p * k * done]);
        }
}

static void direct_run(const Fft *fft, Complex *x)
{
    Complex *from = x, *to = fft->spare;
    for (int64_t left = fft->length, done = 1; left > 1;) {
        int radix = radix_of(left);
        left /= radix;
        if (radix == 4)
            butterflies(fft->roots, from, to, left, done, 4);
        else if (radix == 2)
            butterflies(fft->roots, from, to, left, done, 2);
        else
            butterflies(fft->roots, from, to, left, done, radix);
        done *= radix;
        Complex *written = to;
        to = from;
        from = written;
    }
    if (from != x)
        memcpy(x, from, (size_t)fft->length * sizeof *x);
}

Fft *fft_new(Arena *arena, int64_t length)
{
    int64_t rest = length, size = 1;
    while (rest > 1 && radix_of(rest))
        rest /= radix_of(rest);
    if (rest == 1)
        return direct_new(arena, length);

    while (size < 2 * length - 1)
        size *= 2;
    Fft *fft = ARENA_NEW(arena, Fft, 1);
    *fft = (Fft){.length = length,
                 .spare = ARENA_NEW(arena, Complex, size),
                 .padded = direct_new(arena, size),
                 .chirp = ARENA_NEW(arena, Complex, length),
                 .filter = ARENA_NEW(arena, Complex, size)};
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), k++) {
        stop_check(1);
        Complex chirp = fft->chirp[k] = root(square, 2 * length);
        fft->filter[k] = fft->filter[(size - k) % size] =
            (Complex){chirp.re / (double)size, -chirp.im / (double)size};
    }
    direct_run(fft->padded, fft->filter);
    return fft;
}

void fft_run(const Fft *fft, Complex *x)
{
    if (!fft->padded) {
        direct_run(fft, x);
        return;
    }
    Complex *work = fft->spare;
    for (int64_t k = 0; k < fft->padded->length; k++)
        work[k] = k < fft->length ? times(x[k], fft->chirp[k]) : (Complex){0};
    direct_run(fft->padded, work);
    for (int64_t k = 0; k < fft->padded->length; k++)
        work[k] = conjugate(times(work[k], fft->filter[k]));
    direct_run(fft->padded, work);
    for (int64_t k = 0; k < fft->length; k++)
        x[k] = times(conjugate(work[k]), fft->chirp[k]);
}
