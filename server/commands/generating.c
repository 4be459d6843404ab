#include "server/commands/generating.h"

#include <stdlib.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "ir/support/order.h"
#include "server/codec/document.h"
#include "server/commands/run_print.h"
#include "server/core/log.h"
#include "server/models/served.h"
#include "task/choice.h"

enum { RUN_TOKENS = 512, BENCH_TOKENS = 32 };

/* With no daemon, the thread that reads a reply also takes the steps. */
typedef struct {
    Generator *generator;
    Choice choice;
    bool has_claim;
} Reply;

static bool take_step(Reply *reply)
{
    reply->has_claim =
        (reply->has_claim || generator_claim(reply->generator)) && generator_step(reply->generator);
    return reply->has_claim;
}

static void end_reply(void *context)
{
    choice_release(&((Reply *)context)->choice);
    while (take_step(context))
        continue;
}

static Reply *start_reply(Arena *arena, const Generation *generation, Generator *generator,
                          PromptIds prompt, const ChoiceOptions *options)
{
    Reply *reply = ARENA_NEW(arena, Reply, 1);
    reply->generator = generator;
    arena_defer(arena, end_reply, reply);
    choice_start(arena, &reply->choice, generation, generator, prompt, options, (SequenceSpec){0});
    return reply;
}

static String whole(const char *text)
{
    return (String){text, strlen(text)};
}

static PromptIds chat_prompt(Arena *arena, const Generation *generation, const char *text)
{
    Datum *messages = datum_list(arena), *variables = datum_dict(arena);
    if (settings.system)
        datum_append(arena, messages, chat_message(arena, "system", whole(settings.system)));
    datum_append(arena, messages, chat_message(arena, "user", whole(text)));
    chat_put(arena, variables, "messages", messages);
    chat_put(arena, variables, "add_generation_prompt", datum_bool(arena, true));
    return prompt_from_chat(arena, generation, variables);
}

/* Lines and tabs are the reply's own, but nothing else of it may steer the terminal. */
static void print_piece(String piece)
{
    for (size_t at = 0, start = 0; at <= piece.length; at++) {
        if (at < piece.length && piece.bytes[at] != '\n' && piece.bytes[at] != '\t')
            continue;
        print_plain(piece.bytes + start, at - start);
        if (at < piece.length)
            putchar(piece.bytes[at]);
        start = at + 1;
    }
    fflush(stdout);
}

static void print_json(String text, const Choice *choice, int prompt_tokens)
{
    size_t length;
    const char *line = document_write(
        json_pack("{so ss s{si si}}", "text", json_text_n(text.bytes, text.length), "finish_reason",
                  finish_name(choice->finish), "usage", "prompt_tokens", prompt_tokens,
                  "completion_tokens", choice->token_count),
        0, &length);
    print_plain(line, length);
}

void print_reply(const Task *task, Generator *generator, const char *text)
{
    const Generation *generation = task_require_generation(task);
    Arena *arena = arena_child(json_arena()), *scratch = arena_child(arena);
    bool chats =
        generation->spec->template || generation->spec->template_problem || settings.system;
    PromptIds prompt = chats ? chat_prompt(arena, generation, text)
                             : prompt_from_text(arena, generation, whole(text));
    ChoiceOptions options = {generation->spec->sampling,
                             settings.max_tokens ? (int)settings.max_tokens : RUN_TOKENS,
                             .continues_prompt = !chats};
    options.sampling.temperature = (float)settings.temperature;
    options.sampling.seed =
        (uint64_t)(setting_was_given(&settings.seed) ? settings.seed : clock_ns());
    Reply *reply = start_reply(arena, generation, generator, prompt, &options);
    if (!chats && !settings.json)
        print_piece(whole(text));
    Bytes all = {0};
    while (!reply->choice.finish) {
        take_step(reply);
        String piece = choice_read(scratch, &reply->choice).text;
        if (settings.json)
            bytes_append(arena, &all, piece);
        else
            print_piece(piece);
        arena_reset(scratch);
    }
    if (settings.json)
        print_json(bytes_text(all), &reply->choice, prompt.length);
    print_piece(whole("\n"));
    if (reply->choice.finish == FINISH_LENGTH && !settings.json && !settings.max_tokens)
        log_line(LOG_WARNING, "the reply was cut at %d tokens, by --max-tokens or the context",
                 reply->choice.token_count);
    arena_free(arena);
}

typedef VEC(double) Rates;

static double median(Rates rates)
{
    qsort(rates.items, (size_t)rates.count, sizeof(double), compare_doubles);
    return rates.items[rates.count / 2];
}

GenerationRates measure_generation(Arena *arena, const Task *task)
{
    const Generation *generation = task_generation(task);
    const Decoder *decoder = generation->decoder;
    GenerationRates rates = {(int)settings.prompt_tokens,
                             settings.max_tokens ? MAX((int)settings.max_tokens, 2) : BENCH_TOKENS};
    if (!setting_was_given(&settings.prompt_tokens))
        rates.prompt_tokens = MAX(MIN(rates.prompt_tokens, decoder->context / 2), 1);
    require(rates.prompt_tokens + 2 <= decoder->context,
            "--prompt-tokens is %d, but the model's context is %d", rates.prompt_tokens,
            decoder->context);
    rates.reply_tokens = MIN(rates.reply_tokens, decoder->context - rates.prompt_tokens);
    int32_t *ids = ARENA_NEW(arena, int32_t, rates.prompt_tokens);
    for (int i = 0; i < rates.prompt_tokens; i++)
        ids[i] = (int32_t)((i * 7919LL + 13) % decoder->vocabulary);
    Generator *generator = model_start_generator(arena, task);
    decoder_warm(decoder);

    ChoiceOptions options = {PLAIN_SAMPLING, rates.reply_tokens, .ignores_end = true};
    options.sampling.temperature = 0;
    Rates prompts = {0}, decodes = {0};
    int64_t until_ns = clock_ns() + (int64_t)(settings.seconds * 1e9);
    do {
        memcpy(&options.owner, &prompts.count, sizeof prompts.count); /* so no prefix is reused */
        Arena *round = arena_child(arena);
        int64_t start_ns = clock_ns();
        Reply *reply = start_reply(round, generation, generator,
                                   (PromptIds){ids, rates.prompt_tokens}, &options);
        while (!reply->choice.finish) {
            take_step(reply);
            choice_read(round, &reply->choice);
        }
        int64_t first_ns = reply->choice.progress.first_token_ns, end_ns = clock_ns();
        vec_push(arena, &prompts, rates.prompt_tokens * 1e9 / (double)(first_ns - start_ns));
        vec_push(arena, &decodes, (rates.reply_tokens - 1) * 1e9 / (double)(end_ns - first_ns));
        arena_free(round);
    } while (clock_ns() < until_ns && (!settings.runs || prompts.count < settings.runs));
    rates.prompt_rate = median(prompts);
    rates.decode_rate = median(decodes);
    return rates;
}
