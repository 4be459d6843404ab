/* Winograd's F(2x2, 3x3) and F(4x4, 3x3). A tile of size x size outputs needs a square of size + 2
 * inputs, which becomes as many points. At each point, the channels are a matrix product.
 *
 * Transformed weights would be four times the size of the originals, and waiting for memory costs
 * more than the transform. So the product transforms them as it goes, a row of points and a few
 * channels at a time, into L1 or registers. That is why it has a kernel of its own, narrower than a
 * GemmTile.
 *
 * Tiles go in packs. A pack's transformed inputs are [vector of channels][point][tile][lane], and
 * its products for one strip of output channels are [point][tile][channel]. */
#pragma once

#include "runtime/kernels/product/epilogue.h"

enum { WINOGRAD_VECTORS = 2 }; /* in a strip */

/* The rectangle of a tile's inputs that lies within the image. */
typedef struct WinogradPatch {
    const float *x; /* its first pixel */
    size_t channels, line_pitch;
    size_t top, rows, left, columns;
} WinogradPatch;

/* One strip of output channels, for `packs` packs among which `tiles` are dealt evenly. */
typedef struct WinogradProduct {
    const float *weights; /* [channel][tap][strip]; what follows them is prefetched */
    size_t channels;
    const float *inputs;
    size_t pack_pitch;
    size_t tiles, packs;
    float *products;
} WinogradProduct;

/* The outputs of a tile that lie within the image. */
typedef struct WinogradOutputs {
    Block first_line;
    size_t lines, line_pixels;
    const Epilogue *epilogue; /* or NULL; its program is left to the caller */
} WinogradOutputs;

typedef struct WinogradFunctions {
    void (*input)(const WinogradPatch *patch, float *inputs);
    void (*multiply)(const WinogradProduct *product);
    void (*output)(const float *products, const WinogradOutputs *outputs);
} WinogradFunctions;

typedef struct WinogradKernels {
    size_t pack_tiles;
    WinogradFunctions size_2, size_4;
} WinogradKernels;

KERNEL_FAMILY(WinogradKernels, winograd_kernels)
