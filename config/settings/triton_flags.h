/* The flags of Triton's own program, and what becomes of each. */
#pragma once

#include "config/settings/settings.h"

typedef enum {
    TRITON_HONOURED,
    TRITON_IGNORED, /* it only tunes Triton */
    TRITON_REFUSED, /* a BOOL only when it is true */
} TritonFate;

typedef struct {
    const char *name;
    const char *placeholder; /* NULL if it takes no value */
    TritonFate fate;
    const char *help;     /* of a refused one, the reason */
    const char *setting;  /* the one of ours that takes its value as it is */
    const char *fallback; /* Triton's default */
    const char *section;  /* on the first flag of each */
} TritonFlag;

extern const TritonFlag triton_flags[];
extern const int triton_flag_count;

void triton_flags_print_help(FILE *out);
