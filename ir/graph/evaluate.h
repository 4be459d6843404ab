/* Checking and running operators on their references. All of it raises. */
#pragma once

#include "ir/graph/op.h"

/* Names, kinds and presence. NULL specs allow none. */
void check_attrs_against(const Attrs *attrs, const AttrSpec *specs);

/* Attributes as a Call holds them: checked against the operator, and prepared. */
const Attrs *op_check_attrs(Arena *arena, const Op *op, const Attrs *attrs);

/* How many entries the `args` of a hook must have. */
int op_padded_arg_count(const Op *op, int arg_count);

/* Checks the signature, runs the type rule, and checks the sizes that it gave. */
void op_infer(const Infer *call);

/* Evaluates into results that are already allocated, converting floats as the operator asks. */
void op_evaluate(const Eval *call);

/* Evaluates on arguments whose types were not known before: infers, allocates in `into`, runs. */
void op_apply(const Eval *call, const Expr *typed_as);

/* A host with no runtime behind it, for folding: it cannot call Functions. */
EvalHost reference_host(Arena *scratch, Arena *lasting);
