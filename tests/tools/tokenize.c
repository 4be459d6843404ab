/* Drives a tokenizer for tests/support/tokenizing.py: a line of JSON in, a line of JSON out.
 *
 *   {"load": folder}                                                     its size and bytes
 *   {"encode": [text or pair...], "special", "offsets", "max_length", "left", "only_ids"}
 *   {"decode": [[id...]...], "skip"}                                     a text for each
 *
 * With "quiet" the results are left out. With "starve", each allocation first fails in turn. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "config/side/readers.h"
#include "config/side/tokenizer_parts.h"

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

static void decode(Call *call, const json_t *list, bool skips_special)
{
    int count = (int)json_array_size(list);
    int32_t *ids = ARENA_NEW(&call->arena, int32_t, count);
    for (int i = 0; i < count; i++)
        ids[i] = (int32_t)json_integer_value(json_array_get(list, (size_t)i));
    String text = tokenizer_decode(&call->arena, tokenizer, ids, count, skips_special);
    if (!call->is_quiet)
        json_dumpf(json_stringn(text.bytes, text.length), stdout, JSON_ENCODE_ANY);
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
