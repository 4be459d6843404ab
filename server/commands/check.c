#include <string.h>

#include "config/side/load.h"
#include "ir/graph/print.h"
#include "ir/onnx/import.h"
#include "ir/support/utf8.h"
#include "server/codec/document.h"
#include "server/commands/command.h"
#include "server/models/locations.h"
#include "server/models/served.h"

enum { LONGEST_METADATUM = 200 };

static void print_port(Text *out, const Module *module, const char *role, const Port *port)
{
    text_printf(out, "%-7s%s: ", role, port->name);
    print_type(out, module, &port->type);
    text_puts(out, "\n");
}

static void print_ports(Arena *arena, const Module *module)
{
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
}

static void print_task(Arena *arena, const Task *task)
{
    Text out = {0};
    if (task->kind)
        text_printf(&out, "task   %s\n", task_kind_name(task->kind));
    for (ItemKind kind = 0; kind < ITEM_KIND_COUNT; kind++)
        if (task_accepts(task, kind))
            text_printf(&out, "accepts %s\n", item_kind_name(kind));
    const Generation *generation = task_generation(task);
    if (generation)
        text_printf(&out, "generates %s, in a context of %d tokens, %s\n",
                    generation->spec->template ? "chats and completions" : "completions",
                    generation->decoder->context,
                    generation->decoder->keeps_rows_apart ? "in its cached form"
                    : generation->decoder->cached ? "in its cached form, one sequence at a time"
                                                  : "through its own ports");
    const Module *module = model_module(task->model);
    for (int i = 0; i < module->metadata.count; i++) {
        const Metadatum *entry = &module->metadata.items[i];
        size_t length = strlen(entry->value);
        text_puts(&out, "metadata ");
        utf8_quote(&out, entry->key);
        text_puts(&out, ": ");
        utf8_quote(&out, arena_string(arena, entry->value, MIN(length, LONGEST_METADATUM)));
        text_puts(&out, length > LONGEST_METADATUM ? "...\n" : "\n");
    }
    if (out.length || out.failed)
        fputs(text_move(arena, &out), stdout);
}

static void free_module(void *module)
{
    module_free(module);
}

static void print_declared_ports(Arena *arena, const char *path)
{
    Error unreadable;
    Module *module = onnx_try_import_ports(path, &unreadable);
    if (!module)
        return;
    arena_defer(arena, free_module, module);
    print_ports(arena, module);
}

static int check(Arena *arena)
{
    command_start_engine(arena);
    const char *path = model_file_of(arena, settings.operands.items[0]);
    ModelOptions options = model_options();
    Error err;
    Model *model = model_try_load(path, &options, &err);
    if (!model) {
        print_declared_ports(arena, path);
        raise_again(&err);
    }
    print_ports(arena, model_module(model_hold(arena, model)));
    model_log_warning(model, path);
    print_task(arena, model_load_task(arena, model, side_folders(arena, path), NULL));
    if (!model_try_warm(model, &err))
        raise_again(&err);
    puts("It can be served.");
    return 0;
}

COMMAND("check", FOR_CHECK, "FILE", "Compile a model; print its inputs, outputs and faults.", check,
        "The exit status is 1 if the model cannot be served.\n")
