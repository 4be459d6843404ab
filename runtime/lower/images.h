/* What the rules for window operators share. Their kernels want the channels last, so the
 * operators that have them first get a transpose on each side. */
#pragma once

#include "ir/ops/nn/channels_last.h"
#include "runtime/kernels/conv/conv.h"
#include "runtime/kernels/conv/pooling.h"
#include "runtime/lower/epilogue.h"
#include "runtime/passes/bands.h"

/* Whether the Call has one float32 result, up to three spatial axes and no empty argument. */
bool suits_window_kernels(const Expr *call);
bool has_channels_last(const Expr *call);

/* Fills the last window->rank slides from the window, and the others with SLIDE_NONE. */
void window_slides(const Window *window, Slide slides[SLIDE_AXES]);

/* An argument with its channels last. This may append a step. */
Buffer *image_input(Lowering *l, const Expr *call, int index);

/* Where the kernel writes. After its step, image_finish brings that to the group's result, and
 * applies `tail` (compiled with a row for each channel, or NULL) if it had to move it. */
Buffer *image_output(Lowering *l, const Expr *call);
void image_finish(Lowering *l, const Expr *call, Buffer *output, Tail *tail);

Conv conv_of_call(const Expr *call, int level);
Panels lower_conv_weights(Lowering *l, const Expr *call, const Conv *conv); /* a Constant */
Pooling pooling_of_call(const Expr *call);

/* For a group that the bands pass made, whose tail has further window operators or feeds it. */
bool is_band_chain(const Group *group);
bool lower_bands(Lowering *l, const Group *chain);
