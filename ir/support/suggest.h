/* The nearest names to a mistyped one. Offer every candidate, then take the phrase. */
#pragma once

enum { SUGGESTION_COUNT = 3 };

typedef struct {
    const char *wanted; /* set this and zero the rest */
    const char *names[SUGGESTION_COUNT];
    int distances[SUGGESTION_COUNT];
    char phrase[512];
} Suggestions;

void suggestions_offer(Suggestions *suggestions, const char *name);

/* "; did you mean 'a' or 'b'?", or "" when nothing that was offered is like it. */
const char *suggestions_phrase(Suggestions *suggestions);
