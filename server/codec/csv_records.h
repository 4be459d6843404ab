/* A CSV's records one by one, from libcsv. */
#pragma once

#include <csv.h>

#include "ir/support/arena.h"
#include "ir/support/string.h"

/* Where reading goes on. */
typedef struct {
    const char *at;
    int line;
    char delimiter;
} CsvPlace;

typedef struct {
    Arena *arena;
    const char *end; /* of a text with no NUL in it */
    CsvPlace next;   /* may be set between records */

    /* The last record. Its cells follow each other, each with a NUL after it. */
    char *cells;
    int line, count, filled; /* `filled` leaves out the empty cells at its end */
    bool is_blank;           /* it has nothing but delimiters and spaces */
    const char *problem;     /* with its quotes; the next record is then the line after its first */

    struct csv_parser parser;
    unsigned char *entry;
    size_t length, capacity;
    bool has_ended;
} CsvRecords;

/* False at the end of the text. Raises only for memory or a stop. */
bool csv_next_record(CsvRecords *records);
