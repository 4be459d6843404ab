#include "server/models/served.h"

#include <string.h>

#include "config/settings/settings.h"
#include "config/side/load.h"
#include "server/core/log.h"
#include "server/core/reactor.h"

static _Atomic(ServedModel *) retired;

ServedModel *served_retain(ServedModel *served)
{
    served->references++;
    return served;
}

static void destroy(ServedModel *served)
{
    arena_free(&served->arena);
    mem_free(served);
    mem_trim();
}

void served_release(ServedModel *served)
{
    if (--served->references > 0)
        return;
    if (!is_io_thread()) {
        destroy(served);
        return;
    }
    served->next_retired = retired;
    while (!atomic_compare_exchange_weak(&retired, &served->next_retired, served))
        continue;
}

void served_free_retired(void)
{
    for (ServedModel *served = atomic_exchange(&retired, NULL), *next; served; served = next) {
        next = served->next_retired;
        destroy(served);
    }
}

static void release_served(void *served)
{
    served_release(served);
}

ServedModel *served_hold(Arena *arena, ServedModel *served)
{
    arena_defer(arena, release_served, served);
    return served;
}

static void retain_served(void *served)
{
    served_retain(served);
}

Callee served_callee(ServedModel *served)
{
    return (Callee){served->model, served->name, served, retain_served, release_served};
}

int64_t served_queue_limit(const ModelConfig *config)
{
    return config->max_queue_size ? config->max_queue_size : settings.max_queue;
}

bool served_heeds_timeouts(const ModelConfig *config)
{
    return settings.follows_triton ? config->allows_timeouts : !config->forbids_timeouts;
}

ModelOptions model_options(void)
{
    return (ModelOptions){{(int)settings.opt_level, settings.disable_pass, settings.require_pass,
                           settings.verify_ir, strcmp(settings.precision, "fast") == 0},
                          (size_t)settings.plan_cache};
}

void model_log_warning(const Model *model, const char *path)
{
    const char *warning = model_module(model)->warning;
    if (warning)
        log_line(LOG_WARNING, "%s: %s", path, warning);
}

const Task *model_load_task(Arena *arena, Model *model, Names folders, const ModelConfig *config)
{
    Names labels = {0};
    for (int i = 0; config && i < config->outputs.count && !labels.count; i++)
        labels = config->outputs.items[i].labels;
    const Task *task = task_load(arena, model, folders, labels);
    for (int i = 0; i < task->warnings.count; i++)
        log_line(LOG_WARNING, "the model in %s still serves tensors, but: %s",
                 folders.items[folders.count - 1], task->warnings.items[i]);
    const Generation *generation = task_generation(task);
    if (generation && !generation->decoder->cached)
        log_line(LOG_WARNING,
                 "the model in %s generates slowly, through its own past and present ports: %s",
                 folders.items[folders.count - 1], generation->decoder->why_not);
    return task;
}

Generator *model_start_generator(Arena *arena, const Task *task)
{
    const Generation *generation = task_generation(task);
    return generation ? generator_new(arena, generation->decoder, (size_t)settings.kv_cache) : NULL;
}

Model *model_load_held(Arena *arena, const char *path)
{
    Error err;
    ModelOptions options = model_options();
    Model *model = model_try_load(path, &options, &err);
    if (!model)
        raise_again(&err);
    model_log_warning(model, path);
    return model_hold(arena, model);
}
