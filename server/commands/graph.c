#include <string.h>

#include "config/side/load.h"
#include "ir/graph/dot.h"
#include "server/codec/graph_json.h"
#include "server/codec/named_shapes.h"
#include "server/commands/command.h"
#include "server/models/locations.h"
#include "server/models/served.h"

static int print_graph(Arena *arena)
{
    Model *model = command_load_model(arena);
    if (strcmp(settings.form, "file") != 0) {
        Names folders = side_folders(arena, model_file_of(arena, settings.operands.items[0]));
        model = task_form(model_load_task(arena, model, folders, NULL), settings.form);
    }
    const Module *module = model_module(model);
    InspectRequest asked = {settings.stage, named_shapes_parse(arena, settings.shape),
                            settings.shape.count};
    Inspection inspection;
    Error err;
    if (!model_try_inspect(model, &asked, arena, &inspection, &err))
        raise_again(&err);
    if (strcmp(settings.format, "nodes") == 0) {
        json_t *listing = json_pack("{so}", "stage", json_text(settings.stage));
        nodes_to_json(listing, module, inspection.function, &(NodeFilter){.limit = INT64_MAX});
        size_t length;
        puts(document_write(listing, 0, &length));
        return 0;
    }
    Text text = {0};
    (strcmp(settings.format, "dot") == 0 ? print_dot : print_function)(&text, module,
                                                                       inspection.function);
    fputs(text_move(arena, &text), stdout);
    return 0;
}

COMMAND("graph", FOR_GRAPH, "FILE", "Print a model's IR, as imported or after any pass.",
        print_graph)
