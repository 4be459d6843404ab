/* The server's threads. Any of them may compile and run models. */
#pragma once

#include <pthread.h>

/* Returns 0, or the reason as pthread_create does. */
int thread_start(pthread_t *thread, const char *name, void *(*body)(void *context), void *context);
