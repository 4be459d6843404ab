/* Texts and ids for the tokenizers in seeds/tokenizer_json/. The first two bytes choose the
 * tokenizer and the limit. It runs from the root of the tree. */
#include <glob.h>

#include "ir/support/text_file.h"
#include "tests/fuzz/tokenizer_checks.h"

static Arena tables;
static VEC(const Tokenizer *) tokenizers;

static void load_tokenizers(void *context)
{
    (void)context;
    glob_t paths;
    if (glob("tests/fuzz/seeds/tokenizer_json/*", 0, NULL, &paths))
        abort();
    for (size_t i = 0; i < paths.gl_pathc; i++)
        vec_push(&tables, &tokenizers,
                 parse_tokenizer(&tables, file_read_text(json_arena(), paths.gl_pathv[i])));
    globfree(&paths);
}

static void encode_and_decode(String input)
{
    Error err;
    if (!tokenizers.count && !attempt(load_tokenizers, NULL, &err))
        raise_error(ERR_INTERNAL, "%.1000s", err.message);
    if (input.length < 2)
        return;
    const Tokenizer *tokenizer = tokenizers.items[(uint8_t)input.bytes[0] % tokenizers.count];
    String bytes = substring(input, 2, input.length);
    int32_t *ids = ARENA_NEW(json_arena(), int32_t, bytes.length);
    for (size_t i = 0; i < bytes.length; i++)
        ids[i] = (uint8_t)bytes.bytes[i] % (tokenizer_size(tokenizer) + 2) - 1;
    check_decoding(tokenizer, ids, (int)bytes.length);
    const json_t *text = json_text_n(bytes.bytes, bytes.length);
    check_tokenizer(tokenizer, (String){json_string_value(text), json_string_length(text)},
                    1 + (uint8_t)input.bytes[1] % 16);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return try_text(encode_and_decode, data, size);
}
