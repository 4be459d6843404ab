/* The limits of a process's control groups, of either version: the tightest of its own group's and
 * its ancestors', or SIZE_MAX if there is none. `membership` is its /proc/PID/cgroup, and `root` is
 * where the cgroup file systems are mounted. */
#pragma once

#include <stddef.h>

#define OWN_CGROUPS "/proc/self/cgroup"
#define CGROUP_ROOT "/sys/fs/cgroup"

size_t cgroup_cpu_limit(const char *membership, const char *root); /* whole cores, at least 1 */
size_t cgroup_memory_limit(const char *membership, const char *root);

/* Reads the one or two numbers that a file starts with. What is missing becomes 0 or -1. */
void sysfs_numbers(const char *folder, const char *name, long numbers[2]);
