/* A model as imported. Immutable once loaded. */
#pragma once

#include "ir/graph/builder.h"

/* An input or an output of the model. */
typedef struct {
    const char *name;
    Type type;          /* an output's is filled up from the file's hints: for display only */
    Expr *value;        /* for an input a Var, or a Constant if it has an initializer */
    const Attr *labels; /* the ints or strings of a ZipMap output, else NULL */
} Port;

/* A node of the file. Import may make several Calls of it, under other operators' names. */
typedef struct {
    const char *name, *op_type;
    int number; /* higher than those of the nodes that it reads */
} FileNode;

typedef struct {
    const char *key, *value;
} Metadatum;

/* An initializer or a Constant node, in any graph of the file. */
typedef struct {
    Expr *value;
    bool is_node, is_nested;
} StoredTensor;

typedef struct {
    Arena arena;
    WeightStore *weights;
    Expr *main; /* from the inputs that have no initializer to the outputs */
    VEC(Port) inputs, outputs;
    VEC(StoredTensor) stored;
    /* Every named value of the main graph, to its Expr; and every weight of a subgraph whose name
     * is its own. */
    Dict values;
    Map nested; /* those weights */
    Map nodes;  /* from the `origin.items` of imported Calls to their FileNode */
    VEC(const char *) dim_names;
    VEC(Metadatum) metadata;
    const char *producer; /* "" if the file names none */
    int64_t opset;        /* of the default domain */
    const char *warning;  /* what whoever loads it should be told, or NULL */
} Module;

/* The name of an unknown dimension, or NULL. */
const char *module_dim_name(const Module *module, int64_t dim);

const char *module_metadatum(const Module *module, const char *key); /* or NULL */

/* The value of that name. Raises ERR_INVALID, with the nearest names, if there is none. */
Expr *module_value(const Module *module, const char *name);

void module_free(Module *module);
