#include "server/models/version.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "config/settings/settings.h"
#include "ir/support/ambient.h"
#include "ir/support/clock.h"
#include "ir/support/ledger.h"
#include "ir/support/shared_arena.h"
#include "ir/support/text_file.h"
#include "server/core/log.h"
#include "server/models/ensemble.h"
#include "server/models/samples.h"
#include "server/models/sequences.h"

typedef struct {
    const Load *load;
    const char *path; /* of the file, or NULL */
    ModelConfig *config;
} Parsing;

static void parse_config(void *context)
{
    Parsing *parsing = context;
    const Load *load = parsing->load;
    const char *name = load->location->renamed ? NULL : load->location->name;
    String json = load->config_json;
    String text = json.bytes      ? json
                  : parsing->path ? file_read_text(load->arena, parsing->path)
                                  : (String){"", 0};
    parsing->config = (json.bytes ? model_config_from_json
                                  : model_config_from_pbtxt)(text.bytes, text.length, name);
}

ModelConfig *load_config(const Load *load, Arena *into)
{
    Parsing parsing = {load, location_config_path(load->arena, load->location)};
    Error err;
    Arena *outer = ambient_arena_set(into);
    bool ok = attempt(parse_config, &parsing, &err);
    ambient_arena_set(outer);
    if (ok)
        return parsing.config;
    fail_within(&err, "%s", parsing.path && !load->config_json.bytes ? parsing.path : "config");
    raise_again(&err);
}

/* An ensemble's output that has no file of its own has the labels of the member that writes it. */
static void read_labels(const Load *load, const ServedModel *served, ModelConfig *config)
{
    Arena *arena = served->core;
    const Ensemble *ensemble = served->ensemble;
    for (int i = 0; i < config->outputs.count; i++) {
        TensorConfig *output = &config->outputs.items[i];
        if (output->label_filename)
            output->labels = file_read_lines(
                arena, arena_printf(arena, "%s/%s", load->location->path, output->label_filename));
        else if (ensemble)
            output->labels = ensemble->edges.items[ensemble_edge(ensemble, output->name)].labels;
    }
}

static Model *load_file(const Load *load, const ServedModel *served)
{
    const char *path =
        location_model_path(served->core, load->location, served->config, served->number);
    require(!load->location->is_folder || access(path, F_OK) == 0, "cannot open %s: %s", path,
            strerror(errno));
    return model_load_held(served->core, path);
}

static void load_core(const Load *load, ServedModel *served, Names folders)
{
    Arena *core = served->core = shared_arena_new(&served->arena);
    ModelConfig *config = load_config(load, core);
    if (!load->location->is_folder)
        config->filename = arena_printf(core, "%s", basename(load->location->path));
    served->config = config;
    if (config->steps.count > 0)
        ensemble_bind(served);
    else
        served->model = load_file(load, served);
    read_labels(load, served, config);
    served_bind_config(served);
    if (!served->ensemble)
        served->task = model_load_task(core, served->model, folders, config);
    if (config->sequences)
        served->sequences = sequences_new(core, config->sequences->idle_us,
                                          initial_state_read(core, served, load->location->path));
    else if (served->ensemble && served->ensemble->has_sequences)
        served->sequences = registry_lines(load->entry);
    AdapterBase base = {served->model, arena_printf(core, "%s", load->location->name)};
    served->adapters.base = arena_copy(core, &base, 1, sizeof base);
}

static void share_core(ServedModel *served, const ServedModel *before)
{
    served->core = shared_arena_hold(&served->arena, before->core);
    served->config = before->config;
    served->model = before->model;
    served_bind_config(served);
    served->task = before->task;
    served->sequences = before->sequences;
    served->adapters.base = before->adapters.base;
}

typedef struct {
    const Load *load;
    const ServedModel *served;
} Warming;

static void run_samples(void *context)
{
    const Warming *warming = context;
    const Load *load = warming->load;
    warmup_run(load->arena, warming->served, load->location->path, load->cancelled);
}

static void warm(const Load *load, const ServedModel *served)
{
    Error err;
    if (!model_try_warm(served->model, &err))
        raise_again(&err);
    if (served->generator)
        decoder_warm(task_generation(served->task)->decoder);
    if (attempt(run_samples, &(Warming){load, served}, &err))
        return;
    /* Under `serve`, a repository whose samples are wrong has always loaded. */
    if (settings.follows_triton || err.kind == ERR_CANCELLED)
        raise_again(&err);
    log_line(LOG_WARNING, "model '%s' is served without its warm-up: %s", served->name,
             err.message);
}

ServedModel *load_version(const Load *load, int64_t number, Fingerprint fingerprint,
                          const ServedModel *before)
{
    int64_t started_ns = clock_ns();
    ServedModel *served = mem_zeroed(1, sizeof *served);
    if (!served)
        raise_error(ERR_NO_MEMORY, "out of memory");
    served->references = 1;
    pthread_mutex_init(&served->policy_lock, NULL);
    served_hold(load->arena, served);
    Arena *arena = &served->arena;
    arena->budget = &all_models;
    served->number = number;
    served->version = arena_printf(arena, "%" PRId64, number);
    served->fingerprint = fingerprint;
    registry_adopt(load->entry, served);
    Names folders = location_side_folders(arena, load->location, number);
    if (before)
        share_core(served, before);
    else
        load_core(load, served, folders);
    if (!served->ensemble) {
        adapters_load(arena, &served->adapters, before ? &before->adapters : NULL, served->task,
                      folders);
        served->generator = model_start_generator(arena, served->task);
        if (!before)
            warm(load, served);
    }
    if (location_fingerprint(load->arena, load->location, number).model != fingerprint.model)
        raise_error(ERR_CONFLICT, "its files changed while they were being read");
    served->load_seconds = (double)(clock_ns() - started_ns) / 1e9;
    return served;
}
