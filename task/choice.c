#include "task/choice.h"

void choice_start(Arena *arena, Choice *choice, const Generation *generation, Generator *generator,
                  PromptIds prompt, const ChoiceOptions *options, SequenceSpec listener)
{
    SequenceSpec spec = listener;
    spec.prompt = prompt.ids;
    spec.prompt_length = prompt.length;
    spec.max_tokens = options->max_tokens;
    spec.end_ids = choice->end_ids = generation->spec->end_ids.items;
    spec.end_count = choice->end_count = options->ignores_end ? 0 : generation->spec->end_ids.count;
    spec.sampling = options->sampling;
    spec.owner = options->owner;
    spec.decoder = options->decoder;
    spec.notifies_each_token |= options->stop_count > 0;
    choice->text = reply_text_new(arena, &(ReplySpec){generation->tokenizer, prompt.ids,
                                                      options->continues_prompt ? prompt.length : 0,
                                                      options->stops, options->stop_count});
    choice->sequence = sequence_start(generator, &spec);
}

void choice_release(Choice *choice)
{
    if (choice->sequence)
        sequence_release(choice->sequence);
    choice->sequence = NULL;
}

static bool is_end(const Choice *choice, int32_t id)
{
    for (int i = 0; i < choice->end_count; i++)
        if (choice->end_ids[i] == id)
            return true;
    return false;
}

void bytes_append(Arena *arena, Bytes *bytes, String piece)
{
    for (size_t i = 0; i < piece.length; i++)
        vec_push(arena, bytes, piece.bytes[i]);
}

Delta choice_read(Arena *arena, Choice *choice)
{
    if (!choice->sequence)
        return (Delta){0};
    Pick *picks = arena_uncleared(arena, MOST_UNREAD * sizeof(Pick));
    const Progress *progress = &choice->progress;
    choice->progress = sequence_read(choice->sequence, picks);
    if (progress->state == SEQUENCE_FAILED)
        raise_again(progress->error);
    Bytes text = {0};
    int count = 0;
    for (; count < progress->count && !reply_text_has_stopped(choice->text); count++)
        if (!is_end(choice, picks[count].token.id))
            bytes_append(arena, &text, reply_text_add(choice->text, picks[count].token.id));
    choice->token_count += count;
    if (progress->state > SEQUENCE_RUNNING && !reply_text_has_stopped(choice->text))
        bytes_append(arena, &text, reply_text_finish(choice->text));
    if (progress->state == SEQUENCE_STOPPED || reply_text_has_stopped(choice->text))
        choice->finish = FINISH_STOP;
    else if (progress->state == SEQUENCE_AT_LENGTH)
        choice->finish = FINISH_LENGTH;
    if (choice->finish)
        choice_release(choice);
    return (Delta){bytes_text(text), picks, count};
}

const char *finish_name(Finish finish)
{
    return finish == FINISH_NONE ? NULL : finish == FINISH_STOP ? "stop" : "length";
}
