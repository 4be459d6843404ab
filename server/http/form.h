/* A multipart/form-data body. */
#pragma once

#include "server/http/request.h"

typedef struct FormPart {
    const char *name;
    const char *filename, *content_type; /* each may be NULL */
    String bytes;                        /* followed by a NUL */
    struct FormPart *next;
} FormPart;

/* Its parts, in order. Raises. */
const FormPart *request_form(Request *request);
