/* The server's threads. Any of them may compile and run models. */
#pragma once

#include <pthread.h>
#include <stdint.h>

/* Returns 0, or the reason as pthread_create does. */
int thread_start(pthread_t *thread, const char *name, void *(*body)(void *context), void *context);

/* As pthread_cond_wait, but no later than `until_ns` on clock_ns(). */
void condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t until_ns);
