#include "server/core/budgets.h"

#include <stdint.h>

#include "config/settings/settings.h"
#include "server/core/machine.h"

Budget all_jobs = {"all requests", SIZE_MAX, ERR_UNAVAILABLE, &ledger};
Budget all_bodies = {"all request bodies (--max-bodies)", SIZE_MAX, ERR_UNAVAILABLE, &ledger};

void budgets_start(void)
{
    ledger.limit = settings.max_memory ? (size_t)settings.max_memory : machine_memory() / 2;
    all_bodies.limit = (size_t)(settings.max_bodies ? settings.max_bodies : 4 * settings.max_body);
}

size_t budgets_job_limit(void)
{
    return MIN((size_t)settings.max_run_memory, ledger.limit);
}

size_t budgets_session_limit(void)
{
    return (size_t)settings.max_session_memory;
}

size_t budgets_sessions_limit(void)
{
    return (size_t)settings.max_sessions_memory;
}
