/* Convolution and its transpose in float32, on images whose channels are last. */
#pragma once

#include "runtime/kernels/product/epilogue.h"
#include "runtime/kernels/product/panels.h"
#include "runtime/kernels/product/slide.h"

typedef enum ConvMethod {
    CONV_DIRECT,
    CONV_DEPTHWISE, /* also groups narrower than a vector */
    CONV_THIN,      /* for very few output channels */
    /* From here on, an infinity or a NaN in the input may spoil nearby outputs too. */
    CONV_MERGED, /* direct, with small groups joined by weights of zero to fill a vector */
    /* From here on, rounding errors are a few times larger, and depend on where tiles fall. */
    CONV_WINOGRAD_2,
    CONV_WINOGRAD_4,
} ConvMethod;

/* No size is zero. */
typedef struct Conv {
    size_t batch, groups;
    size_t in_channels, out_channels; /* of one group */
    /* If transposed, tap t of input i adds to output i * stride + t * dilation - pad. */
    Slide axes[SLIDE_AXES];
    bool transposed;
    ConvMethod method;
} Conv;

/* The cheapest method up to `last`, which is CONV_THIN or later. */
ConvMethod conv_choose(const Conv *conv, ConvMethod last);
const char *conv_method_name(ConvMethod method);
double conv_flops(const Conv *conv); /* of the direct method */

/* All that the packed form of the weights depends on. It has no padding bytes. Every form is a
 * permutation of the weights, with zeros. */
typedef struct ConvFilter {
    size_t groups, in_channels, out_channels;
    size_t taps[SLIDE_AXES];
    size_t period[SLIDE_AXES]; /* between the taps that reach one output */
    uint32_t transposed, method;
} ConvFilter;

ConvFilter conv_filter(const Conv *conv);
size_t conv_packed_count(const ConvFilter *filter);

/* Weights are [group][out][in][taps...], or [group][in][out][taps...] if transposed. */
void conv_pack(const ConvFilter *filter, const float *weights, float *packed);
void conv_unpack(const ConvFilter *filter, const float *packed, float *weights);

/* Whether its weights may instead be any Panels of the matrix that conv_factor describes. */
bool conv_suits_panels(const Conv *conv);
Factor conv_factor(const Conv *conv);

typedef struct ConvRun {
    const float *x;
    Panels weights; /* float32 cells from conv_pack, unless it suits panels */
    float *y;
    const Epilogue *epilogue; /* or NULL */
    size_t epilogue_row;      /* of y's first pixel */
    void *scratch;            /* for the first worker; 64-byte aligned */
    size_t scratch_stride;    /* bytes to that of the next, or 0 to stay on this thread */
    const void *upcoming;     /* the weights to prefetch at the end, or NULL */
    size_t upcoming_bytes;
} ConvRun;

/* Whether y may be the epilogue's residual. */
bool conv_may_overwrite_residual(const Conv *conv, const Panels *weights);

size_t conv_scratch_bytes(const Conv *conv, const Panels *weights); /* for each worker; never 0 */
void conv_run(const Conv *conv, const ConvRun *run);
