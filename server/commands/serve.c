#include "runtime/cpu/dispatch.h"
#include "runtime/cpu/pool.h"
#include "server/commands/command.h"
#include "server/core/budgets.h"
#include "server/core/log.h"
#include "server/core/version.h"
#include "server/http/transport.h"
#include "server/models/loader.h"

static int serve(Arena *arena)
{
    if (settings.help_markdown) {
        settings_print_markdown(stdout);
        return 0;
    }
    transport_block_signals();
    budgets_start();
    command_start_engine(arena);
    loader_find_models(arena);
    transport_open(arena);
    log_line(LOG_INFO, "inferd " INFERD_VERSION ", %zu compute thread%s, %s kernels", pool_size(),
             pool_size() == 1 ? "" : "s", kernel_isa_name(kernel_isa));
    loader_start(transport_shut_down);
    transport_run(loader_rescan);
    return loader_stop() ? 0 : 1;
}

COMMAND(
    "serve", FOR_SERVE, "SOURCE...", "Serve models over HTTP.", serve,
    "A SOURCE is FILE.onnx, NAME=FILE, a folder of .onnx files, or a Triton model repository.\n"
    "Each setting is also a variable (--max-body is INFERD_MAX_BODY) and a key of the --config\n"
    "file. A flag wins over a variable, and a variable over the file.\n")
