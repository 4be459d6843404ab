/* One rendering: its limits, its scratch memory and its result. */
#include "text/template/renderer.h"

/* Each limit is a constant and a multiple of the size of the template and its variables. */
enum {
    VALUE_SIZE = 64,
    BASE_WORK = 1 << 28,
    WORK_PER_BYTE = 256,
    BASE_MEMORY = 32 << 20,
    MEMORY_PER_BYTE = 64,
    BASE_TEXT = 1 << 20,
    TEXT_PER_BYTE = 16,
};

typedef struct {
    Renderer renderer;
    const Syntax *body;
    Scope variables;
    Arena *result_arena;
    Rendered result;
} Rendering;

static size_t size_of(Quota *q, Datum value)
{
    size_t size = VALUE_SIZE + (value.kind == KIND_TEXT ? value.text.length : 0);
    descend(q);
    for (int64_t i = 0; value.kind == KIND_LIST && i < value.items->count; i++)
        size += size_of(q, items_at(*value.items, i));
    for (int i = 0; value.kind == KIND_DICT && i < value.pairs->count; i++)
        size += size_of(q, value.pairs->items[i].key) + size_of(q, value.pairs->items[i].value);
    ascend(q);
    return size;
}

static void render(void *context)
{
    Rendering *rendering = context;
    Renderer *r = &rendering->renderer;
    Marked out = renderer_capture(r, rendering->body, renderer_new_scope(r, &rendering->variables));
    bool *marks = arena_uncleared(rendering->result_arena, out.length);
    marked_copy_marks(out, marks);
    rendering->result =
        (Rendered){{arena_string(rendering->result_arena, out.bytes, out.length), out.length},
                   memchr(marks, true, out.length) ? marks : NULL};
}

Rendered template_render(Arena *arena, const Template *template, Datum *variables)
{
    Quota measuring = quota_unlimited(arena);
    size_t size = template->source_bytes + size_of(&measuring, *variables);
    Budget budget = {"one rendering", BASE_MEMORY + MEMORY_PER_BYTE * size, ERR_TOO_LARGE,
                     arena->budget};
    Arena scratch = {&budget};
    Quota quota = {&scratch, BASE_WORK + WORK_PER_BYTE * (int64_t)size,
                   BASE_TEXT + TEXT_PER_BYTE * size};
    Rendering rendering = {{&quota}, template->body, {NULL, *variables->pairs}, arena};
    Error err;
    bool is_rendered = attempt(render, &rendering, &err);
    arena_free(&scratch);
    if (is_rendered)
        return rendering.result;
    if (err.code == raised_by_template)
        raise_error(ERR_INVALID, "%s", err.message);
    template_blame(&err, rendering.renderer.line);
}
