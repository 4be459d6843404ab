#include "server/core/thread.h"

enum { STACK_BYTES = 8 << 20 };

int thread_start(pthread_t *thread, const char *name, void *(*body)(void *context), void *context)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int status = pthread_create(thread, &attributes, body, context);
    pthread_attr_destroy(&attributes);
    if (status == 0)
        pthread_setname_np(*thread, name);
    return status;
}
