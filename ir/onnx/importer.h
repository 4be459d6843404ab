/* What the parts of import share. All of it raises. */
#pragma once

#include "ir/graph/module.h"
#include "ir/onnx/node.h"
#include "ir/onnx/wire.h"

enum { MAX_NESTING = 64 }; /* of subgraphs and function calls together */

typedef struct {
    Module *module;
    Builder b;
    Arena *temp; /* until import ends */
    Wire *wire;
    const char *path;
    const Onnx__Model *model;
    Dict functions;   /* by function_key */
    Dict dim_numbers; /* a name's place in the module's list */
    Map subgraphs;    /* from an attribute to its unpacked graph */
    Map constants;    /* from a tensor message to its Constant */
    int depth;
    int64_t inlined_nodes;
    size_t densified_bytes;
} Importer;

/* The outer values that a node's subgraphs use, and the parameters that stand for them. */
typedef struct {
    ExprList outer, inner;
    Map inner_of;
} Captures;

/* A model-local function being inlined. */
typedef struct {
    const Onnx__Function *function;
    Dict attrs;   /* from a name to the caller's Onnx__Attribute, or the default */
    Dict omitted; /* the inputs that the caller left out */
    Names origin;
} Inlining;

typedef struct Scope {
    Importer *importer;
    Dict values;
    struct Scope *outer; /* with `captures`, for a subgraph */
    Captures *captures;
    const Inlining *inlining; /* or NULL */
    Dict stacked;             /* the names of the sequences that some node here stacks */
} Scope;

/* constants.c */
Expr *import_constant(Importer *importer, const Onnx__Tensor *proto);
Expr *import_sparse_constant(Importer *importer, const Onnx__SparseTensor *proto);

/* types.c: DT_UNDEFINED if we have no such type. */
Type import_type(Importer *importer, const Onnx__Type *proto);

/* graph.c */
void scope_define(Scope *scope, const char *name, Expr *value);
Expr *scope_value(Scope *scope, const char *name);
void import_initializers(Scope *scope, const Onnx__Graph *graph);
void import_nodes(Scope *scope, Onnx__Node *const *nodes, size_t count);
const Onnx__Graph *subgraph_of(Importer *importer, const Onnx__Attribute *attr);
void enter_nested(Importer *importer);

/* node.c */
void import_node(Scope *scope, const Onnx__Node *proto);
const char *node_label(const Onnx__Node *proto);
const char *function_key(Importer *importer, const char *domain, const char *name,
                         const char *overload);
const Onnx__Function *called_function(Importer *importer, const Onnx__Node *proto);
bool is_known_operator(const Onnx__Node *proto);
int64_t scope_opset(const Scope *scope, const char *domain); /* 0 if not imported */

/* rules/control.c */
bool takes_subgraphs(const Onnx__Node *proto);

/* attributes.c */
const Attrs *import_attrs(Scope *scope, const Onnx__Node *proto);
/* The attribute itself or the one it refers to; NULL if the caller left that out. */
const Onnx__Attribute *resolve_attr(const Scope *scope, const Onnx__Attribute *attr);
const Onnx__Attribute *node_raw_attr(const Node *node, const char *name);
