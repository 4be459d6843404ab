/* A session's arrays by handle, and its gradient sources. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "ir/support/suggest.h"
#include "runtime/session/session.h"

bool is_plain_name(const char *name, const char *others, size_t shortest, size_t longest)
{
    size_t length = 0;
    for (char c; (c = name[length]) != '\0'; length++)
        if (!(c >= 'a' && c <= 'z') && !(c >= 'A' && c <= 'Z') && !(c >= '0' && c <= '9') &&
            !strchr(others, c))
            return false;
    return length >= shortest && length <= longest;
}

static void require_name(const char *what, const char *name)
{
    require(is_plain_name(name, "_.-", 1, MAX_SESSION_NAME),
            "%s is '%.200s', expected 1 to %d letters, digits, '_', '.' or '-'", what, name,
            MAX_SESSION_NAME);
}

static uint64_t hash_of(const char *handle)
{
    return hash_bytes(0, handle, strlen(handle));
}

/* The link to the entry, or the list's empty last one. */
static ArrayEntry **link_to(Session *session, const char *handle)
{
    uint64_t hash = hash_of(handle);
    ArrayEntry **link = &session->arrays;
    while (*link && ((*link)->hash != hash || strcmp((*link)->array->name, handle) != 0))
        link = &(*link)->next;
    return link;
}

static ArrayEntry **existing_link_to(Session *session, const char *handle)
{
    ArrayEntry **link = link_to(session, handle);
    if (*link)
        return link;
    Suggestions nearest = {.wanted = handle};
    for (const ArrayEntry *entry = session->arrays; entry; entry = entry->next)
        suggestions_offer(&nearest, entry->array->name);
    raise_error(ERR_NOT_FOUND, "the session has no array '%.200s'%s", handle,
                suggestions_phrase(&nearest));
}

TensorArray *session_array(Transaction *t, const char *handle)
{
    return (*existing_link_to(t->session, handle))->array;
}

static void destroy_entry(void *block)
{
    const ArrayEntry *entry = block;
    shared_release(entry->array);
    shared_release(entry->forward);
}

/* Takes over the reference that made the array. */
static TensorArray *add_entry(Transaction *t, ArrayEntry **end, TensorArray *array,
                              TensorArray *forward)
{
    Session *session = t->session;
    int64_t count = 0;
    for (const ArrayEntry *entry = session->arrays; entry; entry = entry->next)
        count++;
    if (count >= session->limits->arrays)
        raise_error(ERR_QUOTA, "array '%s' is past the limit of %" PRId64 " arrays a session",
                    array->name, session->limits->arrays);
    ArrayEntry *entry = shared_new(&t->journal, &session->budget, sizeof *entry, destroy_entry);
    JOURNAL_SAVE(&t->journal, *entry);
    *entry = (ArrayEntry){NULL, array, shared_retain(&t->journal, forward), hash_of(array->name)};
    JOURNAL_SAVE_LINK(&t->journal, end);
    *end = entry;
    return array;
}

TensorArray *session_create_array(Transaction *t, const char *name, const TensorArraySpec *spec)
{
    require_name("name", name);
    Session *session = t->session;
    ArrayEntry **link = link_to(session, name);
    if (*link)
        raise_coded(ERR_CONFLICT, "already_exists", "array '%s' already exists", name);
    return add_entry(
        t, link,
        tensor_array_new(&t->journal, name, spec, &session->budget, session->limits->slots), NULL);
}

static void remove_entry(Transaction *t, ArrayEntry **link)
{
    ArrayEntry *entry = *link;
    tensor_array_close(&t->journal, entry->array);
    shared_drop(&t->journal, entry);
    JOURNAL_SAVE_LINK(&t->journal, link);
    *link = entry->next;
}

void session_close_array(Transaction *t, const char *handle)
{
    remove_entry(t, existing_link_to(t->session, handle));
}

