/* Rows in CSV, as spreadsheets save it. The model's own columns tell where the header is and what
 * the delimiter is, and the file's numbers tell their decimal mark. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "ir/support/formats.h"
#include "ir/support/text_file.h"
#include "ir/support/utf8.h"
#include "server/codec/cells.h"
#include "server/codec/csv_records.h"
#include "server/codec/rows.h"

enum { MOST_TITLE_LINES = 100, MAX_CSV_BYTES = 1 << 30 };

typedef struct {
    Arena *arena;
    Table *table;
    CsvRecords records;
    CsvPlace start;
    const char *delimiters; /* to try */

    int header_line;         /* or 0 */
    int width, header_cells; /* without the empty cells at the header's end, and with them */
    const Column **matched;  /* for each of `width` cells; NULL if it is ignored */

    char mark; /* the decimal one, once a number has shown it */
    int mark_line;
    struct Doubt {
        String text;
        const Column *column;
        int line;
    } doubt; /* the first number that could not be read without the mark */
    bool has_assumed_point;
} CsvReader;

static const char *line_name(int line)
{
    return arena_printf(json_arena(), "line %d", line);
}

static const char *next_cell(const char *cell)
{
    return cell + strlen(cell) + 1;
}

static void require_plain_text(String text)
{
    if (text.length > MAX_CSV_BYTES)
        raise_error(ERR_TOO_LARGE, "the CSV is larger than 1 GiB");
    bool has_nul = memchr(text.bytes, '\0', text.length);
    if (!has_nul && utf8_valid(text.bytes, text.length))
        return;
    const Format *format = has_nul ? format_of(text.bytes, text.length) : NULL;
    require(!format || strstr(format->name, "CSV"),
            "expected CSV, but this is %s; a spreadsheet can save as \"CSV UTF-8\"", format->name);
    int line = 1;
    const char *at = text.bytes, *end = at + text.length;
    for (size_t length; *at && (length = utf8_character(at, (size_t)(end - at))); at += length)
        line += *at == '\r' || (*at == '\n' && (at == text.bytes || at[-1] != '\r'));
    raise_error(ERR_INVALID,
                "line %d: the byte 0x%02X is not UTF-8 text; save the file as \"CSV UTF-8\"", line,
                (unsigned char)*at);
}

static void rewind_to(CsvReader *reader, char delimiter)
{
    reader->records.next = reader->start;
    reader->records.next.delimiter = delimiter;
}

/* Excel's "sep=;" on a line of its own. */
static void read_delimiter_line(CsvReader *reader)
{
    rewind_to(reader, '\n');
    const char *at = reader->start.at, *end = reader->records.end;
    at += at < end && *at == '"';
    if (end - at < 6 || strncasecmp(at, "sep=", 4) != 0 || !strchr("\r\n\"", at[5]))
        return;
    require(!strchr("\r\n\"", at[4]), "line 1: sep= names no delimiter");
    reader->delimiters = arena_string(reader->arena, at + 4, 1);
    rewind_to(reader, at[4]);
    csv_next_record(&reader->records);
    reader->start = reader->records.next;
}

/* The next record that could be the header or the first row. Each line that has a bad quote may
 * cost a pass over the whole text, so the search ends at the second. */
static bool next_opening_record(CsvRecords *records, int *faults)
{
    while (records->next.line <= MOST_TITLE_LINES && *faults < 2 && csv_next_record(records)) {
        *faults += records->problem != NULL;
        if (records->filled > MAX_COLUMNS)
            raise_error(ERR_TOO_LARGE, "line %d has more than %d columns", records->line,
                        MAX_COLUMNS);
        if (!records->is_blank && !records->problem)
            return true;
    }
    return false;
}

/* Makes the last record the header, and returns its names. */
static Names take_header(CsvReader *reader)
{
    const CsvRecords *records = &reader->records;
    const char **names = ARENA_NEW(reader->arena, const char *, records->filled);
    const char *cell = arena_copy(reader->arena, records->cells, records->length, 1);
    for (int i = 0; i < records->filled; i++, cell = next_cell(cell))
        names[i] = cell;
    reader->header_line = records->line;
    reader->width = records->filled;
    reader->header_cells = records->count;
    return (Names){names, records->filled};
}

static int count_known_names(const CsvReader *reader)
{
    int known = 0;
    const char *cell = reader->records.cells;
    for (int i = 0; i < reader->records.filled; i++, cell = next_cell(cell))
        known += columns_find(reader->table->columns, cell) != NULL;
    return known;
}

/* The header is the first record that names the most of the model's columns. False if none does. */
static bool find_named_header(CsvReader *reader)
{
    const Columns *columns = reader->table->columns;
    CsvRecords *records = &reader->records;
    CsvPlace rows = {0};
    Names names = {0};
    int most = 0;
    for (const char *delimiter = reader->delimiters; *delimiter; delimiter++) {
        rewind_to(reader, *delimiter);
        for (int faults = 0; most < columns->all.count && next_opening_record(records, &faults);) {
            int known = count_known_names(reader);
            if (known > most) {
                most = known;
                names = take_header(reader);
                rows = records->next;
            }
        }
    }
    if (!most)
        return false;
    records->next = rows;
    reader->matched = columns_match(reader->arena, columns, names, line_name(reader->header_line));
    for (int i = 0; i < names.count; i++)
        if (!reader->matched[i])
            table_ignore_column(reader->arena, reader->table, names.items[i]);
    return true;
}

