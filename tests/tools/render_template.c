/* Renders chat templates for tests/support/rendering.py: a line of JSON in, a line of JSON out.
 *
 *   {"source", "variables", "plain": {the name of a variable whose texts are plain: true...}}
 *   {"text", "plain": [start, end...], "seconds"} or {"error", "code", "seconds"}
 *
 * "deadline_ms" and "memory" set limits, and with "starve" each allocation first fails in turn.
 * With "cycle" the variables hold themselves. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ir/support/clock.h"
#include "ir/support/stop.h"
#include "text/template/template.h"

typedef struct {
    Arena *arena;
    String source;
    Datum *variables;
    Rendered result;
} Trial;

static String string_of(const json_t *json)
{
    return (String){json_string_value(json), json_string_length(json)};
}

static Datum *datum_of(Arena *arena, json_t *json, bool is_plain, const json_t *plain_keys)
{
    if (json_is_string(json))
        return datum_text(arena, string_of(json), is_plain);
    if (json_is_integer(json))
        return datum_int(arena, json_integer_value(json));
    if (json_is_real(json))
        return datum_float(arena, json_real_value(json));
    if (json_is_boolean(json))
        return datum_bool(arena, json_is_true(json));
    if (json_is_null(json))
        return datum_none(arena);
    Datum *whole = json_is_array(json) ? datum_list(arena) : datum_dict(arena);
    for (size_t i = 0; i < json_array_size(json); i++)
        datum_append(arena, whole, datum_of(arena, json_array_get(json, i), is_plain, NULL));
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        const char *key = json_object_iter_key(at);
        bool is_value_plain = is_plain || json_object_get(plain_keys, key);
        datum_put(arena, whole, datum_text(arena, (String){key, strlen(key)}, is_plain),
                  datum_of(arena, json_object_iter_value(at), is_value_plain, NULL));
    }
    return whole;
}

static void render(void *context)
{
    Trial *trial = context;
    const Template *template = template_parse(trial->arena, trial->source);
    trial->result = template_render(trial->arena, template, trial->variables);
}

/* Returns how many allocations there were. */
static long starve(Trial trial)
{
    for (long count = 0;; count++) {
        Arena arena = {0};
        Error err;
        trial.arena = &arena;
        mem_fail_after(count);
        bool is_done = attempt(render, &trial, &err), has_failed = mem_fail_after(-1) < 0;
        arena_free(&arena);
        if (!has_failed)
            return count;
        if (is_done || err.kind != ERR_NO_MEMORY)
            abort();
    }
}

static json_t *plain_bounds(Rendered rendered)
{
    json_t *bounds = json_array();
    for (size_t at = 0; rendered.is_plain && at <= rendered.text.length; at++)
        if ((at < rendered.text.length && rendered.is_plain[at]) != json_array_size(bounds) % 2)
            json_array_append_new(bounds, json_integer((json_int_t)at));
    return bounds;
}

static json_t *answer(const json_t *request)
{
    size_t memory = json_integer_value(json_object_get(request, "memory"));
    int64_t deadline_ms = json_integer_value(json_object_get(request, "deadline_ms"));
    Budget budget = {"the test", memory, ERR_QUOTA};
    Arena inputs = {0}, arena = {memory ? &budget : NULL};
    Trial trial = {&arena, string_of(json_object_get(request, "source")),
                   datum_of(&inputs, json_object_get(request, "variables"), false,
                            json_object_get(request, "plain"))};
    if (json_is_true(json_object_get(request, "cycle")))
        datum_put(&inputs, trial.variables, datum_none(&inputs), trial.variables);
    long starved = json_is_true(json_object_get(request, "starve")) ? starve(trial) : 0;

    Stop stop = {deadline_ms ? clock_ns() + deadline_ms * 1000000 : 0};
    stop_watch(&stop);
    Error err;
    clock_t start = clock();
    bool is_done = attempt(render, &trial, &err);
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    stop_watch(NULL);

    json_t *reply = is_done
                        ? json_pack("{ss%so}", "text", trial.result.text.bytes,
                                    trial.result.text.length, "plain", plain_bounds(trial.result))
                        : json_pack("{ssss}", "error", err.message, "code", error_code(&err));
    json_object_set_new(reply, "seconds", json_real(seconds));
    json_object_set_new(reply, "starved", json_integer(starved));
    arena_free(&arena);
    arena_free(&inputs);
    return reply;
}

int main(void)
{
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL), *reply = answer(request);
        char *text = json_dumps(reply, 0);
        if (!text)
            abort(); /* the result was not UTF-8 */
        puts(text);
        fflush(stdout);
        free(text);
        json_decref(request);
        json_decref(reply);
    }
    free(line);
    return 0;
}
