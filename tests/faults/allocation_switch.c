/* Linked into a copy of the daemon, so that a test can choose which allocation fails. The test
 * listens on the abstract socket that ALLOCATION_SWITCH names, and sends counts for mem_fail_after;
 * each is answered with what that returned. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "ir/support/memory.h"

static void *obey(void *name)
{
    struct sockaddr_un address = {AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", (char *)name);
    int test = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (test < 0 || connect(test, (struct sockaddr *)&address,
                            (socklen_t)(sizeof address.sun_family + 1 + (size_t)length)) != 0)
        abort();
    for (long count; read(test, &count, sizeof count) == sizeof count;) {
        count = mem_fail_after(count);
        if (write(test, &count, sizeof count) != sizeof count)
            break;
    }
    close(test);
    return NULL;
}

__attribute__((constructor)) static void start_switch(void)
{
    char *name = getenv("ALLOCATION_SWITCH");
    if (!name)
        return;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, obey, name) != 0)
        abort();
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
