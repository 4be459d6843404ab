/* A Content-Type, a line break, and a multipart form. */
#include <string.h>

#include "server/http/form.h"
#include "tests/fuzz/trial.h"

static void read_form(String input)
{
    size_t length = strcspn(input.bytes, "\n"), total = 0;
    const char *type = arena_string(json_arena(), input.bytes, length);
    length = MIN(length + 1, input.length);
    String body = {input.bytes + length, input.length - length};
    for (const FormPart *part = form_parts(json_arena(), type, body); part; part = part->next) {
        total += part->bytes.length;
        if (!part->name || part->bytes.bytes[part->bytes.length] || total > body.length)
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_text(read_form, data, size);
    return 0;
}
