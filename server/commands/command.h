/* The commands of the program. Each file here defines one with COMMAND(...). */
#pragma once

#include "config/settings/settings.h"
#include "runtime/model/model.h"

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
    struct Command *next;
} Command;

void command_register(Command *command);
const Command *commands(void);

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
