#include "text/tokenizer.h"

Tokens tokenizer_encode(Arena *arena, const Tokenizer *tokenizer, String first,
                        const String *second, EncodeOptions options)
{
    (void)arena, (void)tokenizer, (void)first, (void)second, (void)options;
    raise_error(ERR_UNSUPPORTED, "tokenizers are not supported");
}

int32_t tokenizer_id(const Tokenizer *tokenizer, String piece)
{
    (void)tokenizer, (void)piece;
    return -1;
}
