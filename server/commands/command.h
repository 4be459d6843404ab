/* The commands of the program. Each file here defines one with COMMAND(...). */
#pragma once

#include "config/settings/settings.h"
#include "runtime/model/model.h"
#include "server/core/listener.h"

typedef struct Command {
    const char *name;
    CommandSet settings;  /* which flags it takes */
    const char *operands; /* for the usage line; "FILE" means exactly one */
    const char *summary;
    /* Returns the exit status, or raises, which prints the message and exits with 1. The settings
     * are loaded, and `arena` is the ambient one. */
    int (*run)(Arena *arena);
    const char *details;        /* more lines for --help, or NULL */
    bool (*has_operands)(void); /* for one whose operands end in "...", if it needs some */
    /* For one whose flags are not those of the table of settings. */
    void (*load_settings)(Arena *arena, int argc, char **argv);
    void (*print_flags)(FILE *out);
    /* For a daemon: where the loaded settings have it listen. */
    Endpoints (*endpoints)(void);
    struct Command *next;
} Command;

void command_register(Command *command);
const Command *commands(void);

typedef struct {
    int argc;
    char **argv;
} Words;

/* Of a program's arguments, the word that names the command, or NULL. It can be the program's own
 * name. Leaves `words` as those that follow it. */
const char *command_take_name(Words *words);
const Command *command_named(const char *name); /* or NULL */
void command_load_settings(Arena *arena, const Command *command, Words words);

#define COMMAND(...)                                                \
    __attribute__((constructor)) static void register_command(void) \
    {                                                               \
        static Command command = {__VA_ARGS__};                     \
        command_register(&command);                                 \
    }

/* Checks the pass names and starts the compute threads, which stop with the arena. */
void command_start_engine(Arena *arena);
/* That, and then loads the FILE operand. The arena keeps the model alive. */
Model *command_load_model(Arena *arena);
