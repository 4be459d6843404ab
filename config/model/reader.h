/* Reading the fields of a config's messages. A message may be NULL, and then has no fields. Every
 * fault raises with its line, and results are in the ambient arena. */
#pragma once

#include "config/model/model_config.h"
#include "config/model/pbtxt.h"

#define NAMES(...)                                                                              \
    {                                                                                           \
        (const char *const[]){__VA_ARGS__}, (int)COUNT_OF(((const char *const[]){__VA_ARGS__})) \
    }

typedef struct {
    Pbtxt file;
    ModelConfig *config;
} Reader;

/* A list of these ends with a NULL name. */
typedef struct {
    const char *name;
    enum { USED, IGNORED, REFUSED } use;
    const char *needs; /* what a refused one asks for */
} Field;

typedef VEC(json_t *) Messages;

/* With a NULL key, at the message. */
_Noreturn PRINTF_LIKE(4) void fail_at(const Reader *reader, json_t *message, const char *key,
                                      const char *format, ...);
void note_ignored(Reader *reader, const char *name);
void check_fields(Reader *reader, json_t *message, const Field *fields);

/* These give NULL, or nothing, for a field that is not given. `kind` names the type. */
json_t *member_at(const Reader *reader, json_t *message, const char *key, json_type type,
                  const char *kind);
json_t *message_at(Reader *reader, json_t *parent, const char *key, const Field *fields);
Messages messages_at(Reader *reader, json_t *parent, const char *key, const Field *fields);
const char *string_at(const Reader *reader, json_t *message, const char *key);
const char *filename_at(const Reader *reader, json_t *message, const char *key);
/* The name of an enum's value, which may be given by its number. */
const char *enum_at(const Reader *reader, json_t *message, const char *key, Names names);
bool flag_at(json_t *message, const char *key);
int64_t int_at(const Reader *reader, json_t *message, const char *key, int64_t least);
int64_t microseconds_at(const Reader *reader, json_t *message, const char *key);
Int64s ints_at(const Reader *reader, json_t *message, const char *key, int64_t least);
Shape shape_at(const Reader *reader, json_t *message, const char *key);
DType dtype_at(const Reader *reader, json_t *message);

/* Raises if it is not given. `what` names the message. */
const char *needed_string_at(const Reader *reader, json_t *message, const char *key,
                             const char *what);

/* The name is of the input that it is for. */
SampleTensor read_sample_tensor(const Reader *reader, json_t *message, const char *name,
                                const char *file_key);
void require_inside(const Reader *reader, json_t *message, const char *key, const char *filename);

/* Each fills its part of the config. */
void read_ensemble(Reader *reader);
void read_sequence_batching(Reader *reader);
void read_warmup(Reader *reader);
void read_agents(Reader *reader);
