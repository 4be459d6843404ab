/* One reply to a prompt, read as text. Everything here raises, but choice_release. */
#pragma once

#include "generate/reply.h"
#include "task/generation.h"

typedef struct {
    Sampling sampling;
    int max_tokens; /* 0 for as many as there is room for */
    bool ignores_end;
    bool continues_prompt; /* as a completion does, and a chat's message does not */
    const String *stops;
    int stop_count;
    Owner owner;
    const Decoder *decoder; /* an adapter's, or NULL */
} ChoiceOptions;

typedef enum { FINISH_NONE, FINISH_STOP, FINISH_LENGTH } Finish;

typedef struct {
    Sequence *sequence; /* NULL once it has finished */
    ReplyText *text;
    const int32_t *end_ids;
    int end_count;

    Progress progress;
    int token_count;
    Finish finish;
} Choice;

/* `listener` has only the members that say whom to notify, and when. Whatever the arena does not
 * hold lasts as long. The caller releases the choice, even if this raises. */
void choice_start(Arena *arena, Choice *choice, const Generation *generation, Generator *generator,
                  PromptIds prompt, const ChoiceOptions *options, SequenceSpec listener);
void choice_release(Choice *choice);

typedef struct {
    String text;
    const Pick *picks;
    int count;
} Delta;

/* What has come since the last call. Raises the sequence's failure once all before it is read. */
Delta choice_read(Arena *arena, Choice *choice);

typedef VEC(char) Bytes;

void bytes_append(Arena *arena, Bytes *bytes, String piece);

static inline String bytes_text(Bytes bytes)
{
    return (String){bytes.count ? bytes.items : "", (size_t)bytes.count};
}

const char *finish_name(Finish finish); /* NULL for none */
