/* Tensors in JSON, in the ambient arena. Everything here raises. */
#pragma once

#include "ir/graph/module.h"
#include "server/codec/document.h"

/* The fields of a body that runs a model on tensors, as Route.body has them. */
#define INFER_BODY                                                                       \
    "model?:string version?:string inputs?:{Tensor} outputs?:[string] encoding?:string " \
    "timeout_ms?:number"

typedef enum { ENCODING_DATA, ENCODING_STRICT, ENCODING_B64 } Encoding;

/* The body's "encoding". */
Encoding encoding_from_json(const Value *body);

/* A bare value, nested arrays, {datatype?, shape, data or b64}, {sequence}, {map} or null.
 * `expected` gives the datatype where the value names none; whether the result suits it is for the
 * caller to check. `what` is for messages: "input 'x'". */
Tensor tensor_from_json(const Value *value, const Type *expected, const char *what);

/* Flat or nested `data` that must fill `shape`; with a NULL shape, the nesting gives it. */
Tensor tensor_from_data(const Value *data, DType dtype, const Shape *shape, const char *what);

DType dtype_from_text(const char *name, const char *what);
DType dtype_from_json(const Value *value, const char *what);
Ints ints_from_json(const Value *value, const char *what);
/* With `partial`, -1 stands for an unknown dimension. */
Shape shape_from_ints(Ints dims, bool partial, const char *what);
Shape shape_from_json(const Value *value, bool partial, const char *what);

/* {datatype, shape, data or b64}, {sequence}, {map} or null. The elements are read only when the
 * reply is written, so they must live until then. */
json_t *tensor_to_json(const Tensor *tensor, Encoding encoding, const char *what);
json_t *tensor_data_to_json(const Tensor *tensor, Encoding encoding, const char *what);

/* An unknown rank is null, and so is an unknown dimension that has no name in `module` (or NULL).
 */
json_t *shape_to_json(const Shape *shape, const Module *module);
/* Puts `datatype` and `shape` in the object; for a container, `sequence`, `optional` or `map`. */
void type_to_json(json_t *object, const Type *type, const Module *module);

json_t *ints_to_json(const int64_t *items, int64_t count);
json_t *names_to_json(Names names);
