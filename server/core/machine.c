#include "server/core/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "ir/support/memory.h"
#include "runtime/cpu/cgroup.h"

/* The number that follows `skipped` others on the first line that starts with `key`, or 0. */
static size_t read_number(const char *path, const char *key, int skipped)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    size_t value = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        char *at = line + strlen(key);
        for (int i = 0; i <= skipped; i++)
            value = strtoull(at, &at, 10);
        break;
    }
    fclose(file);
    return value;
}

size_t machine_memory(void)
{
    size_t physical = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t limit = cgroup_memory_limit(OWN_CGROUPS, CGROUP_ROOT);
    return MIN(physical, limit);
}

double process_cpu_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

MachineUse machine_use(void)
{
    enum { IDLE = 3, WAITING = 4, STATES = 8, KIB = 1024 };
    static double last_busy, last_total;
    double busy = 0, total = 0;
    for (int state = 0; state < STATES; state++) {
        double ticks = (double)read_number("/proc/stat", "cpu ", state);
        total += ticks;
        busy += state == IDLE || state == WAITING ? 0 : ticks;
    }
    MachineUse use = {total > last_total ? MIN((busy - last_busy) / (total - last_total), 1) : 0,
                      read_number("/proc/meminfo", "MemTotal:", 0) * KIB};
    use.used_bytes = use.total_bytes - read_number("/proc/meminfo", "MemAvailable:", 0) * KIB;
    last_busy = busy;
    last_total = total;
    return use;
}
