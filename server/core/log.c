#include "server/core/log.h"

#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "ir/support/clock.h"
#include "ir/support/utf8.h"
#include "server/http/route.h"

static const char *const level_names[] = {"error", "warning", "info"};

bool log_is_json(void)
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

/* One write, so that the lines of threads do not mix. */
static void end_line(Text *line)
{
    text_puts(line, log_is_json() ? "}\n" : "\n");
    if (!line->failed)
        fwrite(line->bytes, 1, line->length, stderr);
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

void log_request(const Request *request)
{
    bool our_fault = request->reply.status == 500;
    if (!our_fault && !settings.log_requests)
        return;
    int64_t microseconds = (clock_ns() - request->received_ns) / 1000;
    Text line = {0};
    begin_line(&line, our_fault ? LOG_ERROR : LOG_INFO, "request");
    add_text(&line, "id", request->id);
    add_text(&line, "method", request->method);
    /* A session's id is its password, so such a path is logged as its pattern. If it has no route,
     * the error's message quotes it too. */
    bool secret = strstr(request->route ? request->route->path : request->path, "/sessions/");
    const char *pattern = request->route ? request->route->path : "/sessions/...";
    add_text(&line, "path", secret ? pattern : request->path);
    add_number(&line, "status", request->reply.status);
    add_number(&line, "ms", (double)microseconds / 1e3);
    add_number(&line, "bytes", (double)request->reply.length);
    if (request->reply.status != 200)
        add_text(&line, "error",
                 secret && !request->route ? error_code(&request->error) : request->error.message);
    end_line(&line);
}
