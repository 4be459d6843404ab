/* The buffers that OpenBLAS packs into. Its own allocator retries a failed mmap without end, and
 * overruns its table past 128 callers, so the linker sends its calls here (--wrap).
 *
 * Raising through its frames is safe at this one point: a routine takes its one buffer before it
 * holds anything else. */
#include <pthread.h>
#include <sys/mman.h>

#include "ir/ops/shared/blas.h"
#include "ir/support/clock.h"
#include "ir/support/error.h"
#include "ir/support/stop.h"

enum {
    BUFFER_BYTES = 128 << 20, /* as it maps itself; only the start is ever touched */
    FOR_ITS_THREADS = 2,      /* a purpose: such a buffer is taken at start-up, and kept */
    NANOSECONDS_BETWEEN_LOOKS = 2000000,
};

void *take_buffer(int purpose) __asm__("__wrap_blas_memory_alloc");
void return_buffer(void *buffer) __asm__("__wrap_blas_memory_free");
void *take_own_buffer(int purpose) __asm__("__real_blas_memory_alloc");
void return_own_buffer(void *buffer) __asm__("__real_blas_memory_free");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;
static void *buffers[BLAS_MOST_CALLERS]; /* those in use come first */
static int mapped, in_use;

static bool map_another(void)
{
    if (mapped == BLAS_MOST_CALLERS)
        return false;
    void *buffer =
        mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer != MAP_FAILED)
        buffers[mapped++] = buffer;
    return buffer != MAP_FAILED;
}

void *take_buffer(int purpose)
{
    if (purpose == FOR_ITS_THREADS)
        return take_own_buffer(purpose);
    pthread_mutex_lock(&lock);
    while (in_use == mapped && !map_another() && mapped > 0 && !stop_is_due(stop_watched()))
        condition_wait_until(&returned, &lock, clock_ns() + NANOSECONDS_BETWEEN_LOOKS);
    void *buffer = in_use < mapped ? buffers[in_use++] : NULL;
    pthread_mutex_unlock(&lock);
    if (buffer)
        return buffer;
    stop_check(STOP_PERIOD);
    raise_error(ERR_NO_MEMORY, "out of memory: could not map %d bytes for a matrix product",
                BUFFER_BYTES);
}

void return_buffer(void *buffer)
{
    pthread_mutex_lock(&lock);
    int place = 0;
    while (place < in_use && buffers[place] != buffer)
        place++;
    bool is_ours = place < in_use;
    if (is_ours) {
        buffers[place] = buffers[--in_use];
        buffers[in_use] = buffer;
        pthread_cond_signal(&returned);
    }
    pthread_mutex_unlock(&lock);
    if (!is_ours)
        return_own_buffer(buffer);
}
