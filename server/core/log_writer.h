/* Takes lines to stderr without ever waiting for whoever reads it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* From now on, unless stderr is a file, a thread writes the lines. Those that find its backlog full
 * are dropped and counted. */
void log_writer_start(void);
/* Waits for the backlog to be written, but not for long. */
void log_writer_flush(void);

void log_write(const char *line, size_t length);
uint64_t log_lines_dropped(void);
