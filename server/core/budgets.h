/* The daemon's limits on memory: what the settings say, or else what fits the process's cgroup. */
#pragma once

#include "ir/support/memory.h"

/* Each is charged to the ledger. */
extern Budget all_jobs, all_bodies;

/* Call it once, before any model loads. */
void budgets_start(void);

/* The limit for one job, whose parent is all_jobs; for one session; and for all sessions. */
size_t budgets_job_limit(void);
size_t budgets_session_limit(void);
size_t budgets_sessions_limit(void);
