#include "config/side/side_files.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "ir/support/suggest.h"
#include "ir/support/text_file.h"

const char *side_path(const SideFiles *side, const char *name)
{
    for (int i = 0; i < side->folders.count; i++) {
        const char *path = arena_printf(json_arena(), "%s/%s", side->folders.items[i], name);
        if (access(path, F_OK) == 0)
            return path;
    }
    return NULL;
}

/* Python writes NaN and Infinity where JSON has no number. Each becomes a 0, and spaces. */
static void blank_non_finite(char *text)
{
    bool is_quoted = false;
    for (char *at = text; *(at += strcspn(at, "\"\\NI")); at++) {
        is_quoted ^= *at == '"';
        size_t length = strncmp(at, "NaN", 3) == 0 ? 3 : strncmp(at, "Infinity", 8) == 0 ? 8 : 0;
        if (length && !is_quoted)
            *(char *)memset(at, ' ', length) = '0';
        at += *at == '\\' && at[1];
    }
}

static const json_t *parse(const char *path)
{
    String text = file_read_text(json_arena(), path);
    blank_non_finite((char *)text.bytes);
    json_error_t error;
    const json_t *json =
        json_loadb(text.bytes, text.length, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
    require(json, "%s: line %d: %s", path, error.line, error.text);
    return json;
}

const json_t *side_json(const SideFiles *side, const char *name)
{
    const char *path = side_path(side, name);
    return path ? parse(path) : NULL;
}

const json_t *side_member(const json_t *object, const char *key)
{
    require(!object || json_is_object(object), "expected an object, which may have \"%s\"", key);
    const json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}

const char *side_string(const json_t *object, const char *key, const char *fallback)
{
    const json_t *member = side_member(object, key);
    require(!member || json_is_string(member), "%s: expected a string", key);
    return member ? json_string_value(member) : fallback;
}

double side_number(const json_t *object, const char *key, double fallback)
{
    const json_t *member = side_member(object, key);
    require(!member || json_is_number(member), "%s: expected a number", key);
    return member ? json_number_value(member) : fallback;
}

int side_int(const json_t *object, const char *key, int least, int fallback)
{
    if (!side_member(object, key))
        return fallback;
    double number = side_number(object, key, 0);
    require(number >= least && number <= INT32_MAX && number == floor(number),
            "%s: expected a whole number from %d, got %g", key, least, number);
    return (int)number;
}

bool side_bool(const json_t *object, const char *key, bool fallback)
{
    const json_t *member = side_member(object, key);
    require(!member || json_is_boolean(member), "%s: expected true or false", key);
    return member ? json_is_true(member) : fallback;
}

const json_t *side_token(const json_t *config, const char *key)
{
    const json_t *token = side_member(config, key);
    token = json_is_object(token) ? side_member(token, "content") : token;
    return json_is_string(token) ? token : NULL;
}

const char *side_keep(const SideFiles *side, const char *text)
{
    return text ? arena_string(side->arena, text, strlen(text)) : NULL;
}

/* The word's place in the list, or -1. */
static int find_word(const char *words, const char *word, Suggestions *suggestions)
{
    for (int place = 0; *words; place++) {
        size_t length = strcspn(words, " ");
        if (strncmp(words, word, length) == 0 && !word[length])
            return place;
        suggestions_offer(suggestions, arena_string(json_arena(), words, length));
        words += length + !!words[length];
    }
    return -1;
}

int side_choice(const json_t *object, const char *key, const char *choices, int fallback)
{
    const char *word = side_string(object, key, NULL);
    int place = word ? find_word(choices, word, &(Suggestions){word}) : 0;
    require(place >= 0, "%s is '%.200s', expected one of: %s", key, word, choices);
    return word ? place : fallback;
}

void side_check_keys(const json_t *object, const char *known)
{
    require(json_is_object(object), "expected an object, which may have: %s", known);
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)object, key, member)
    {
        Suggestions suggestions = {key};
        require(find_word(known, key, &suggestions) >= 0, "unknown key '%.200s'%s", key,
                suggestions_phrase(&suggestions));
    }
}

typedef struct {
    const SideFiles *side;
    const json_t *json;
    SideReader read;
} Reading;

static void read_parsed(void *context)
{
    const Reading *reading = context;
    reading->read(reading->side, reading->json);
}

bool side_read(const SideFiles *side, const char *name, SideReader read)
{
    const char *path = side_path(side, name);
    Error err;
    if (path && !attempt(read_parsed, &(Reading){side, parse(path), read}, &err)) {
        fail_within(&err, "%s", path);
        raise_again(&err);
    }
    return path;
}

Names side_names(const SideFiles *side, const json_t *object, const char *key)
{
    const json_t *list = side_member(object, key);
    require(!list || json_is_array(list), "%s: expected a list of strings", key);
    size_t count = json_array_size(list);
    const char **names = ARENA_NEW(side->arena, const char *, count);
    for (size_t i = 0; i < count; i++) {
        names[i] = side_keep(side, json_string_value(json_array_get(list, i)));
        require(names[i], "%s[%zu]: expected a string", key, i);
    }
    return (Names){names, (int)count};
}
