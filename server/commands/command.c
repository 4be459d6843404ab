#include "server/commands/command.h"

#include <string.h>

#include "runtime/kernels/dispatch.h"
#include "runtime/threads/pool.h"
#include "server/codec/number.h"
#include "server/log.h"
#include "server/models/served.h"

static Command *registered;

/* In the order of their bits, which puts `serve` first. */
void command_register(Command *command)
{
    Command **link = &registered;
    while (*link && (*link)->settings < command->settings)
        link = &(*link)->next;
    command->next = *link;
    *link = command;
}

const Command *commands(void)
{
    return registered;
}

static void stop_pool(void *unused)
{
    (void)unused;
    pool_stop();
}

void command_start_engine(Arena *arena)
{
    Error err;
    ModelOptions options = model_options();
    if (!passes_check_names(&options.passes, &err))
        raise_again(&err);
    if (kernel_isa_refused())
        log_line(LOG_WARNING, "INFERD_ISA=%s is unknown or not on this CPU; using %s",
                 kernel_isa_refused(), kernel_isa_name(kernel_isa));
    pool_start((size_t)settings.threads);
    arena_defer(arena, stop_pool, NULL);
}

Model *command_load_model(Arena *arena)
{
    command_start_engine(arena);
    return model_load_held(arena, settings.operands.items[0]);
}

static NamedShape parse_named_shape(Arena *arena, const char *text)
{
    const char *colon = strrchr(text, ':');
    require(colon && colon > text, "shape: expected NAME:1x128, got '%s'", text);
    NamedShape named = {arena_string(arena, text, (size_t)(colon - text))};
    for (const char *at = colon + 1; *at;) {
        size_t length = strcspn(at, "x,");
        int64_t dim;
        require(parse_count(arena_string(arena, at, length), &dim) &&
                    (!at[length] || at[length + 1]),
                "shape: expected NAME:1x128, got '%s'", text);
        require(named.shape.rank < MAX_RANK, "shape '%s' has more than %d dimensions", text,
                MAX_RANK);
        named.shape.dims[named.shape.rank++] = dim;
        at += length + (at[length] != '\0');
    }
    require(shape_fits(&named.shape), "shape '%s' is too large", text);
    return named;
}

NamedShape *named_shapes_parse(Arena *arena, Names texts)
{
    NamedShape *shapes = ARENA_NEW(arena, NamedShape, texts.count + 1);
    for (int i = 0; i < texts.count; i++)
        shapes[i] = parse_named_shape(arena, texts.items[i]);
    return shapes;
}
