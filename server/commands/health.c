/* A probe for images that have no curl. */
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ir/support/text_file.h"
#include "server/commands/command.h"
#include "server/core/listener.h"
#include "server/models/locations.h"

enum { TIMEOUT_S = 5 };

/* Whether /proc/PROCESS/LINK is the file that /proc/self/LINK is. */
static bool shares(Arena *arena, const char *process, const char *link)
{
    struct stat theirs, ours;
    return stat(arena_printf(arena, "/proc/%s/%s", process, link), &theirs) == 0 &&
           stat(arena_printf(arena, "/proc/self/%s", link), &ours) == 0 &&
           theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;
}

typedef struct {
    Arena *arena;
    const char *process;
    Words words;
} Reading;

static void read_arguments(void *context)
{
    Reading *reading = context;
    Arena *arena = reading->arena;
    String line = file_read_text(arena, arena_printf(arena, "/proc/%s/cmdline", reading->process));
    VEC(char *) words = {0};
    for (size_t at = 0; at < line.length; at += strlen(line.bytes + at) + 1)
        vec_push(arena, &words, (char *)line.bytes + at);
    reading->words = (Words){words.count, words.items};
}

/* Loads the settings of a daemon that runs from this program's file under this root, and returns
 * its command. NULL if there is none. */
static const Command *find_daemon(Arena *arena)
{
    Names processes = list_folder(arena, "/proc", false);
    for (int i = 0; i < processes.count; i++) {
        Reading reading = {arena, processes.items[i]};
        Error has_ended;
        if (!shares(arena, reading.process, "exe") || !shares(arena, reading.process, "root") ||
            !attempt(read_arguments, &reading, &has_ended))
            continue;
        const char *name = command_take_name(&reading.words);
        const Command *command = name ? command_named(name) : NULL;
        if (command && command->endpoints) {
            command_load_settings(arena, command, reading.words);
            return command;
        }
    }
    return NULL;
}

static int connect_to(Arena *arena, Endpoint *to)
{
    if (strcmp(to->host, "0.0.0.0") == 0 || strcmp(to->host, "::") == 0)
        to->host = "127.0.0.1";
    const struct addrinfo *address = listener_resolve(arena, to->host, to->port);
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval timeout = {TIMEOUT_S};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    require(connect(fd, address->ai_addr, address->ai_addrlen) == 0,
            "cannot connect to %s port %d: %s", to->host, to->port, strerror(errno));
    return fd;
}

static int health(Arena *arena)
{
    const char *state = settings.live ? "live" : "ready";
    const Command *daemon = settings.find ? find_daemon(arena) : NULL;
    Endpoints endpoints = (daemon ? daemon : command_named("serve"))->endpoints();
    Endpoint to = endpoints.http.host ? endpoints.http : endpoints.grpc;
    int fd = connect_to(arena, &to);
    if (to.tls_cert || !endpoints.http.host) {
        puts("listening");
        return close(fd);
    }
    const char *request = arena_printf(arena, "GET /v2/health/%s HTTP/1.0\r\n\r\n", state);
    char reply[sizeof "HTTP/1.1 200"] = "";
    bool answered = send(fd, request, strlen(request), MSG_NOSIGNAL) > 0 &&
                    recv(fd, reply, sizeof reply - 1, MSG_WAITALL) == sizeof reply - 1;
    close(fd);
    require(answered, "no answer from %s port %d", to.host, to.port);
    const char *status = reply + strlen("HTTP/1.1 ");
    require(strcmp(status, "200") == 0, "not %s (status %s)", state, status);
    puts(state);
    return 0;
}

COMMAND("health", FOR_HEALTH, "", "Exit with 0 if a running daemon is ready, else with 1.", health,
        "It reads the same variables and file as 'serve'. With TLS, or with gRPC alone, it only\n"
        "connects.\n")
