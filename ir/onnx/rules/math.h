/* Import rules that the operators of other domains build on. */
#pragma once

#include "ir/onnx/node.h"

/* The product of x and y under the node's transA, transB and alpha. */
Expr *node_product(const Node *node, Expr *x, Expr *y);

void import_gemm(Node *node);

/* From each row of x to each row of y, as |x|^2 - 2 x.y + |y|^2, which can round to below 0. */
Expr *squared_distances(Builder *b, Expr *x, Expr *y);

/* alpha * op(beta * x), as ScaledTanh and ParametricSoftplus are. */
Expr *scaled_activation(Builder *b, const Op *op, Expr *x, double alpha, double beta);

/* Softmax or its like as before opset 13, which took all axes from `axis` on as one. */
Expr *over_trailing_axes(Builder *b, const Op *op, Expr *x, int64_t axis);
