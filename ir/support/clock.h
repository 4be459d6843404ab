#pragma once

#include <pthread.h>
#include <stdint.h>
#include <time.h>

/* Monotonic nanoseconds. */
static inline int64_t clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* As pthread_cond_wait, but no later than `until_ns` on clock_ns(). */
static inline void condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                                        int64_t until_ns)
{
    struct timespec until = {until_ns / 1000000000, until_ns % 1000000000};
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
}
