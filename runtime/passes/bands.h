/* What the bands pass and the lowering of its chains agree on. */
#pragma once

#include "ir/ops/nn/window.h"

enum { MAX_BAND_LAYERS = 8 };

/* Only such a convolution is offered to Winograd, whose tiles do not fit bands, and only the others
 * join a chain. It is decided before any kernel is, so it says where Winograd is worth trying;
 * conv_choose then says whether the kernel can take it on this CPU, and is faster. */
bool is_left_to_winograd(const Window *window);
