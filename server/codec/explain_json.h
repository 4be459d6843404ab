/* Explanations in JSON, in the ambient arena. This raises. */
#pragma once

#include "explain/explain.h"
#include "server/codec/tensor_json.h"

/* The `results` of POST /explain. */
json_t *explanations_to_json(const Question *question, Explanations found, Encoding encoding);
