#include "server/core/thread.h"

#include <errno.h>

#include "ir/support/memory.h"

enum { STACK_BYTES = 8 << 20 };

typedef struct {
    const char *name;
    void *(*body)(void *context);
    void *context;
} Start;

/* Naming another thread would need a /proc that can be written. */
static void *run_named(void *given)
{
    Start start = *(Start *)given;
    mem_free(given);
    pthread_setname_np(pthread_self(), start.name);
    return start.body(start.context);
}

int thread_start(pthread_t *thread, const char *name, void *(*body)(void *context), void *context)
{
    Start *start = mem_alloc(sizeof *start);
    if (!start)
        return ENOMEM;
    *start = (Start){name, body, context};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int status = pthread_create(thread, &attributes, run_named, start);
    pthread_attr_destroy(&attributes);
    if (status != 0)
        mem_free(start);
    return status;
}
