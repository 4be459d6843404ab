#pragma once

#include <stddef.h>

/* The tightest CPU quota on a process and its ancestors, in whole cores and at least 1, or
 * SIZE_MAX if there is none. `membership` is its /proc/PID/cgroup, and `root` is where the cgroup
 * file systems, of either version, are mounted. */
size_t cgroup_cpu_limit(const char *membership, const char *root);
