/* A /v2 body: a byte that picks a model, a line of JSON, and tensor bytes. The inputs that were
 * read stand in for the outputs of the reply. */
#include <string.h>

#include "ir/onnx/import.h"
#include "server/codec/v2.h"
#include "tests/fuzz/trial.h"

/* y = Identity(x) at opset 17. The byte at TYPE_AT is the element type, and no shape is given. */
static char model_bytes[] = "\x08\x08\x42\x02\x10\x11\x3a\x22"
                            "\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01"
                            "\x0a\x10\x0a\x01x\x12\x01y\x22\x08Identity"
                            "\x62\x03\x0a\x01y";
enum { TYPE_AT = 18 };

static const DType dtypes[] = {DT_F32, DT_STRING, DT_BOOL, DT_I64};
static const char *const configs[] = {
    "",
    "max_batch_size: 4 input { name: 'x' dims: [-1, 1] reshape { shape: -1 } }"
    "output { name: 'y' dims: [1, -1] reshape { shape: -1 } }",
};
static ServedModel models[COUNT_OF(dtypes) * COUNT_OF(configs)];

static void load(ServedModel *served, size_t index)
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
}

static void read_and_reply(String input)
{
    const char *line_end = input.length ? memchr(input.bytes + 1, '\n', input.length - 1) : NULL;
    if (!line_end)
        return;
    size_t index = (unsigned char)input.bytes[0] % COUNT_OF(models);
    ServedModel *served = &models[index];
    if (!served->model)
        load(served, index);
    String body = {input.bytes + 1, input.length - 1};
    const char *header_length =
        arena_printf(json_arena(), "%td", line_end == body.bytes ? 0 : line_end + 1 - body.bytes);
    V2Request request = v2_request_read(served, body, header_length);
    const ProtocolCall *call = &request.call;
    for (int i = 0; i < call->inputs.count; i++)
        call->inputs.items[i].name = "y";
    v2_reply_write(&request,
                   &(Answer){call->inputs.items, MIN(call->inputs.count, call->outputs.count)});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return try_text(read_and_reply, data, size);
}
