#include "ir/support/suggest.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "ir/support/memory.h"

/* Exporters' long names differ at their ends, and the cost must not grow with a name's square. */
enum { COMPARED_LENGTH = 64 };

static const char *compared_part(const char *name)
{
    size_t length = strlen(name);
    return name + (length > COMPARED_LENGTH ? length - COMPARED_LENGTH : 0);
}

/* Levenshtein's distance, ignoring case. */
static int edit_distance(const char *a, const char *b)
{
    int row[COMPARED_LENGTH + 1] = {0}, width = (int)strlen(b);
    for (int j = 0; j <= width; j++)
        row[j] = j;
    for (; *a; a++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= width; j++) {
            int replace =
                diagonal + (tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]));
            diagonal = row[j];
            row[j] = MIN(replace, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[width];
}

void suggestions_offer(Suggestions *suggestions, const char *name)
{
    int distance = edit_distance(compared_part(suggestions->wanted), compared_part(name));
    for (int i = 0; i < SUGGESTION_COUNT && name; i++) {
        const char *held = suggestions->names[i];
        int held_distance = suggestions->distances[i];
        int order = held ? strcmp(name, held) : -1;
        if (order == 0)
            return;
        if (!held || distance < held_distance || (distance == held_distance && order < 0)) {
            suggestions->names[i] = name;
            suggestions->distances[i] = distance;
            name = held;
            distance = held_distance;
        }
    }
}

const char *suggestions_phrase(Suggestions *suggestions)
{
    char *phrase = suggestions->phrase;
    int length = 0;
    phrase[0] = '\0';
    for (int i = 0; i < SUGGESTION_COUNT && suggestions->names[i]; i++) {
        bool last = i + 1 == SUGGESTION_COUNT || !suggestions->names[i + 1];
        const char *lead = i == 0 ? "; did you mean " : last ? " or " : ", ";
        length += snprintf(phrase + length, sizeof suggestions->phrase - (size_t)length,
                           "%s'%.150s'%s", lead, suggestions->names[i], last ? "?" : "");
    }
    return phrase;
}
