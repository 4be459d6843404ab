#include "server/service/tokens.h"

#include <inttypes.h>

#include "ir/support/stop.h"
#include "task/texts.h"

static void encode_all(void *context)
{
    Tokenizing *call = context;
    Arena *arena = &call->inference->job->arena, *scratch = arena_child(arena);
    const Task *task = call->inference->served->task;
    EncodeOptions options = {.adds_special = call->keeps_special, .wants_offsets = true};
    call->tokens = ARENA_NEW(arena, Tokens, call->count);
    for (int i = 0; i < call->count; i++) {
        stop_check((int64_t)call->texts[i].length + 1);
        require_text(call->texts[i], arena_printf(scratch, "text[%d]", i));
        call->texts[i] = task_prompted(arena, task, call->texts[i], call->prompt_name);
        Tokens tokens =
            tokenizer_encode(scratch, task_tokenizer(task), call->texts[i], NULL, options);
        tokens.items = arena_copy(arena, tokens.items, (size_t)tokens.count, sizeof(Token));
        call->tokens[i] = tokens;
        arena_reset(scratch);
    }
}

static void decode_all(void *context)
{
    Tokenizing *call = context;
    Arena *arena = &call->inference->job->arena, *scratch = arena_child(arena);
    const Tokenizer *tokenizer = task_tokenizer(call->inference->served->task);
    call->texts = ARENA_NEW(arena, String, call->count);
    for (int i = 0; i < call->count; i++) {
        const TokenIds *given = &call->ids[i];
        stop_check((int64_t)given->count + 1);
        int32_t *ids = ARENA_NEW(scratch, int32_t, given->count);
        for (int k = 0; k < given->count; k++) {
            require(given->items[k] >= 0 && given->items[k] < tokenizer_size(tokenizer),
                    "there is no token %" PRId64 ": the model's ids are from 0 to %d",
                    given->items[k], tokenizer_size(tokenizer) - 1);
            ids[k] = (int32_t)given->items[k];
        }
        String text = tokenizer_decode(scratch, tokenizer, ids, given->count, !call->keeps_special);
        call->texts[i] = (String){arena_copy(arena, text.bytes, text.length, 1), text.length};
        arena_reset(scratch);
    }
}

/* It stops at the request's deadline, or when its client has gone. */
static void convert(void *context)
{
    Tokenizing *call = context;
    const Run *run = &call->inference->run;
    stop_watch_during(run->deadline_ns, run->cancelled, call->ids ? decode_all : encode_all, call);
}

void tokens_submit(Tokenizing *call, Continuation answer, void *context)
{
    task_tokenizer(call->inference->served->task);
    call->inference->compute = convert;
    call->inference->compute_context = call;
    inference_submit(call->inference, answer, context);
}
