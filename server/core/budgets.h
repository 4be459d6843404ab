/* The daemon's limits on memory: what the settings say, or else what fits the process's cgroup. */
#pragma once

#include "ir/support/memory.h"
#include "ir/support/text.h"

/* Each is charged to the ledger. */
extern Budget all_jobs, all_bodies, all_live_sequences;

/* Call it once, before any model loads or any worker starts. */
void budgets_start(void);

/* The limit for one job, whose parent is all_jobs, and for one body. Both move as models load. */
size_t budgets_job_limit(void);
size_t budgets_body_limit(void);

/* The limit for one session, and for all. They are also held to their share of the ledger. */
size_t budgets_session_limit(void);
size_t budgets_sessions_limit(void);

/* Lets an idle daemon give back the memory that it keeps for reuse. Call it every few seconds. */
void budgets_tick(void);

void budgets_write_metrics(Text *out);
