#include "ir/support/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_TEXT_FILE = 1 << 30, FIRST_READ = 1 << 14 };

String text_without_mark(const char *text, size_t length)
{
    require(length < 2 || (memcmp(text, "\xFF\xFE", 2) != 0 && memcmp(text, "\xFE\xFF", 2) != 0),
            "line 1: the text is UTF-16; save it as UTF-8");
    size_t mark = length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    return (String){text + mark, length - mark};
}

typedef struct {
    Arena *arena;
    int fd;
    String text;
} Reading;

static void read_all(void *context)
{
    Reading *reading = context;
    size_t capacity = FIRST_READ, length = 0;
    char *bytes = arena_buffer(reading->arena, capacity + 1, 1);
    for (;;) {
        ssize_t got = read(reading->fd, bytes + length, capacity - length);
        if (got == 0)
            break;
        require(got > 0 || errno == EINTR, "%s", strerror(errno));
        length += (size_t)MAX(got, 0);
        if (length == capacity) {
            require(length < MAX_TEXT_FILE, "the file is larger than 1 GiB");
            capacity *= 4;
            bytes = memcpy(arena_buffer(reading->arena, capacity + 1, 1), bytes, length);
        }
    }
    bytes[length] = '\0';
    reading->text = text_without_mark(bytes, length);
}

String file_read_text(Arena *arena, const char *path)
{
    /* Opening a pipe that has no writer would hang; reading one that has should wait. */
    Reading reading = {arena, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    require(reading.fd >= 0, "%s: %s", path, strerror(errno));
    fcntl(reading.fd, F_SETFL, 0);
    Error err;
    bool ok = attempt(read_all, &reading, &err);
    close(reading.fd);
    if (!ok) {
        fail_within(&err, "%s", path);
        raise_again(&err);
    }
    return reading.text;
}

Names file_read_lines(Arena *arena, const char *path)
{
    VEC(const char *) lines = {0};
    for (const char *at = file_read_text(arena, path).bytes; *at;) {
        size_t length = strcspn(at, "\r\n");
        vec_push(arena, &lines, arena_string(arena, at, length));
        at += length;
        at += *at == '\r';
        at += *at == '\n';
    }
    return (Names){lines.items, lines.count};
}