TensorArray *session_gradient(Transaction *t, TensorArray *forward, const char *source,
                              const Shape *prepend)
{
    require_name("source", source);
    tensor_array_require_forward(forward);
    char handle[2 * MAX_SESSION_NAME + 2];
    (void)snprintf(handle, sizeof handle, "%s@%s", forward->name, source);
    ArrayEntry **link = link_to(t->session, handle);
    if (!*link)
        return add_entry(t, link, tensor_array_grad(&t->journal, forward, handle, prepend),
                         forward);
    if ((*link)->forward != forward)
        raise_coded(ERR_CONFLICT, "already_exists",
                    "array '%s' is the gradient of an earlier '%s'; close it or use another source",
                    handle, forward->name);
    return (*link)->array;
}

static const char *source_of(const ArrayEntry *entry)
{
    return entry->forward ? strchr(entry->array->name, '@') + 1 : NULL;
}

typedef struct {
    VEC(const char *) names;
    Dict seen;
} SourceSet;

static void add_source(Arena *arena, SourceSet *set, const char *name)
{
    if (!name || dict_get(&set->seen, name))
        return;
    char *copy = arena_string(arena, name, strlen(name));
    dict_put(arena, &set->seen, copy, copy);
    vec_push(arena, &set->names, copy);
}

static SourceSet all_sources(Transaction *t)
{
    SourceSet set = {0};
    for (const ArrayEntry *entry = t->session->arrays; entry; entry = entry->next)
        add_source(t->journal.arena, &set, source_of(entry));
    for (const Source *source = t->session->sources; source; source = source->next)
        add_source(t->journal.arena, &set, source->name);
    return set;
}

Names session_sources(Transaction *t)
{
    SourceSet set = all_sources(t);
    return (Names){set.names.items, set.names.count};
}

static const char *free_source_name(Transaction *t)
{
    SourceSet set = all_sources(t);
    const char *name = "gradients";
    for (int number = 1; dict_get(&set.seen, name); number++)
        name = arena_printf(t->journal.arena, "gradients_%d", number);
    return name;
}

Source *session_claim_source(Transaction *t, const char *name)
{
    Session *session = t->session;
    name = name ? name : free_source_name(t);
    require_name("source", name);
    int64_t count = 0;
    Source **end = &session->sources;
    for (; *end; end = &(*end)->next, count++)
        if (strcmp((*end)->name, name) == 0)
            raise_coded(ERR_CONFLICT, "source_used",
                        "source '%s' has gone backward, and a second time would count double; "
                        "delete it or use another",
                        name);
    if (count >= session->limits->arrays)
        raise_error(ERR_QUOTA, "source '%s' is past the limit of %" PRId64 " sources a session",
                    name, session->limits->arrays);
    Source *source = shared_new(&t->journal, &session->budget, sizeof *source, NULL);
    memcpy(source->name, name, strlen(name) + 1);
    JOURNAL_SAVE_LINK(&t->journal, end);
    return *end = source;
}

void session_delete_source(Transaction *t, const char *name)
{
    bool found = false;
    for (ArrayEntry **link = &t->session->arrays; *link;) {
        const char *source = source_of(*link);
        if (source && strcmp(source, name) == 0) {
            remove_entry(t, link);
            found = true;
        } else {
            link = &(*link)->next;
        }
    }
    Source **link = &t->session->sources;
    while (*link && strcmp((*link)->name, name) != 0)
        link = &(*link)->next;
    Source *source = *link;
    if (source) {
        JOURNAL_SAVE(&t->journal, source->deleted);
        source->deleted = true;
        shared_drop(&t->journal, source);
        JOURNAL_SAVE_LINK(&t->journal, link);
        *link = source->next;
    } else if (!found) {
        raise_error(ERR_NOT_FOUND, "the session has no source '%.200s'", name);
    }
}

Tensor session_value(Transaction *t, const SessionValue *value)
{
    if (!value->handle)
        return value->tensor;
    return tensor_array_read(&t->journal, session_array(t, value->handle), value->index);
}
