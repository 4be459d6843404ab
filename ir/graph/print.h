/* The IR as text. `module` gives dimensions their names and may be NULL. */
#pragma once

#include "ir/graph/module.h"
#include "ir/support/text.h"

void print_type(Text *out, const Module *module, const Type *type);
void print_function(Text *out, const Module *module, Expr *function); /* sets out->failed */
