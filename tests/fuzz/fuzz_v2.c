/* A /v2 body: a byte that picks a model, a line of JSON, and tensor bytes. The inputs that were
 * read stand in for the outputs of the reply. */
#include <string.h>

#include "server/codec/v2.h"
#include "tests/fuzz/identities.h"

static ServedModel models[IDENTITY_COUNT];

static void read_and_reply(String input)
{
    const char *line_end = input.length ? memchr(input.bytes + 1, '\n', input.length - 1) : NULL;
    if (!line_end)
        return;
    size_t index = (unsigned char)input.bytes[0] % COUNT_OF(models);
    ServedModel *served = &models[index];
    if (!served->model)
        load_identity(served, index);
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
