/* The nearest names to a mistyped one. Offer every candidate, then take the phrase. */
#pragma once

#include <stddef.h>

enum { SUGGESTION_COUNT = 3 };

typedef struct {
    const char *wanted; /* set this and zero the rest */
    const char *names[SUGGESTION_COUNT];
    int distances[SUGGESTION_COUNT];
    size_t effort;
    char phrase[512];
} Suggestions;

void suggestions_offer(Suggestions *suggestions, const char *name);

/* From now on this thread ignores the offers that would make one search take more than about a
 * millisecond. */
void suggestions_hurry(void);

/* "; did you mean 'a' or 'b'?", or "" when nothing that was offered is like it. */
const char *suggestions_phrase(Suggestions *suggestions);
