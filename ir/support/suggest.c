#include "ir/support/suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "ir/support/memory.h"

/* Exporters' long names differ at their ends, and the cost must not grow with a name's square. */
enum { COMPARED_LENGTH = 64 };

enum { UNRELATED = -1, MISSPELT = 1 << 16 };

enum { HURRIED_EFFORT = 1 << 17 }; /* in pairs of letters */

static _Thread_local bool is_hurried;

void suggestions_hurry(void)
{
    is_hurried = true;
}

static const char *compared_part(const char *name)
{
    size_t length = strlen(name);
    return name + (length > COMPARED_LENGTH ? length - COMPARED_LENGTH : 0);
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* How many letters must be added, dropped, changed or swapped with a neighbour, ignoring case. */
static int edit_distance(const char *a, const char *b)
{
    int rows[3][COMPARED_LENGTH + 1] = {0}, height = (int)strlen(a), width = (int)strlen(b);
    for (int j = 0; j <= width; j++)
        rows[0][j] = j;
    for (int i = 1; i <= height; i++) {
        int *row = rows[i % 3];
        const int *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (int j = 1; j <= width; j++) {
            row[j] =
                MIN(above[j - 1] + !same_letter(a[i - 1], b[j - 1]), MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[height % 3][width];
}

/* Names that contain the wanted one come first, the shortest leading; then its misspellings, and
 * names that are most of it. */
static int distance_between(const char *wanted, const char *name)
{
    size_t wanted_length = strlen(wanted), length = strlen(name);
    if (wanted_length > 1 && length >= wanted_length && strcasestr(name, wanted))
        return (int)MIN(length - wanted_length, MISSPELT - 1);
    int edits = edit_distance(compared_part(wanted), compared_part(name));
    int longer = (int)MIN(MAX(wanted_length, length), COMPARED_LENGTH);
    bool is_near = edits <= MAX(longer / 3, 1) ||
                   (length > 2 && 2 * length >= wanted_length && strcasestr(wanted, name));
    return is_near ? MISSPELT + edits : UNRELATED;
}

void suggestions_offer(Suggestions *suggestions, const char *name)
{
    if (is_hurried && suggestions->effort > HURRIED_EFFORT)
        return;
    suggestions->effort += strlen(compared_part(suggestions->wanted)) * strlen(name);
    int distance = distance_between(suggestions->wanted, name);
    if (distance == UNRELATED)
        return;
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
