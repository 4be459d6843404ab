#include "task/token_ids.h"

static _Noreturn void refuse(const char *what, const char *reason)
{
    raise_coded(ERR_INVALID, "foreign_token_ids",
                "%s is token ids that %s, so they may be of another vocabulary. Send the text "
                "itself: with LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False",
                what, reason);
}

static bool ids_match(const int64_t *ids, const Token *tokens, int count)
{
    for (int i = 0; i < count; i++)
        if (ids[i] != tokens[i].id)
            return false;
    return true;
}

Tokens tokens_of_ids(Arena *arena, const Tokenizer *tokenizer, const TokenIds *ids,
                     EncodeOptions options, const char *what)
{
    Tokens sample = tokenizer_encode(arena, tokenizer, (String){"a", 1}, NULL,
                                     (EncodeOptions){.adds_special = true});
    int before = 0, after = 0;
    while (before < sample.count && sample.items[before].is_inserted)
        before++;
    while (before + after < sample.count && sample.items[sample.count - 1 - after].is_inserted)
        after++;
    if (before == 0 || after == 0)
        refuse(what, "cannot be checked, as the model puts no special tokens round a text");
    if (ids->count < before + after || !ids_match(ids->items, sample.items, before) ||
        !ids_match(ids->items + ids->count - after, sample.items + sample.count - after, after))
        refuse(what, arena_printf(arena, "do not start with %d and end with %d as the model's do",
                                  sample.items[0].id, sample.items[sample.count - 1].id));
    for (int i = 0; i < ids->count; i++)
        if (ids->items[i] < 0 || ids->items[i] >= tokenizer_size(tokenizer))
            refuse(what, arena_printf(arena, "include %lld, which the model does not have",
                                      (long long)ids->items[i]));

    int count = ids->count;
    if (options.max_length > 0)
        count = MIN(count, MAX(options.max_length, before + after));
    int gap_at = options.cuts_left ? before : count - after, gap = ids->count - count;
    Token *tokens = ARENA_NEW(arena, Token, count);
    for (int i = 0; i < count; i++)
        tokens[i] = (Token){(int32_t)ids->items[i < gap_at ? i : i + gap],
                            .type_id = sample.items[before].type_id,
                            .is_inserted = i < before || i >= count - after};
    return (Tokens){tokens, count, gap > 0};
}
