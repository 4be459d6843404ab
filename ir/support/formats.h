/* Recognises what people give by mistake where a model or JSON is expected. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *name; /* "a JPEG image" */
    /* What to add where a model was expected, and where JSON was. May be NULL. */
    const char *for_model, *for_json;
} Format;

/* NULL if it is none that we know. ONNX and JSON are not among them. */
const Format *format_of(const char *bytes, size_t length);

/* Whether the bytes start with something that no text holds. */
bool looks_binary(const char *bytes, size_t length);
