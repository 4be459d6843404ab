/* Reads a list or an object of a body one item at a time, so that its size costs no memory. */
#pragma once

#include "server/codec/value.h"

typedef struct {
    Value whole; /* set this to a list or an object, and zero the rest */
    Value item;  /* an object here can be read only by another cursor */
    String key;  /* of an object's item */
    int count;   /* of the items so far */
    const char *at;
} Cursor;

/* False after the last. Raises on malformed JSON. */
bool cursor_next(Cursor *cursor);
