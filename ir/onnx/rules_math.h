/* Import rules that the operators of com.microsoft build on. */
#pragma once

#include "ir/onnx/node.h"

/* The product of x and y under the node's transA, transB and alpha. */
Expr *node_product(const Node *node, Expr *x, Expr *y);

void import_gemm(Node *node);
