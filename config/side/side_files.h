/* The files beside a model that say how to feed it and read its answer. Everything here raises,
 * and names the file. */
#pragma once

#include "config/json/json.h"
#include "ir/graph/module.h"
#include "task/spec.h"

typedef struct {
    Arena *arena;  /* for what goes into the spec; JSON is in the ambient one, which dies sooner */
    Names folders; /* in the order in which they are tried */
    const Module *module;
    const json_t *own; /* inferd.json, or NULL */
    TaskSpec *spec;
} SideFiles;

const char *side_path(const SideFiles *side, const char *name); /* NULL if there is none */

/* NULL if there is no such file. Its numbers are all reals, and Python's NaN and Infinity are 0. */
const json_t *side_json(const SideFiles *side, const char *name);

/* A member of an object, or the fallback if it is absent or null, or if there is no object. These
 * raise, with the key alone, if it is of another type. */
const json_t *side_member(const json_t *object, const char *key);
const char *side_string(const json_t *object, const char *key, const char *fallback);
double side_number(const json_t *object, const char *key, double fallback);
int side_int(const json_t *object, const char *key, int least, int fallback);
bool side_bool(const json_t *object, const char *key, bool fallback);
/* The place of its string among the words of `choices`. */
int side_choice(const json_t *object, const char *key, const char *choices, int fallback);
/* Raises on a key that is not among the words of `known`, with the nearest. */
void side_check_keys(const json_t *object, const char *known);

/* With NULL bytes unless it is a string. It points into the JSON. */
static inline String string_of_json(const json_t *json)
{
    return (String){json_string_value(json), json_string_length(json)};
}

/* A tokenizer's special token, which is a string or an object with one as `content`; or NULL. */
const json_t *side_token(const json_t *config, const char *key);

/* These copy into side->arena. The first passes NULL on. */
const char *side_keep(const SideFiles *side, const char *text);
Names side_names(const SideFiles *side, const json_t *object, const char *key);

/* Runs read(side, json) if the file is there, and puts its path before any error. */
typedef void (*SideReader)(const SideFiles *side, const json_t *json);
bool side_read(const SideFiles *side, const char *name, SideReader read);
