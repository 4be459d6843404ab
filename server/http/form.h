/* A multipart/form-data body. */
#pragma once

#include "server/http/request.h"

typedef struct FormPart {
    const char *name;
    const char *filename, *content_type; /* each may be NULL */
    String bytes;                        /* followed by a NUL */
    const struct FormPart *next;
} FormPart;

/* Its parts, in order. The files of a multipart/mixed part come under that part's name. Raises. */
const FormPart *form_parts(Arena *arena, const char *content_type, String body);
