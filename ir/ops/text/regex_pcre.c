#include "ir/ops/text/regex_pcre.h"

enum { DEEPEST_PARENTHESES = 600 }; /* a translation can have twice as many as its pattern */

static void *allocate(size_t bytes, void *context)
{
    (void)context;
    return mem_alloc(bytes);
}

static void release(void *memory, void *context)
{
    (void)context;
    mem_free(memory);
}

static void free_code(void *code)
{
    pcre2_code_free(code);
}

static void free_match_data(void *data)
{
    pcre2_match_data_free(data);
}

/* PCRE2's contexts are single blocks from the allocator above. */
static void *kept(Arena *arena, void *object, void (*cleanup)(void *))
{
    if (!object)
        raise_error(ERR_NO_MEMORY, "out of memory for a regular expression");
    arena_defer(arena, cleanup, object);
    return object;
}

static pcre2_general_context *allocator_in(Arena *arena)
{
    return kept(arena, pcre2_general_context_create(allocate, release, NULL), mem_free);
}

_Noreturn void raise_pcre(ErrorKind kind, const char *what, int code)
{
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    bool no_memory = code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED;
    raise_error(no_memory ? ERR_NO_MEMORY : kind, "%s%s", what, (const char *)reason);
}

pcre2_code *pcre_code(Arena *arena, String pattern, uint32_t options)
{
    pcre2_compile_context *context =
        kept(arena, pcre2_compile_context_create(allocator_in(arena)), mem_free);
    pcre2_set_parens_nest_limit(context, DEEPEST_PARENTHESES);
    pcre2_set_compile_extra_options(context, PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
    int fault;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern.bytes, pattern.length, PCRE2_UTF | options,
                                     &fault, &offset, context);
    if (!code)
        raise_pcre(ERR_INVALID, "", fault);
    return kept(arena, code, free_code);
}

pcre2_match_data *pcre_match_data(Arena *arena)
{
    return kept(arena, pcre2_match_data_create(1, allocator_in(arena)), free_match_data);
}

pcre2_match_context *pcre_match_context(Arena *arena)
{
    return kept(arena, pcre2_match_context_create(allocator_in(arena)), mem_free);
}
