/* Threads that may compile and run models. */
#pragma once

#include <pthread.h>

/* As pthread_create, with a stack whose size does not depend on `ulimit -s`. */
int thread_start(pthread_t *thread, void *(*body)(void *context), void *context);
