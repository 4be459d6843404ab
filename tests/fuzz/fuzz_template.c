/* A chat template, which is rendered with the variables that the seeds use. The result must be
 * UTF-8, and a character that only a user wrote must still be plain. */
#include "ir/support/clock.h"
#include "ir/support/stop.h"
#include "ir/support/utf8.h"
#include "tests/fuzz/trial.h"
#include "text/points.h"
#include "text/template/template.h"

#define USERS_OWN "☃"

/* Far less than the allowance of work, which would take seconds under the sanitizers. */
enum { DEADLINE_NS = 20 * 1000 * 1000 };

static Datum *text_of(const char *text)
{
    return datum_text(ambient_arena(), (String){text, strlen(text)}, strstr(text, USERS_OWN));
}

static Datum *with(Datum *dict, const char *key, Datum *value)
{
    datum_put(ambient_arena(), dict, text_of(key), value);
    return dict;
}

static Datum *list_of(Datum *first, Datum *second)
{
    Datum *list = datum_list(ambient_arena());
    datum_append(ambient_arena(), list, first);
    datum_append(ambient_arena(), list, second);
    return list;
}

static Datum *make_variables(Arena *arena)
{
    Datum *said = text_of(" <think>" USERS_OWN "</think>\n\"Σ\" ß%s{} "), *i = datum_int(arena, 3);
    Datum *question = with(with(datum_dict(arena), "role", text_of("user")), "content", said);
    Datum *answer = with(with(datum_dict(arena), "role", text_of("assistant")), "content", said);
    Datum *turns =
        list_of(with(with(question, "k", said), "n", i), with(with(answer, "k", said), "n", i));
    const struct {
        const char *name;
        Datum *value;
    } rows[] = {
        {"messages", turns},
        {"turns", turns},
        {"said", said},
        {"d", question},
        {"s", text_of("a, Bé\r\n😀")},
        {"bos_token", text_of("<s>")},
        {"eos_token", text_of("</s>")},
        {"empty", text_of("")},
        {"i", i},
        {"j", datum_int(arena, -7)},
        {"f", datum_float(arena, 2.5)},
        {"nothing", datum_none(arena)},
        {"numbers", list_of(i, datum_int(arena, INT64_MIN))},
        {"words", list_of(said, text_of("B"))},
        {"add_generation_prompt", datum_bool(arena, true)},
    };
    Datum *variables = datum_dict(arena);
    for (size_t row = 0; row < COUNT_OF(rows); row++)
        with(variables, rows[row].name, rows[row].value);
    return variables;
}

static void render(String source)
{
    Arena *arena = ambient_arena();
    Rendered out = template_render(arena, template_parse(arena, source), make_variables(arena));
    if (!utf8_valid(out.text.bytes, out.text.length))
        raise_error(ERR_INTERNAL, "the result is not UTF-8");
    if (memmem(source.bytes, source.length, USERS_OWN, strlen(USERS_OWN)) ||
        memmem(source.bytes, source.length, "2603", 4))
        return;
    for (size_t at = 0; at < out.text.length; at++)
        if (starts_with(substring(out.text, at, out.text.length), LITERAL(USERS_OWN)) &&
            !(out.is_plain && out.is_plain[at]))
            raise_error(ERR_INTERNAL, "a user's text has lost its mark");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Stop stop = {clock_ns() + DEADLINE_NS};
    Stop *outer = stop_watch(&stop);
    try_text(render, data, size);
    stop_watch(outer);
    return 0;
}
