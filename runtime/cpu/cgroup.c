#include "runtime/cpu/cgroup.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cpu/sizes.h"

void sysfs_numbers(const char *folder, const char *name, long numbers[2])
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

static size_t tightest(const char *membership, const char *root, const char *controller,
                       size_t (*limit_in)(const char *folder))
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
        if (!rest || (*controllers && !strstr(controllers, controller)))
            continue;
        rest[strcspn(rest, "\n")] = '\0';
        snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, rest);
        /* A container may see its own group at the root, so missing folders are passed over. */
        for (char *cut = strchr(folder, '\0'); cut && cut >= folder + strlen(root);
             cut = strrchr(folder, '/')) {
            *cut = '\0';
            limit = size_min(limit, limit_in(folder));
        }
    }
    fclose(file);
    return limit;
}

/* Rounds down: a pool that outruns its quota is stalled for the rest of the period. */
static size_t cores_in(const char *folder)
{
    long quota[2], period[2];
    sysfs_numbers(folder, "cpu.max", quota);
    if (quota[0] <= 0) {
        sysfs_numbers(folder, "cpu.cfs_quota_us", quota);
        sysfs_numbers(folder, "cpu.cfs_period_us", period);
        quota[1] = period[0];
    }
    return quota[0] > 0 && quota[1] > 0 ? size_max((size_t)(quota[0] / quota[1]), 1) : SIZE_MAX;
}

size_t cgroup_cpu_limit(const char *membership, const char *root)
{
    return tightest(membership, root, "cpu", cores_in);
}

/* Past memory.high a process is not killed, but with no swap it all but stops. */
static size_t bytes_in(const char *folder)
{
    static const char *const names[] = {"memory.max", "memory.high", "memory.limit_in_bytes", NULL};
    size_t limit = SIZE_MAX;
    for (const char *const *name = names; *name; name++) {
        long bytes[2];
        sysfs_numbers(folder, *name, bytes);
        limit = bytes[0] > 0 ? size_min(limit, (size_t)bytes[0]) : limit;
    }
    return limit;
}

size_t cgroup_memory_limit(const char *membership, const char *root)
{
    return tightest(membership, root, "memory", bytes_in);
}
