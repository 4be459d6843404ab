/* The discrete Fourier transform of any length, in O(n log n) and float64. */
#pragma once

#include <stdint.h>

#include "ir/support/arena.h"

typedef struct {
    double re, im;
} Complex;

/* Tables and working memory for one length, and one thread. */
typedef struct Fft Fft;
Fft *fft_new(Arena *arena, int64_t length);

/* The forward transform, in place. The inverse is conj(fft(conj(x))) / length. */
void fft_run(const Fft *fft, Complex *x);
