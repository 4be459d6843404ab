/* A model's config, as text and as JSON. */
#include "config/model/model_config.h"
#include "tests/fuzz/trial.h"

static void read_config(String input)
{
    (input.bytes[0] == '{' ? model_config_from_json : model_config_from_pbtxt)(input.bytes,
                                                                               input.length, "m");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return try_text(read_config, data, size);
}