static _Noreturn void fail_headless(CsvReader *reader)
{
    const Columns *columns = reader->table->columns;
    require(columns->has_names, "the model's columns have no names, and a CSV of strings needs "
                                "them; \"features\" in an inferd.json beside it can name them");
    String rest = {reader->start.at, (size_t)(reader->records.end - reader->start.at)};
    const char *first = arena_string(reader->arena, rest.bytes, MIN(rest.length, 200));
    first += strspn(first, "\r\n");
    raise_error(ERR_INVALID,
                "the CSV needs a header that names the model's columns, %s, with commas, "
                "semicolons or tabs between them, but it starts with '%.*s'",
                columns_text(reader->arena, columns), (int)strcspn(first, "\r\n"), first);
}

static bool is_name(const char *text)
{
    Cell cell;
    cell_read(&cell, (String){text, strlen(text)}, 0);
    while (*text && !isalpha((unsigned char)*text) && (unsigned char)*text < 0x80)
        text++;
    return *text && cell.kind == CELL_OTHER;
}

/* Whether the cells from `first` on are 0, 1, 2 and so on, as pandas names unnamed columns. */
static bool counts_up(const CsvRecords *records, int first)
{
    const char *cell = first ? next_cell(records->cells) : records->cells;
    for (int i = first; i < records->count; i++, cell = next_cell(cell)) {
        char number[INTEGER_TEXT_MAX + 1];
        *write_signed(number, i - first) = '\0';
        if (strcmp(cell, number) != 0)
            return false;
    }
    return true;
}

static bool is_heading(const CsvReader *reader)
{
    const CsvRecords *records = &reader->records;
    const char *cell = records->cells;
    if (!*cell && records->count == reader->table->columns->all.count + 1 && counts_up(records, 1))
        return true;
    for (int i = 0; i < records->filled; i++, cell = next_cell(cell))
        if (*cell && !is_name(cell))
            return false;
    return records->filled > 0;
}

/* Stops at the first row, with `*rows` before it. Of the records of names before it, one that is
 * too short is a title. Returns the header, which may be empty. */
static Names skip_headings(CsvReader *reader, char delimiter, CsvPlace *rows)
{
    Names header = {0};
    rewind_to(reader, delimiter);
    *rows = reader->records.next;
    reader->header_line = 0;
    for (int faults = 0; next_opening_record(&reader->records, &faults) && is_heading(reader);) {
        /* A line that could not be read may be the first row. */
        if (faults || header.count >= reader->table->columns->all.count)
            break;
        if (reader->records.filled > 1 || reader->table->columns->all.count == 1)
            header = take_header(reader);
        *rows = reader->records.next;
    }
    return header;
}

static void match_by_position(CsvReader *reader)
{
    const Columns *columns = reader->table->columns;
    CsvRecords *records = &reader->records;
    CsvPlace rows;
    Names header;
    /* The comma is tried last, since it may be the decimal mark. */
    for (const char *delimiter = reader->delimiters + strlen(reader->delimiters) - 1;;
         delimiter--) {
        header = skip_headings(reader, *delimiter, &rows);
        if (delimiter == reader->delimiters || records->count > 1)
            break;
    }
    int count = columns->all.count;
    require(header.count || records->count != count || !counts_up(records, 0),
            "line %d may be a row, or pandas' numbers for the columns; start the file with a "
            "header of names",
            records->line);
    bool has_index = header.items && header.count == count + 1 &&
                     (!*header.items[0] || strcmp(header.items[0], "Unnamed: 0") == 0);
    require(!header.count || header.count == count + has_index,
            "line %d has %d columns, and the model takes %d; to pick them by name, list them as "
            "\"features\" in an inferd.json beside it",
            reader->header_line, header.count, count);
    if (!header.count)
        reader->width = reader->header_cells = count;
    if (has_index)
        table_ignore_column(reader->arena, reader->table, header.items[0]);
    reader->matched = ARENA_NEW(reader->arena, const Column *, reader->width);
    for (int i = 0; i < count; i++)
        reader->matched[i + has_index] = &columns->all.items[i];
    records->next = rows;
}

