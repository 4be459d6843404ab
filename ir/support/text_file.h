/* Small text files that people edit. */
#pragma once

#include "ir/support/containers.h"
#include "ir/support/string.h"

/* Without the byte-order mark, if it has one. Raises if the mark is UTF-16's. */
String text_without_mark(const char *text, size_t length);

/* The file without its byte-order mark, followed by a NUL. Raises, naming it. */
String file_read_text(Arena *arena, const char *path);

/* Its lines, without their ends. */
Names file_read_lines(Arena *arena, const char *path);
