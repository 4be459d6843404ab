/* A byte that picks the datatype, and then a tensor in JSON. What can be read must be written, and
 * read again to the same text. */
#include <string.h>

#include "server/codec/tensor_json.h"
#include "tests/fuzz/trial.h"

typedef struct {
    Type type;
    Encoding encoding;
    String text;
} Trip;

static void read_and_write(void *context)
{
    Trip *trip = context;
    Tensor tensor =
        tensor_from_json(document_parse(trip->text.bytes, trip->text.length), &trip->type, "x");
    trip->text.bytes =
        document_write(tensor_to_json(&tensor, trip->encoding, "x"), 0, &trip->text.length);
}

static void round_trip(String input)
{
    unsigned choice = (unsigned char)input.bytes[0];
    const Type items[] = {{choice & 128 ? DT_STRING : DT_I64}, {DT_F32}};
    DType dtype = (DType)(choice % 32);
    Trip first = {{dtype, .fields = items, .field_count = dtype == DT_MAP ? 2 : 1},
                  (Encoding)(choice / 32 % 3),
                  {input.bytes + 1, input.length - 1}};
    if (input.length == 0 || !dtype_in(first.type.dtype, VALUE_TYPES))
        return;
    read_and_write(&first);
    Trip second = first;
    Error err;
    if (!attempt(read_and_write, &second, &err))
        raise_error(ERR_INTERNAL, "%s in %s", err.message, first.text.bytes);
    if (strcmp(first.text.bytes, second.text.bytes) != 0)
        raise_error(ERR_INTERNAL, "%s became %s", first.text.bytes, second.text.bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return try_text(round_trip, data, size);
}
