#include "server/core/log.h"

#include <stdarg.h>
#include <string.h>
#include <time.h>

#include "config/settings/settings.h"
#include "ir/support/utf8.h"
#include "server/core/log_writer.h"

static const char *const level_names[] = {"error", "warning", "info"};

static bool log_is_json(void)
{
    return settings.log_format && strcmp(settings.log_format, "json") == 0;
}

static bool is_wanted(LogLevel level)
{
    Names levels = {level_names, COUNT_OF(level_names)};
    return !settings.log_level || (int)level <= names_find(levels, settings.log_level);
}

/* C0 and C1 controls could start a line or steer a terminal. */
static void append_printable(Text *line, const char *text)
{
    for (size_t left = strlen(text), size; left > 0; text += size, left -= size) {
        unsigned char first = (unsigned char)*text;
        size = utf8_character(text, left);
        if (size == 0 || first < ' ' || first == 0x7F ||
            (first == 0xC2 && (unsigned char)text[1] < 0xA0)) {
            text_printf(line, "\\x%02x", first);
            size = 1;
        } else {
            text_append(line, text, size);
        }
    }
}

static void begin_line(Text *line, LogLevel level, const char *message)
{
    struct timespec now;
    struct tm utc;
    char time[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(time, sizeof time, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    text_printf(line,
                log_is_json() ? "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"message\":"
                              : "%s.%03ldZ %-7s ",
                time, now.tv_nsec / 1000000, level_names[level]);
    (log_is_json() ? utf8_quote : append_printable)(line, message);
}

static void add_text(Text *line, const char *key, const char *value)
{
    text_printf(line, log_is_json() ? ",\"%s\":" : " %s=", key);
    Text quoted = {0};
    utf8_quote(&quoted, value);
    (log_is_json() ? text_puts : append_printable)(line, quoted.failed ? "\"\"" : quoted.bytes);
    text_free(&quoted);
}

static void add_number(Text *line, const char *key, double value)
{
    text_printf(line, log_is_json() ? ",\"%s\":%.10g" : " %s=%.10g", key, value);
}

static void end_line(Text *line)
{
    text_puts(line, log_is_json() ? "}\n" : "\n");
    if (!line->failed)
        log_write(line->bytes, line->length);
    text_free(line);
}

void log_line(LogLevel level, const char *format, ...)
{
    if (!is_wanted(level))
        return;
    char message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    Text line = {0};
    begin_line(&line, level, message);
    end_line(&line);
}

void log_fields(LogLevel level, const char *message, const LogField *fields, int count)
{
    Text line = {0};
    begin_line(&line, level, message);
    for (const LogField *field = fields; field < fields + count; field++) {
        if (field->text)
            add_text(&line, field->key, field->text);
        else
            add_number(&line, field->key, field->number);
    }
    end_line(&line);
}

void log_last_words(const char *message)
{
    if (log_is_json()) {
        log_line(LOG_ERROR, "%s", message);
        return;
    }
    char line[sizeof((Error *)0)->message + 16];
    size_t length = (size_t)snprintf(line, sizeof line, "inferd: %.2048s\n", message);
    /* It may quote a file. This allocates nothing, as memory may be what ran out. */
    for (unsigned char *at = (unsigned char *)line; *at; at++) {
        if (*at == 0xC2 && at[1] >= 0x80 && at[1] < 0xA0)
            at[0] = at[1] = '?';
        else if ((*at < ' ' && *at != '\n' && *at != '\t') || *at == 0x7F)
            *at = '?';
    }
    log_write(line, length);
}
