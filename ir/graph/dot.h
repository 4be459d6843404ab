/* Prints the IR for Graphviz. */
#pragma once

#include "ir/graph/print.h"

/* The Function for Graphviz, with each subgraph as a cluster. Sets out->failed. */
void print_dot(Text *out, const Module *module, Expr *function);
