/* Steps that only copy. */
#pragma once

#include "runtime/kernels/rows/move.h"
#include "runtime/lower/lower.h"

/* Appends a step that runs a Move, which need not be prepared. Offsets count elements. */
void lower_move(Lowering *l, const Move *move, Buffer *from, size_t from_offset, Buffer *to,
                size_t to_offset);
