#include "server/commands/command.h"

#include <string.h>

#include "runtime/cpu/dispatch.h"
#include "runtime/cpu/pool.h"
#include "server/core/log.h"
#include "server/models/locations.h"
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

const char *command_take_name(Words *words)
{
    for (int at = 0; at < MIN(words->argc, 2); at++) {
        const char *word = words->argv[at];
        /* Manifests give Triton's program by its path, to the image's entry point too. */
        bool is_triton = strcmp(basename(word), "tritonserver") == 0;
        if (is_triton || at == 1) {
            *words = (Words){words->argc - at - 1, words->argv + at + 1};
            return is_triton ? basename(word) : word;
        }
    }
    return NULL;
}

const Command *command_named(const char *name)
{
    const Command *command = registered;
    while (command && strcmp(command->name, name) != 0)
        command = command->next;
    return command;
}

void command_load_settings(Arena *arena, const Command *command, Words words)
{
    if (command->load_settings)
        command->load_settings(arena, words.argc, words.argv);
    else
        settings_load(arena, command->settings, words.argc, words.argv);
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
    if (!passes_try_names(&options.passes, &err))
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
    return model_load_held(arena, model_file_of(arena, settings.operands.items[0]));
}
