/* From an ONNX file to the IR. */
#pragma once

#include "ir/graph/module.h"

/* NULL on failure. An ERR_UNSUPPORTED for operators lists all of them. */
Module *onnx_try_import(const char *path, Error *err);

/* External data is refused when `path`, the file that the bytes came from, is NULL. */
Module *onnx_try_import_bytes(const void *bytes, size_t length, const char *path, Error *err);

/* Only the inputs and outputs, as the file declares them, to describe a model that cannot be
 * imported. The module has no graph. */
Module *onnx_try_import_ports(const char *path, Error *err);

/* Calls visit for each operator that import knows only by a rule, having no table entry. */
void onnx_each_rewritten_op(void (*visit)(const char *domain, const char *name, void *context),
                            void *context);
