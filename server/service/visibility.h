/* Which of a model's values a client may name. --disable graph hides all but its ports. */
#pragma once

#include "runtime/model/model.h"

/* Raises if the value is no output of the model, and the others are hidden. */
void require_visible_output(const Model *model, const char *name);

/* The value of that name, unless it is hidden. */
const Expr *visible_value(const Model *model, const char *name);

/* The type of the input of that name, or of a value that is not hidden. */
const Type *feedable_type(const Model *model, const char *name);
