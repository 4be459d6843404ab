/* How many cores this process may keep busy. */
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/cpu/cgroup.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"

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
        sysfs_numbers(folder, "thread_siblings_list", siblings);
        CPU_SET(siblings[0] >= 0 && siblings[0] < CPU_SETSIZE ? siblings[0] : cpu, &cores);
    }
    return (size_t)CPU_COUNT(&cores);
}

size_t pool_default_size(void)
{
    return size_min(allowed_cores(), cgroup_cpu_limit(OWN_CGROUPS, CGROUP_ROOT));
}
