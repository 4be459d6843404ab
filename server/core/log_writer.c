#include "server/core/log_writer.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ir/support/clock.h"
#include "ir/support/memory.h"
#include "server/core/thread.h"

enum { BACKLOG_BYTES = 1 << 20, FLUSH_NS = 1000 * 1000 * 1000 };

typedef struct {
    size_t length;
    char bytes[BACKLOG_BYTES];
} Backlog;

/* One fills while the other is being written. */
static Backlog backlogs[2];

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Backlog *filling; /* NULL if there is no thread */
    bool is_writing;
    atomic_uint_fast64_t dropped;
} writer = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void write_all(const char *bytes, size_t length)
{
    while (length > 0) {
        ssize_t written = write(STDERR_FILENO, bytes, length);
        if (written < 0 && errno != EINTR && errno != EAGAIN)
            return;
        if (written < 0)
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
        bytes += MAX(written, 0);
        length -= (size_t)MAX(written, 0);
    }
}

/* A write for each, so that another process on the same pipe cannot cut into one. */
static void write_lines(const Backlog *backlog)
{
    for (const char *line = backlog->bytes, *end; line < backlog->bytes + backlog->length;
         line = end) {
        end = (const char *)rawmemchr(line, '\n') + 1;
        write_all(line, (size_t)(end - line));
    }
}

static void *write_backlogs(void *unused)
{
    pthread_mutex_lock(&writer.lock);
    for (;;) {
        while (writer.filling->length == 0)
            pthread_cond_wait(&writer.changed, &writer.lock);
        Backlog *full = writer.filling;
        writer.filling = &backlogs[full == backlogs];
        writer.is_writing = true;
        pthread_mutex_unlock(&writer.lock);
        write_lines(full);
        pthread_mutex_lock(&writer.lock);
        full->length = 0;
        writer.is_writing = false;
        pthread_cond_broadcast(&writer.changed);
    }
    return unused;
}

void log_writer_start(void)
{
    struct stat info;
    if (fstat(STDERR_FILENO, &info) != 0 || S_ISREG(info.st_mode))
        return;
    pthread_t thread;
    writer.filling = backlogs;
    int status = thread_start(&thread, "inferd-log", write_backlogs, NULL);
    if (status != 0) {
        writer.filling = NULL;
        raise_error(ERR_INTERNAL, "cannot start the log's thread: %s", strerror(status));
    }
    pthread_detach(thread);
}

void log_writer_flush(void)
{
    int64_t until_ns = clock_ns() + FLUSH_NS;
    pthread_mutex_lock(&writer.lock);
    while (writer.filling && (writer.filling->length > 0 || writer.is_writing) &&
           clock_ns() < until_ns)
        condition_wait_until(&writer.changed, &writer.lock, until_ns);
    pthread_mutex_unlock(&writer.lock);
}

void log_write(const char *line, size_t length)
{
    pthread_mutex_lock(&writer.lock);
    Backlog *backlog = writer.filling;
    if (backlog && length <= BACKLOG_BYTES - backlog->length) {
        memcpy(backlog->bytes + backlog->length, line, length);
        backlog->length += length;
        pthread_cond_broadcast(&writer.changed);
    } else if (backlog) {
        writer.dropped++;
    }
    pthread_mutex_unlock(&writer.lock);
    if (!backlog)
        write_all(line, length);
}

uint64_t log_lines_dropped(void)
{
    return writer.dropped;
}
