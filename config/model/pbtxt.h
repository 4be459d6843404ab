/* Protobuf's text format, read into JSON values in the ambient arena. */
#pragma once

#include "config/json/json.h"
#include "ir/support/containers.h"

typedef struct {
    Names repeated; /* fields that are lists, however they are written */
    Names maps;     /* fields whose {key, value} messages become an object */
} PbtxtSchema;

typedef struct {
    json_t *root;
    Map lines;
} Pbtxt;

/* Enum names become strings, and so do t and f. `text` is followed by a NUL. Raises, with the line.
 */
Pbtxt pbtxt_parse(const char *text, size_t length, const PbtxtSchema *schema);

/* Where a field was first written, or with a NULL key where the message began; 0 if unknown. */
int pbtxt_line(const Pbtxt *file, json_t *message, const char *key);

/* Whether a value says no more than leaving its field out does. A message always says more. */
bool pbtxt_is_default(const json_t *value);
