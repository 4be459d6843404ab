/* JSON bodies and replies. A body is read into Values. A reply is built with jansson, with splices
 * for what is too bulky for that. Both are in the ambient arena. */
#pragma once

#include "config/json/json.h"
#include "server/codec/value.h"

enum { MAX_JSON_DEPTH = 64, MAX_ENVELOPE_BYTES = 4 << 20 };

/* `text` must be followed by a NUL, and outlive the values. */
const Value *document_parse(const char *text, size_t length);

/* Text that goes into the output as it is. `write` returns its end, at most `limit` bytes on. Only
 * document_write can write one. */
json_t *json_splice(char *(*write)(char *out, const void *context), const void *context,
                    size_t limit);
json_t *json_verbatim(const char *text);

/* The value as compact text, with `spare` bytes of room after it. */
char *document_write(const json_t *value, size_t spare, size_t *length);
