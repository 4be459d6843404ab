/* Usage: read_rate THREADS
 * Prints the bytes a second of the fastest way that it finds to read a buffer far past the caches.
 */

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { BUFFER = 1 << 30, HUGE_PAGE = 2 << 20, LINE = 64, MAX_THREADS = 256, MAX_AHEAD = 2048 };

typedef uint64_t Lanes __attribute__((vector_size(LINE / 2)));

typedef struct {
    const char *start;
    size_t size;
    size_t streams; /* places read side by side, which keeps more misses in flight */
    size_t ahead;   /* how far to prefetch, or 0 */
    volatile uint64_t sum;
} Share;

static void *read_share(void *argument)
{
    Share *share = argument;
    const size_t streams = share->streams, ahead = share->ahead;
    /* An odd number of lines, so that the streams do not meet in one set of the cache. */
    const size_t length = ((share->size / streams / LINE - 1) | 1) * LINE;
    Lanes low = {0}, high = {0};
    for (const char *row = share->start, *end = row + length; row < end; row += LINE)
        for (size_t stream = 0; stream < streams; stream++) {
            const char *line = row + stream * length;
            if (ahead)
                __builtin_prefetch(line + ahead);
            low += ((const Lanes *)line)[0];
            high += ((const Lanes *)line)[1];
        }
    low += high;
    share->sum = low[0] + low[1] + low[2] + low[3];
    return NULL;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double rate(const char *buffer, size_t threads, size_t streams, size_t ahead)
{
    pthread_t ids[MAX_THREADS];
    Share shares[MAX_THREADS];
    size_t size = BUFFER / threads / LINE * LINE;
    double started = now();
    for (size_t i = 0; i < threads; i++) {
        shares[i] = (Share){buffer + i * size, size, streams, ahead, 0};
        if (pthread_create(&ids[i], NULL, read_share, &shares[i]))
            abort();
    }
    for (size_t i = 0; i < threads; i++)
        pthread_join(ids[i], NULL);
    return (double)(size * threads) / (now() - started);
}

int main(int argc, char **argv)
{
    size_t threads = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    if (threads < 1 || threads > MAX_THREADS) {
        fputs("usage: read_rate THREADS\n", stderr);
        return 2;
    }
    char *buffer = aligned_alloc(HUGE_PAGE, BUFFER + HUGE_PAGE);
    if (!buffer) {
        perror("read_rate");
        return 1;
    }
    madvise(buffer, BUFFER, MADV_HUGEPAGE);
    memset(buffer, 1, BUFFER);
    double best = 0;
    for (size_t streams = 1; streams <= 16; streams *= 2)
        for (size_t ahead = 0; ahead <= MAX_AHEAD; ahead = ahead ? ahead * 4 : 512) {
            double measured = rate(buffer, threads, streams, ahead);
            best = measured > best ? measured : best;
        }
    printf("%.0f\n", best);
    free(buffer);
    return 0;
}