/* Returns what is wrong with the cell, or NULL. */
static const char *put_numeral(CsvReader *reader, char *row, const Column *column, String text)
{
    int line = reader->records.line;
    Cell cell;
    cell_read(&cell, text, reader->mark);
    if (cell.kind == CELL_NUMBER && cell.mark && cell.mark != reader->mark) {
        if (reader->mark)
            return arena_printf(reader->arena, "needs a decimal %s, but line %d needs a decimal %s",
                                cell.mark == '.' ? "point" : "comma", reader->mark_line,
                                cell.mark == '.' ? "comma" : "point");
        reader->mark = cell.mark;
        reader->mark_line = line;
    }
    if (cell.kind != CELL_NUMBER || !cell.doubt || reader->mark)
        return cell_put(row, column, &cell);
    if (cell.doubt == '.' && reader->records.next.delimiter == ',')
        reader->has_assumed_point = true;
    else if (!reader->doubt.line)
        reader->doubt = (struct Doubt){
            {arena_string(reader->arena, text.bytes, text.length), text.length}, column, line};
    return NULL;
}

static void read_row(CsvReader *reader)
{
    const CsvRecords *records = &reader->records;
    char *row = table_add_row(reader->arena, reader->table, records->line);
    String text = {records->cells};
    for (int i = 0; i < reader->width; i++, text.bytes += text.length + 1) {
        text.length = strlen(text.bytes);
        const Column *column = reader->matched[i];
        const char *problem = NULL;
        if (!column || column->is_unused)
            continue;
        if (!text.length)
            problem = cell_put_missing(row, column);
        else if (column->dtype == DT_STRING)
            cell_put_string(reader->arena, row, column, text);
        else
            problem = put_numeral(reader, row, column, text);
        if (problem)
            cell_fail(reader->table->columns, column, line_name(records->line), text, problem);
    }
}

/* Empty cells past the header's end pass only if every row has them. In a few rows they are the
 * sign of a delimiter inside a cell. */
static void require_width(const CsvReader *reader, int first_count)
{
    const CsvRecords *records = &reader->records;
    if (records->count >= reader->width && records->filled <= reader->width &&
        MAX(records->count, reader->header_cells) == MAX(first_count, reader->header_cells))
        return;
    bool is_long = records->count > reader->width;
    raise_error(ERR_INVALID, "line %d has %d cell%s, and %s %d%s", records->line, records->count,
                records->count == 1 ? "" : "s",
                records->count == reader->width ? "the first row has"
                : reader->header_line           ? "the header has"
                                                : "the model takes",
                records->count == reader->width ? first_count : reader->width,
                is_long ? "; a cell that holds the delimiter needs quotes" : "");
}

static void ignore_lines(CsvReader *reader, int first, int end)
{
    for (int line = first; line < end && reader->table->ignored_lines.count < MOST_IGNORED; line++)
        if (line != reader->header_line)
            vec_push(reader->arena, &reader->table->ignored_lines, line);
}

static bool has_unread_numbers(const CsvReader *reader)
{
    return reader->doubt.line || reader->has_assumed_point;
}

/* Ends early once the mark is known, if some number was waiting for it. */
static void read_rows(CsvReader *reader)
{
    CsvRecords *records = &reader->records;
    int first_count = 0, unread = reader->start.line;
    while (!(reader->mark && has_unread_numbers(reader)) && csv_next_record(records)) {
        require(!records->problem, "line %d: %s", records->line, records->problem);
        if (records->is_blank)
            continue;
        first_count = first_count ? first_count : records->count;
        require_width(reader, first_count);
        read_row(reader);
        ignore_lines(reader, unread, records->line);
        unread = records->next.line;
    }
}

static void read_rows_and_their_mark(CsvReader *reader)
{
    CsvPlace rows = reader->records.next;
    read_rows(reader);
    if (!has_unread_numbers(reader))
        return;
    const struct Doubt *doubt = &reader->doubt;
    if (!reader->mark && doubt->line)
        cell_fail(reader->table->columns, doubt->column, line_name(doubt->line), doubt->text,
                  "is ambiguous, as no other number shows whether that mark is for decimals or "
                  "for thousands; add a 0 after decimals, or save without thousands separators");
    if (!reader->mark)
        reader->mark = '.';
    reader->doubt.line = 0;
    reader->has_assumed_point = false;
    reader->table->rows.count = reader->table->ignored_lines.count = 0;
    reader->records.next = rows;
    read_rows(reader);
}

Items rows_from_csv(String text, const Task *task)
{
    task_require_items(task, ITEM_ROW);
    text = text_without_mark(text.bytes, text.length);
    require_plain_text(text);
    Arena *arena = json_arena();
    Table *table = ARENA_NEW(arena, Table, 1);
    const Columns *columns = table->columns = task_columns(task);
    CsvReader reader = {arena, table, {arena, text.bytes + text.length}, {text.bytes, 1}, ",|;\t"};
    require(text.length > 0, "the CSV is empty");
    require(columns->goes_by_position || memchr(text.bytes, '\n', text.length) ||
                memchr(text.bytes, '\r', text.length),
            "the CSV has only one line, so it lacks a header or has no rows; with curl, use "
            "--data-binary, as -d drops line ends");
    read_delimiter_line(&reader);
    if (!columns->has_names || !find_named_header(&reader))
        (columns->goes_by_position ? match_by_position : fail_headless)(&reader);
    read_rows_and_their_mark(&reader);
    require(table->rows.count > 0, "the CSV has no rows");
    return (Items){ITEM_ROW, table->rows.count, .table = table};
}
