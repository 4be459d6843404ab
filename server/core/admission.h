/* What every transport asks before it takes on a job, and tells when it lets go of one. */
#pragma once

#include "server/core/job.h"

enum { MAX_JOB_ID = 64 };

void admission_start(void);

/* --max-connections, or less if the limit on open files allows no more. A few beyond it may be
 * open for a moment, or so that a probe gets through. */
int admission_connection_limit(void);
enum { SPARE_CONNECTIONS = 32 };

/* Makes a zeroed job ready for what its headers need. That is little, and is charged to nothing,
 * so that health answers when all memory is in use. */
void admission_open(Job *job, const Sink *sink);
/* The job has all its input: its time starts. */
void admission_start_clock(Job *job);
/* Puts it under the limits on memory. */
void admission_charge(Job *job);
/* After that: its body is charged beside it for as long as it runs. */
void admission_count_body(Job *job, size_t bytes);
/* Frees its memory. */
void admission_close(Job *job);
int admission_jobs_open(void);

/* The id that the client proposed, if it is fit for a header and a log; otherwise a new one. */
void admission_choose_id(char id[MAX_JOB_ID + 1], const char *proposed);

/* Counts a job against --max-waits until `holder` is freed. It is for a wait that only another
 * request can end, which must therefore find a connection. */
void admission_count_wait(Arena *holder);
