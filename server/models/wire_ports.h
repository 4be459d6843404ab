/* A model's inputs and outputs as Triton's protocol has them: under its config's shapes, without
 * what the sequence batcher fills, and with `text` or `image` if it takes those. These raise. */
#pragma once

#include "server/models/served.h"

/* The input of that name. `sent` is the datatype that it came with, if that is known. */
const Port *wire_input(const ServedModel *served, const char *name, DType sent);

#define NOT_ITEMS ITEM_KIND_COUNT
ItemKind wire_item_kind(const Port *input);
/* The output that has the results of texts or images, or NULL. */
const char *wire_result_name(const ServedModel *served);

/* The same elements in the shape that the other side expects. `what` names the input. */
Tensor wire_to_model(const ServedModel *served, const Port *port, Tensor tensor, const char *what);
Tensor wire_from_model(const ServedModel *served, const char *name, Tensor tensor);

/* A config's dims, after an unknown batch if it has one. */
Shape shape_with_batch(const ModelConfig *config, const Shape *dims);
/* The same for a tensor as the model has it, which is past any `reshape`. */
Shape config_inner_shape(const ModelConfig *config, const TensorConfig *tensor);
