/* The process's one pool of compute threads. A lone run gets every core. Runs that have parallel
 * work at the same time get equal parts, down to the thread that each came on, and helpers move
 * from one to another between tasks. */
#pragma once

#include "ir/support/stop.h"

enum { POOL_MAX_THREADS = 256 };

/* The cores that this process may use: its physical cores, affinity mask and cgroup quota. */
size_t pool_default_size(void);

/* Sets the size (0 for the default) and starts the helpers. Call it before any plan is made,
 * as plans reserve scratch memory per worker. Until then the size is 1. If the system refuses
 * a thread, the size is what could be had. */
void pool_start(size_t threads);
void pool_stop(void);

/* The number of threads. Every `worker` below is less than this. */
size_t pool_size(void);

/* A run stands between these two calls, so that the pool knows how many cores are busy. */
void pool_enter(void);
void pool_leave(void);

/* How many workers a loop started now would get. A hint for dividing work, which must not
 * change the result. */
size_t pool_available(void);

/* The same hint for a loop of about this many multiplications of vectors. A short one gets 1.
 * A long one is divided as if for more workers, so that helpers can soon leave it or join it. */
size_t pool_shares(double multiplies);

typedef void (*ParallelTask)(void *context, size_t index, size_t worker);

/* Runs task(context, index, worker) for each index below `count`, with denormals flushed to
 * zero. The caller is worker 0, and no worker's number reaches `count`. Each worker starts on a
 * contiguous share, the same one from loop to loop, and then takes what others have left. A nested
 * loop runs inline, as worker 0, unless its task is the only one.
 *
 * Tasks watch the caller's Stop, and none starts once it is due. A long one calls stop_due too. */
void parallel_for(size_t count, ParallelTask task, void *context);

/* The same, with denormals kept. */
void parallel_for_exact(size_t count, ParallelTask task, void *context);

typedef void (*RangeTask)(void *context, size_t begin, size_t end);

/* Covers [0, count) with ranges, sharing them out only if that pays: an item touches about
 * `item_floats` floats. Denormals are kept. */
void parallel_ranges(size_t count, size_t item_floats, RangeTask task, void *context);
