#include "server/http/body.h"

#include <stdalign.h>
#include <string.h>

#include "config/settings/settings.h"
#include "server/core/budgets.h"

/* A declared length is trusted with this much address space; only what arrives is charged. */
enum { TRUSTED_LENGTH = 4 << 20, LEAST_CAPACITY = 4096 };

static size_t padding(const Body *body)
{
    return (0 - body->aligned_from) % alignof(max_align_t);
}

bool body_fail_too_large(Error *err)
{
    size_t limit = budgets_body_limit();
    return fail(err, ERR_TOO_LARGE, "the body is larger than the limit of %zu bytes (%s)", limit,
                limit < (size_t)settings.max_body ? "--max-memory" : "--max-body");
}

static bool grow(Body *body, size_t needed)
{
    size_t capacity = MAX(needed, body->expected ? TRUSTED_LENGTH : LEAST_CAPACITY);
    capacity = MAX(capacity, 2 * body->capacity);
    if (body->expected >= needed)
        capacity = MIN(capacity, body->expected);
    char *memory = mem_resize(body->memory, padding(body) + capacity + 1);
    if (!memory)
        return false;
    body->memory = memory;
    body->capacity = capacity;
    return true;
}

bool body_try_append(Body *body, const char *bytes, size_t length, Error *err)
{
    size_t limit = budgets_body_limit();
    if (length > limit || body->length > limit - length)
        return body_fail_too_large(err);
    size_t needed = body->length + length;
    if ((needed > body->capacity || !body->memory) && !grow(body, needed))
        return fail(err, ERR_NO_MEMORY, "out of memory for the body");
    if (!budget_try_take(&all_bodies, length, err))
        return false;
    *(char *)mempcpy(body->memory + padding(body) + body->length, bytes, length) = '\0';
    body->length = needed;
    return true;
}

const char *body_bytes(const Body *body)
{
    return body->memory ? body->memory + padding(body) : "";
}

void body_free(Body *body)
{
    budget_return(&all_bodies, body->length);
    mem_free(body->memory);
    *body = (Body){0};
}
