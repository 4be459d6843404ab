#include "ir/support/string.h"

#include <stdlib.h>
#include <string.h>

bool parse_count(const char *text, int64_t *value)
{
    *value = strtoll(text, NULL, 10);
    return *text && text[strspn(text, "0123456789")] == '\0';
}
