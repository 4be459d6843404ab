/* A heat map painted over its picture. */
#pragma once

#include "ir/support/string.h"
#include "ir/value/tensor.h"

/* The whole of the upright image, made smaller if it is large. The heat map is float32, and covers
 * `box` of the image's pixels. Raises. */
String heat_png(Arena *arena, String image, const Tensor *heatmap, const float box[4]);
