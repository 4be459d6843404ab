/* One input of a fuzzer of request bodies or configs, in a bounded arena as a request has. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "ir/value/dtype.h"
#include "server/codec/document.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct {
    void (*body)(String input);
    String input;
} TextTrial;

static inline void run_text_trial(void *context)
{
    TextTrial *trial = context;
    String input = trial->input;
    trial->body((String){arena_string(json_arena(), input.bytes, input.length), input.length});
}

/* `body` gets a copy that is followed by a NUL. It may raise anything but an internal error. */
static inline int try_text(void (*body)(String input), const uint8_t *data, size_t size)
{
    Budget budget = {"a trial", 256 << 20, ERR_TOO_LARGE};
    Arena arena = {&budget};
    ambient_arena_set(&arena);
    Error err;
    TextTrial trial = {body, {(const char *)data, size}};
    if (!attempt(run_text_trial, &trial, &err) && err.kind == ERR_INTERNAL) {
        fprintf(stderr, "internal error: %s\n", err.message);
        abort();
    }
    ambient_arena_set(NULL);
    arena_free(&arena);
    return 0;
}
