/* What the methods of convolution share.
 *
 * The outputs of a transposed convolution that are a stride apart use the same taps, so they are
 * an ordinary convolution: a phase. Any other convolution is its own single phase. */
#pragma once

#include "runtime/cpu/pool.h"
#include "runtime/kernels/conv/conv.h"
#include "runtime/kernels/product/gemm.h"

typedef struct Phase {
    size_t batch, groups, in_channels, out_channels;
    Slide axes[SLIDE_AXES];
    ConvRun run;                             /* with this phase's first output */
    const float *packed;                     /* its weights */
    size_t image_pitch, y_pitch[SLIDE_AXES]; /* between outputs, in pixels */
    bool dense;                              /* its outputs are adjacent */
} Phase;

static inline size_t phase_pixels(const Phase *p)
{
    return p->batch * SLIDE_PRODUCT(p->axes, output);
}

/* All channels of `count` outputs, which lie in one line unless the phase is dense. */
static inline Block phase_outputs(const Phase *p, const Pixel *first, size_t count)
{
    size_t channels = p->groups * p->out_channels, index = first->image * p->image_pitch;
    for (int i = 0; i < SLIDE_AXES; i++)
        index += first->at[i] * p->y_pitch[i];
    return (Block){.data = p->run.y + index * channels,
                   .stride = p->y_pitch[SLIDE_WIDTH] * channels,
                   .row = p->run.epilogue_row + index,
                   .rows = count,
                   .columns = channels};
}

static inline void *phase_scratch(const Phase *p, size_t worker)
{
    return (char *)p->run.scratch + worker * p->run.scratch_stride;
}

/* How many workers to divide this many vector multiplications among. */
size_t phase_workers(const Phase *p, double multiplies);
void phase_for(size_t workers, size_t count, ParallelTask task, void *context);

/* A phase's taps are adjacent in the packed weights. It is known by its lowest tap on each axis. */
typedef struct TapClass {
    size_t taps[SLIDE_AXES];
    size_t offset; /* in floats */
} TapClass;

TapClass conv_tap_class(const ConvFilter *filter, const size_t lowest[SLIDE_AXES]);

/* How many groups CONV_MERGED takes as one. */
size_t merged_groups(size_t groups, size_t out_channels);

bool conv_runs_as_product(const Conv *conv, const Panels *weights);
size_t product_scratch_bytes(const Conv *conv, const Panels *weights);
void product_run(const Conv *conv, const ConvRun *run);

bool direct_writes_once(const Phase *p);
size_t direct_scratch_bytes(const Phase *p);
void direct_run(const Phase *p);

bool depthwise_suits(const Conv *conv);
void depthwise_run(const Phase *p);

/* These take the whole convolution as one phase. Costs are in vector multiplications. */
bool thin_suits(const Conv *conv);
double thin_cost(const Phase *p);
size_t thin_scratch_bytes(const Phase *p);
void thin_run(const Phase *whole, bool transposed);

/* `size` is the side of a tile of outputs. */
double winograd_cost(const Phase *p, size_t size);
size_t winograd_scratch_bytes(const Phase *p, size_t size);
void winograd_run(const Phase *p, size_t size);
