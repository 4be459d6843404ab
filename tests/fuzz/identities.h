/* Models for the fuzzers of inference requests: each datatype below, with each config. */
#pragma once

#include <string.h>

#include "ir/onnx/import.h"
#include "server/models/served.h"
#include "tests/fuzz/trial.h"

/* y = Identity(x) at opset 17. The byte at TYPE_AT is the element type, and no shape is given. */
static char model_bytes[] = "\x08\x08\x42\x02\x10\x11\x3a\x22"
                            "\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01"
                            "\x0a\x10\x0a\x01x\x12\x01y\x22\x08Identity"
                            "\x62\x03\x0a\x01y";
enum { TYPE_AT = 18 };

static const DType dtypes[] = {DT_F32, DT_STRING, DT_BOOL, DT_I64, DT_I8, DT_U16};
static const char *const configs[] = {
    "",
    "max_batch_size: 4 input { name: 'x' dims: [-1, 1] reshape { shape: -1 } }"
    "output { name: 'y' dims: [1, -1] reshape { shape: -1 } }",
};
enum { IDENTITY_COUNT = COUNT_OF(dtypes) * COUNT_OF(configs) };

static inline void load_identity(ServedModel *served, size_t index)
{
    Error err;
    ModelOptions options = {.plan_cache_bytes = 1 << 20};
    model_bytes[TYPE_AT] = (char)dtypes[index / COUNT_OF(configs)];
    Module *module = onnx_try_import_bytes(model_bytes, sizeof model_bytes - 1, NULL, &err);
    *served =
        (ServedModel){"m", "1", module ? model_try_from_module(module, &options, &err) : NULL};
    if (!served->model)
        raise_error(ERR_INTERNAL, "%s", err.message);
    const char *config = configs[index % COUNT_OF(configs)];
    Arena *outer = ambient_arena_set(&served->arena);
    served->config = model_config_from_pbtxt(config, strlen(config), NULL);
    ambient_arena_set(outer);
    served_bind_config(served);
    served->task = task_bind(&served->arena, served->model, &(TaskSpec){0});
    AdapterBase base = {served->model, served->name};
    served->adapters.base = arena_copy(&served->arena, &base, 1, sizeof base);
}
