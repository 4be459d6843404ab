/* libcsv is fed a line at a time, with room made beforehand for all that the line can hold. So it
 * never allocates, its callbacks never raise, and each record's line is known. */
#include "server/codec/csv_records.h"

#include <string.h>

#include "ir/support/stop.h"

static void take_cell(void *bytes, size_t length, void *context)
{
    CsvRecords *records = context;
    *(char *)mempcpy(records->cells + records->length, bytes, length) = '\0';
    records->length += length + 1;
    records->count++;
    if (length)
        records->filled = records->count;
}

static void end_record(int terminator, void *context)
{
    (void)terminator;
    ((CsvRecords *)context)->has_ended = true;
}

static void make_room(CsvRecords *records, size_t bytes)
{
    if (bytes > records->capacity) {
        size_t old = records->capacity, capacity = MAX(bytes, 2 * old + 256);
        char *cells = arena_buffer(records->arena, capacity, 2);
        if (old) {
            memcpy(cells, records->cells, records->length);
            memcpy(cells + capacity, records->entry, records->parser.entry_pos);
        }
        records->cells = cells;
        records->entry = (unsigned char *)cells + capacity;
        records->capacity = capacity;
    }
    records->parser.entry_buf = records->entry;
    records->parser.entry_size = records->capacity;
}

/* Moves past the next line, and returns its length with the first byte of its line end. */
static size_t take_line(CsvRecords *records)
{
    const char *start = records->next.at, *at = start, *end = records->end;
    while (at < end && *at != '\n' && *at != '\r')
        at++;
    at += at < end;
    records->next.at = at + (at < end && at[-1] == '\r' && *at == '\n');
    records->next.line++;
    stop_check(at - start);
    return (size_t)(at - start);
}

static const char *parse_record(CsvRecords *records)
{
    struct csv_parser *parser = &records->parser;
    const char *start = records->next.at;
    for (const char *fed = start; !records->has_ended;) {
        if (records->next.at == records->end) {
            if (csv_fini(parser, take_cell, end_record, records) != 0)
                return "a quote is opened and never closed";
            break;
        }
        const char *line = records->next.at;
        size_t length = (size_t)(line - fed) + take_line(records);
        make_room(records, (size_t)(records->next.at - start) + 2);
        if (csv_parse(parser, fed, length, take_cell, end_record, records) != length)
            return "a quote is out of place; put a cell that has one in quotes, and double it";
        fed += length;
    }
    return NULL;
}

bool csv_next_record(CsvRecords *records)
{
    CsvPlace start = records->next;
    if (start.at == records->end)
        return false;
    csv_init(&records->parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
    csv_set_delim(&records->parser, (unsigned char)start.delimiter);
    records->line = start.line;
    records->length = 0;
    records->count = records->filled = 0;
    records->has_ended = false;
    records->problem = parse_record(records);
    if (records->problem) {
        records->next = start;
        take_line(records);
        records->count = records->filled = 0;
    }
    /* A lone "" is how pandas writes the missing value of a table with one column. */
    records->is_blank =
        !records->problem && !records->filled && !(records->count == 1 && *start.at == '"');
    return true;
}
