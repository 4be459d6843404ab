/* Drives a tokenizer for tests/support/tokenizing.py: a line of JSON in, a line of JSON out.
 *
 *   {"load": folder}                                                     its size and bytes
 *   {"encode": [text or pair...], "special", "offsets", "max_length", "left", "only_ids"}
 *   {"encode": [[text, mask]...], "plain": true}                         a 0 or a 1 for each byte
 *   {"decode": [[id...]...], "skip"}                                     a text for each
 *   {"decode": [[id...]...], "bytes": true}                              each token's, in hex
 *   {"decode": [[id...]...], "stops": [text...], "prompt_length"}        pieces; whether it stopped
 *
 * With "quiet" the results are left out. With "starve", each allocation first fails in turn. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "config/side/readers.h"
#include "config/side/tokenizer_parts.h"
#include "generate/reply.h"

static Arena tables;
static const Tokenizer *tokenizer;

typedef struct {
    const json_t *request;
    Arena arena;
    bool is_quiet;
} Call;

static void load(Call *call, const char *folder)
{
    tokenizer = NULL;
    arena_free(&tables);
    SideFiles side = {&tables, {&folder, 1}};
    tokenizer = tokenizer_from_json(&tables, side_json(&side, "tokenizer.json"));
    if (!call->is_quiet)
        printf("%d,%zu", tokenizer_size(tokenizer), tables.bytes);
}

static void encode(Call *call, const json_t *item, EncodeOptions options)
{
    bool is_pair = json_is_array(item);
    String first = string_of_json(is_pair ? json_array_get(item, 0) : item);
    String second = string_of_json(json_array_get(item, 1));
    if (side_bool(call->request, "plain", false)) {
        bool *is_plain = ARENA_NEW(&call->arena, bool, second.length);
        for (size_t i = 0; i < second.length; i++)
            is_plain[i] = second.bytes[i] == '1';
        options.is_plain = is_plain;
        is_pair = false;
    }
    Tokens tokens =
        tokenizer_encode(&call->arena, tokenizer, first, is_pair ? &second : NULL, options);
    if (call->is_quiet)
        return;
    if (side_bool(call->request, "only_ids", false)) {
        printf("[");
        for (int i = 0; i < tokens.count; i++)
            printf(i ? ",%d" : "%d", tokens.items[i].id);
        printf("]");
        return;
    }
    printf("[%d", tokens.was_cut);
    for (const Token *token = tokens.items; token < tokens.items + tokens.count; token++)
        printf(",%d,%u,%u,%d,%d", token->id, token->start, token->end, token->type_id,
               token->is_inserted);
    printf("]");
}

static void print_text(const Call *call, const char *before, String text)
{
    if (call->is_quiet)
        return;
    printf("%s", before);
    json_dumpf(json_stringn(text.bytes, text.length), stdout, JSON_ENCODE_ANY);
}

static void stream(Call *call, const int32_t *ids, int count, const json_t *stop_list)
{
    String *stops = ARENA_NEW(&call->arena, String, json_array_size(stop_list));
    ReplySpec spec = {tokenizer, ids, side_int(call->request, "prompt_length", 0, 0), stops};
    for (size_t i = 0; i < json_array_size(stop_list); i++)
        stops[spec.stop_count++] = string_of_json(json_array_get(stop_list, i));
    ReplyText *reply = reply_text_new(&call->arena, &spec);
    int read = spec.prompt_length;
    for (; read < count && !reply_text_has_stopped(reply); read++)
        print_text(call, read > spec.prompt_length ? "," : "[", reply_text_add(reply, ids[read]));
    print_text(call, read > spec.prompt_length ? "," : "[", reply_text_finish(reply));
    if (!call->is_quiet)
        printf(",%d]", reply_text_has_stopped(reply));
}

static void print_bytes(Call *call, const int32_t *ids, int count)
{
    printf("\"");
    for (int i = 0; i < count; i++) {
        String bytes = tokenizer_bytes(&call->arena, tokenizer, ids[i]);
        for (size_t at = 0; at < bytes.length; at++)
            printf("%02x", (uint8_t)bytes.bytes[at]);
    }
    printf("\"");
}

static void decode(Call *call, const json_t *list, bool skips_special)
{
    int count = (int)json_array_size(list);
    int32_t *ids = ARENA_NEW(&call->arena, int32_t, count);
    for (int i = 0; i < count; i++)
        ids[i] = (int32_t)json_integer_value(json_array_get(list, (size_t)i));
    const json_t *stops = side_member(call->request, "stops");
    if (stops)
        stream(call, ids, count, stops);
    else if (side_bool(call->request, "bytes", false))
        print_bytes(call, ids, count);
    else
        print_text(call, "", tokenizer_decode(&call->arena, tokenizer, ids, count, skips_special));
}

static void answer(void *context)
{
    Call *call = context;
    const json_t *request = call->request, *texts = side_member(request, "encode");
    const json_t *items = texts ? texts : side_member(request, "decode");
    EncodeOptions options = {
        side_bool(request, "special", true), side_bool(request, "offsets", true),
        side_int(request, "max_length", 0, 0), side_bool(request, "left", false)};
    if (!items)
        load(call, side_string(request, "load", "."));
    require(tokenizer, "nothing is loaded");
    for (size_t i = 0; i < json_array_size(items); i++) {
        if (i && !call->is_quiet)
            printf(",");
        if (texts)
            encode(call, json_array_get(items, i), options);
        else
            decode(call, json_array_get(items, i), side_bool(request, "skip", false));
        arena_reset(&call->arena);
    }
}

static bool try_answer(const json_t *request, bool is_quiet, Error *err)
{
    Call call = {request, .is_quiet = is_quiet};
    Arena *outer = ambient_arena_set(&call.arena);
    bool is_done = attempt(answer, &call, err);
    ambient_arena_set(outer);
    arena_free(&call.arena);
    return is_done;
}

/* Returns how many allocations there were. */
static long starve(const json_t *request)
{
    for (long count = 0;; count++) {
        Error err;
        mem_fail_after(count);
        bool is_done = try_answer(request, true, &err);
        if (mem_fail_after(-1) >= 0)
            return count;
        if (is_done || err.kind != ERR_NO_MEMORY) {
            fprintf(stderr, "allocation %ld: %s\n", count, is_done ? "unnoticed" : err.message);
            abort();
        }
    }
}

int main(void)
{
    Arena arena = {0};
    ambient_arena_set(&arena);
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        const json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);
        long starved = side_bool(request, "starve", false) ? starve(request) : 0;
        printf("{\"starved\":%ld,\"results\":[", starved);
        Error err;
        clock_t start = clock();
        bool is_done = try_answer(request, side_bool(request, "quiet", false), &err);
        printf("],\"seconds\":%f}\n", (double)(clock() - start) / CLOCKS_PER_SEC);
        /* A second line, as an error leaves the first unfinished. */
        json_dumpf(json_text(is_done ? NULL : err.message), stdout, JSON_ENCODE_ANY);
        printf("\n");
        fflush(stdout);
        arena_reset(&arena);
    }
    free(line);
    arena_free(&tables);
    arena_free(&arena);
    return 0;
}
