/* How many cores this process may keep busy. */
#include "runtime/cpu/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"

/* Reads the one or two numbers that a file starts with. What is missing becomes 0 or -1. */
static void read_numbers(const char *folder, const char *name, long numbers[2])
{
    char path[PATH_MAX], text[64];
    numbers[0] = numbers[1] = -1;
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return;
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    if (fgets(text, sizeof text, file)) {
        char *rest;
        numbers[0] = strtol(text, &rest, 10);
        numbers[1] = strtol(rest, NULL, 10);
    }
    fclose(file);
}

/* Rounds down: a pool that outruns its quota is stalled for the rest of the period. */
static size_t folder_limit(const char *folder)
{
    long quota[2], period[2];
    read_numbers(folder, "cpu.max", quota);
    if (quota[0] <= 0) {
        read_numbers(folder, "cpu.cfs_quota_us", quota);
        read_numbers(folder, "cpu.cfs_period_us", period);
        quota[1] = period[0];
    }
    return quota[0] > 0 && quota[1] > 0 ? size_max((size_t)(quota[0] / quota[1]), 1) : SIZE_MAX;
}

size_t cgroup_cpu_limit(const char *membership, const char *root)
{
    size_t limit = SIZE_MAX;
    FILE *file = fopen(membership, "re");
    if (!file)
        return limit;
    char line[PATH_MAX], folder[2 * PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (!rest || (*controllers && !strstr(controllers, "cpu")))
            continue;
        rest[strcspn(rest, "\n")] = '\0';
        snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, rest);
        /* A container may see its own group at the root, so missing folders are passed over. */
        for (char *cut = strchr(folder, '\0'); cut && cut >= folder + strlen(root);
             cut = strrchr(folder, '/')) {
            *cut = '\0';
            limit = size_min(limit, folder_limit(folder));
        }
    }
    fclose(file);
    return limit;
}

/* Two hardware threads of one core share its FMA units, so they count once. */
static size_t allowed_cores(void)
{
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        long online = sysconf(_SC_NPROCESSORS_ONLN);
        return online > 0 ? (size_t)online : 1;
    }
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        char folder[64];
        long siblings[2];
        snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d/topology", cpu);
        read_numbers(folder, "thread_siblings_list", siblings);
        CPU_SET(siblings[0] >= 0 && siblings[0] < CPU_SETSIZE ? siblings[0] : cpu, &cores);
    }
    return (size_t)CPU_COUNT(&cores);
}

size_t pool_default_size(void)
{
    return size_min(allowed_cores(), cgroup_cpu_limit("/proc/self/cgroup", "/sys/fs/cgroup"));
}
