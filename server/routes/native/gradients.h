/* What /gradients shares with a session's backward pass. All of it raises. */
#pragma once

#include "server/service/inference.h"

/* A list of names, each once. */
Names wrt_from_json(Arena *arena, json_t *value, const char *what);

json_t *gradients_to_json(const NamedTensor *gradients, int count, Encoding encoding);

/* The value of that name. One inside the graph is refused where the graph is not to be seen. */
const Expr *visible_value(const Model *model, const char *name);
