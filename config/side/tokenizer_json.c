#include "config/side/readers.h"

const Tokenizer *tokenizer_from_json(Arena *arena, const json_t *json)
{
    (void)arena, (void)json;
    raise_error(ERR_UNSUPPORTED, "tokenizers are not supported");
}
