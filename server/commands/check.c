#include "ir/print.h"
#include "server/codec/document.h"
#include "server/commands/command.h"
#include "server/models/served.h"

static void print_port(Text *out, const Module *module, const char *role, const Port *port)
{
    text_printf(out, "%-7s%s: ", role, port->name);
    print_type(out, module, &port->type);
    text_puts(out, "\n");
}

static int check(Arena *arena)
{
    Model *model = command_load_model(arena);
    const Module *module = model_module(model);
    Text out = {0};
    text_printf(&out, "%s: opset %d", settings.operands.items[0], (int)module->opset);
    text_printf(&out, *module->producer ? ", made by %s\n" : "\n", module->producer);
    int optional = 0;
    for (int i = 0; i < module->inputs.count; i++) {
        if (port_is_optional(&module->inputs.items[i]))
            optional++;
        else
            print_port(&out, module, "input", &module->inputs.items[i]);
    }
    if (optional > 0)
        text_printf(&out, "       and %d that a request may leave to their initializers\n",
                    optional);
    for (int i = 0; i < module->outputs.count; i++)
        print_port(&out, module, "output", &module->outputs.items[i]);
    fputs(text_move(arena, &out), stdout);
    fflush(stdout);

    Error err;
    if (!model_warm(model, &err))
        raise_again(&err);
    puts("It can be served.");
    return 0;
}

COMMAND("check", FOR_CHECK, "FILE", "Compile a model; print its inputs, outputs and faults.", check,
        "The exit status is 1 if the model cannot be served.\n")
