/* The products of a graph with its weights, which can carry low-rank terms. These raise. */
#pragma once

#include "ir/graph/builder.h"

typedef struct {
    const Expr *call;
    Expr *weight;   /* the Constant behind its second operand */
    Shape shape;    /* of that as a matrix, whatever codes it is kept in */
    bool is_turned; /* which is [out, in] */
} WeightProduct;

typedef VEC(WeightProduct) WeightProducts;

/* `outer` leads from the parameters of subgraphs to what they capture. */
bool weight_product_of(const Expr *call, const Map *outer, WeightProduct *product);
/* Notes that for the Functions of a Call. */
void note_captures(Arena *arena, Map *outer, const Expr *call);
Map captures_among(Arena *arena, ExprList walked); /* for all Calls of a WALK_FUNCTIONS */
Expr *captured_value(const Map *outer, Expr *e);   /* or itself */

WeightProducts weight_products(Arena *arena, Expr *function); /* in its subgraphs too */
