/* Import rules. A node becomes a Call of the operator of its name unless a rule says otherwise:
 * where an old opset meant something else, or the node is several operators to us. */
#pragma once

#include "ir/graph/emit.h"

typedef struct {
    Builder *b;
    const char *domain; /* NULL for the default */
    const char *op_type;
    int64_t opset; /* of its domain */
    const Attrs *attrs;
    ExprList inputs;  /* NULL where omitted */
    int output_count; /* up to the last one that has a name */
    Expr **outputs;   /* for the rule to fill; the importer names them */

    struct Scope *scope;
    const void *proto;
} Node;

typedef struct {
    const char *domain;
    const char *op_type;
    int64_t before_opset; /* the rule with the lowest one above the node's opset is taken */
    void (*import)(Node *node);
} ImportRule;

#define EVERY_OPSET INT64_MAX

/* DEFINE_IMPORT(NULL, Softmax, 13, import_flattening_softmax); */
#define DEFINE_IMPORT(domain, op_type, before_opset, function)                                \
    static const ImportRule op_type##_##function##_##before_opset = {domain, #op_type,        \
                                                                     before_opset, function}; \
    REGISTER(inferd_imports, ImportRule, op_type##_##function##_##before_opset)

/* Fills the outputs with a Call on the node's inputs and attributes as they are now. */
void node_call(Node *node, const Op *op);
void node_call_namesake(Node *node); /* the operator of the node's own name */

Expr *node_input(const Node *node, int index);          /* raises if it is missing */
Expr *node_optional_input(const Node *node, int index); /* NULL if it is */
void node_set_input(Node *node, int index, Expr *value);
void node_set_attr(Node *node, Attr attr);
void node_drop_attr(Node *node, const char *name);

/* For a rule that reads the node itself: raises on too many inputs or outputs, and on an
 * attribute that `attrs` (which may be NULL) does not allow. */
void node_check(const Node *node, int max_inputs, int max_outputs, const AttrSpec *attrs);

/* Turns a numeric attribute, if present, into a constant input of that type. */
void node_attr_to_input(Node *node, const char *name, int index, DType dtype);

bool node_has_subgraph(const Node *node, const char *name);

/* Imports graph attributes as Functions whose parameters have the given element types, followed
 * by the outer values that any of them uses. Those values are appended to `captures`. */
void node_subgraphs(Node *node, const char *const *names, Expr **functions, int count,
                    const Type *param_types, int param_count, ExprList *captures);
