#include "server/policies/generation.h"

#include "ir/support/clock.h"
#include "server/core/admission.h"

enum { PAUSE_NS = 20 * 1000 * 1000 };

typedef struct {
    Job job; /* first, so that a Job is its Driver */
    ServedModel *served;
} Driver;

static void take_step(void *context);

/* As a job that has parked, it is never refused for a full queue. */
static void await_turn(Driver *driver)
{
    job_wake(&driver->job);
    job_park(&driver->job, INT64_MAX, driver->served->queue, take_step, driver);
}

static void take_step(void *context)
{
    Driver *driver = context;
    Pace pace = generator_step(driver->served->generator);
    if (pace == PACE_NOW)
        await_turn(driver);
    else if (pace == PACE_LATER)
        job_park(&driver->job, clock_ns() + PAUSE_NS, driver->served->queue, take_step, driver);
}

static void end_driver(Job *job)
{
    served_release(((Driver *)job)->served);
    admission_close(job);
    mem_free(job);
}

void generation_drive(ServedModel *served)
{
    static const Sink sink = {.end = end_driver};
    if (!generator_claim(served->generator))
        return;
    Driver *driver = mem_zeroed(1, sizeof *driver);
    if (!driver) {
        generator_abandon(served->generator, &(Error){ERR_NO_MEMORY, .message = "out of memory"});
        return;
    }
    driver->served = served_retain(served);
    admission_open(&driver->job, &sink);
    await_turn(driver);
    scheduler_submit(&driver->job);
}
