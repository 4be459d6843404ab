/* A tokenizer.json, which is then used. */
#include "tests/fuzz/tokenizer_checks.h"

static void load_and_use(String input)
{
    const Tokenizer *tokenizer = parse_tokenizer(json_arena(), input);
    check_decoding(tokenizer, (int32_t[]){3, 0, 1, 1, 2, -1, 9, 20, 1000}, 9);
    check_tokenizer(tokenizer, LITERAL("ab ba"), 1);
    check_tokenizer(tokenizer,
                    LITERAL("\1 The  fox's 12\r\n<s> <mask> e\u0301ﬁ İ世👍🏽 ab ab "), 3);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return try_text(load_and_use, data, size);
}
