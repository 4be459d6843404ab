#include <stdio.h>
#include <string.h>

#include "ir/support/ambient.h"
#include "ir/support/suggest.h"
#include "server/commands/command.h"
#include "server/core/log.h"
#include "server/core/log_writer.h"
#include "server/core/version.h"

enum { EXIT_FAILED = 1, EXIT_USAGE = 2 };

typedef struct {
    Arena arena;
    const char *name;
    Words words;
    int status;
} Invocation;

static void print_commands(FILE *out)
{
    fputs("inferd serves ONNX models on CPUs.\n\nUsage:\n", out);
    for (const Command *command = commands(); command; command = command->next)
        fprintf(out, "  inferd %-6s %-*s %s\n", command->name,
                21 - (int)MAX(strlen(command->name), 6), command->operands, command->summary);
    fputs("  inferd --version\n\n'inferd COMMAND --help' lists a command's options.\n", out);
}

static const Command *find_command(const char *name)
{
    if (command_named(name))
        return command_named(name);
    Suggestions suggestions = {name};
    for (const Command *command = commands(); command; command = command->next)
        suggestions_offer(&suggestions, command->name);
    raise_error(ERR_INVALID, "unknown command '%s'%s", name, suggestions_phrase(&suggestions));
}

static void run_command(void *context)
{
    Invocation *invocation = context;
    const Command *command = find_command(invocation->name);
    command_load_settings(&invocation->arena, command, invocation->words);
    if (settings.help) {
        printf("Usage: inferd %s [OPTION]... %s\n%s\n", command->name, command->operands,
               command->summary);
        if (command->details)
            printf("\n%s", command->details);
        if (command->print_flags)
            command->print_flags(stdout);
        else
            settings_print_help(stdout, command->settings);
        invocation->status = 0;
        return;
    }
    bool fits = strstr(command->operands, "...")
                    ? !command->has_operands || command->has_operands()
                    : settings.operands.count == (*command->operands ? 1 : 0);
    require(fits, "usage: inferd %s [OPTION]... %s", command->name, command->operands);
    invocation->status = EXIT_FAILED;
    invocation->status = command->run(&invocation->arena);
}

int main(int argc, char **argv)
{
    Words words = {argc, argv};
    const char *name = command_take_name(&words);
    if (!name) {
        print_commands(stderr);
        return EXIT_USAGE;
    }
    static const char *const help_words[] = {"--help", "-h", "help"};
    if (names_find((Names){help_words, COUNT_OF(help_words)}, name) >= 0) {
        print_commands(stdout);
        return 0;
    }
    if (strcmp(name, "--version") == 0) {
        puts("inferd " INFERD_VERSION);
        return 0;
    }
    /* Static, as threads may outlive a command that fails. */
    static Invocation invocation = {.status = EXIT_USAGE};
    invocation.name = name;
    invocation.words = words;
    ambient_arena_set(&invocation.arena);
    Error err;
    if (!attempt(run_command, &invocation, &err))
        log_last_words(err.message);
    log_writer_flush();
    arena_free(&invocation.arena);
    return fflush(stdout) == 0 ? invocation.status : EXIT_FAILED;
}
