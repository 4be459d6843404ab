/* Twins of the window operators that take and give images as [batch, spatial..., channels].
 * Their attributes and weights are those of the originals. */
#pragma once

#include "ir/ops/nn/window.h"

typedef struct {
    const Op *original, *twin;
    int image_count; /* the leading arguments that are images */
} ChannelsLastOp;

/* By either operator; NULL if there is no such pair. */
const ChannelsLastOp *channels_last_op(const Op *op);

/* The axis of a channels-first image that is axis i when the channels are last, and back. */
void perm_to_channels_last(int rank, int64_t perm[MAX_RANK]);
void perm_to_channels_first(int rank, int64_t perm[MAX_RANK]);
Shape shape_channels_last(const Shape *shape);
Shape shape_channels_first(const Shape *shape);

/* For a Call of either operator of a pair, with static shapes. */
Window window_in_any_layout(const Expr *call);
