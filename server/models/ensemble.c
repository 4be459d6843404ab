#include "server/models/ensemble.h"

#include <inttypes.h>
#include <string.h>

#include "ir/support/suggest.h"
#include "server/models/ensemble_graph.h"
#include "server/models/registry.h"
#include "server/models/wire_ports.h"

typedef struct {
    ServedModel *served;
    Arena *arena;
    Ensemble *ensemble;
    EnsembleStep *step; /* the one that a fault would be in, or NULL */
} Binding;

ServedModel *ensemble_member(Arena *arena, const StepConfig *step)
{
    ServedModels versions = registry_list(arena, step->model);
    for (int i = 0; i < versions.count; i++)
        if (versions.items[i]->number == step->version)
            return versions.items[i];
    bool takes_latest = step->version == LATEST_VERSION || !step->names_version;
    return takes_latest && versions.count > 0 ? versions.items[versions.count - 1] : NULL;
}

int ensemble_edge(const Ensemble *ensemble, const char *name)
{
    return (int)(intptr_t)dict_get(&ensemble->edges_by_name, name) - 1;
}

Shape shape_across_edge(const Shape *given, const Shape *wanted, const ModelConfig *reader)
{
    if (given->rank == UNKNOWN_RANK || shape_compatible(given, wanted))
        return *given;
    if (reader->max_batch_size > 0 && given->rank + 1 == wanted->rank) {
        Shape shape = SHAPE(1);
        for (int i = 0; i < given->rank; i++)
            shape_append(&shape, given->dims[i]);
        return shape;
    }
    bool may_be_one =
        given->rank == wanted->rank + 1 && (given->dims[0] == 1 || given->dims[0] < 0);
    return reader->max_batch_size == 0 && may_be_one ? shape_without_axis(given, 0) : *given;
}

static int add_edge(Binding *b, Edge edge)
{
    Ensemble *ensemble = b->ensemble;
    int place = ensemble_edge(ensemble, edge.name);
    int other = place < 0 ? 0 : ensemble->edges.items[place].writer;
    require(place < 0, "it writes '%s', which %s", edge.name,
            other < 0 ? "is an input of the ensemble"
                      : arena_printf(b->arena, "step %d writes too", other + 1));
    vec_push(b->arena, &ensemble->edges, edge);
    dict_put(b->arena, &ensemble->edges_by_name, edge.name,
             (void *)(intptr_t)ensemble->edges.count); // NOLINT(performance-no-int-to-ptr)
    return ensemble->edges.count - 1;
}

static int written_edge(const Binding *b, const char *name, const char *role)
{
    int place = ensemble_edge(b->ensemble, name);
    Suggestions nearest = {name};
    for (int i = 0; place < 0 && i < b->ensemble->edges.count; i++)
        suggestions_offer(&nearest, b->ensemble->edges.items[i].name);
    require(place >= 0, "%s '%s' is written by no step, and is no input of the ensemble%s", role,
            name, suggestions_phrase(&nearest));
    return place;
}

static Type inner_type(const ModelConfig *config, const TensorConfig *tensor)
{
    return tensor_type(tensor->dtype, config_inner_shape(config, tensor));
}

static bool contains(const ServedModel *model, const char *name)
{
    for (int i = 0; model->ensemble && i < model->ensemble->steps.count; i++)
        if (contains(model->ensemble->steps.items[i].member, name))
            return true;
    return strcmp(model->name, name) == 0;
}

void ensemble_check_depth(int depth)
{
    require(depth <= MAX_ENSEMBLE_DEPTH, "ensembles are nested more than %d deep",
            MAX_ENSEMBLE_DEPTH);
}

static void find_member(Binding *b, EnsembleStep *step)
{
    const StepConfig *config = step->config;
    Arena *scratch = arena_child(b->arena);
    ServedModel *member = ensemble_member(scratch, config);
    require(member, "%s",
            registry_list(scratch, config->model).count > 0
                ? arena_printf(scratch, "its version %" PRId64 " is not loaded", config->version)
                : "it is not loaded");
    step->member = served_hold(b->arena, served_retain(member));
    arena_free(scratch);
    require(!contains(member, b->served->name), "an ensemble cannot contain itself");
    int64_t ours = b->served->config->max_batch_size, theirs = member->config->max_batch_size;
    require(theirs == 0 || theirs >= ours,
            "its max_batch_size is %" PRId64 ", and the ensemble's is %" PRId64, theirs, ours);
    b->ensemble->has_sequences |= member->sequences != NULL;
    int depth = 1 + (member->ensemble ? member->ensemble->depth : 0);
    ensemble_check_depth(depth);
    b->ensemble->depth = MAX(b->ensemble->depth, depth);
    b->ensemble->size += 1 + (member->ensemble ? member->ensemble->size : 0);
    require(b->ensemble->size <= MAX_ENSEMBLE_STEPS,
            "an ensemble has at most %d steps, with those of the ensembles in it",
            MAX_ENSEMBLE_STEPS);
}

static bool takes_items(const EnsembleStep *step)
{
    return !model_input(step->member->model, step->config->inputs.items[0].port);
}

static bool is_result(const EnsembleStep *step, const char *name)
{
    const char *result = takes_items(step) ? wire_result_name(step->member) : NULL;
    return result && strcmp(name, result) == 0;
}

static Names output_labels(const EnsembleStep *step, const char *name)
{
    if (is_result(step, name))
        return step->member->task->labels;
    const WirePort *wire = wire_port_find(&step->member->outputs, name);
    return wire && wire->config ? wire->config->labels : (Names){0};
}

static Type output_type(const EnsembleStep *step, const char *name)
{
    const ServedModel *member = step->member;
    if (is_result(step, name))
        return tensor_type(DT_F32, SHAPE(UNKNOWN_DIM, UNKNOWN_DIM));
    const Port *port = model_output(member->model, name);
    Suggestions nearest = {name};
    for (int i = 0; !port && i < member->outputs.count; i++)
        suggestions_offer(&nearest, member->outputs.items[i].port->name);
    require(port, "it has no output '%s'%s", name, suggestions_phrase(&nearest));
    require(dtype_in(port->type.dtype, TENSOR_TYPES), "its output '%s' is not a tensor", name);
    const WirePort *wire = wire_port_find(&member->outputs, name);
    Type type = tensor_type(port->type.dtype, wire ? wire->shape : port->type.shape);
    for (int i = 0; i < type.shape.rank; i++) /* their names are the member's own */
        type.shape.dims[i] = MAX(type.shape.dims[i], UNKNOWN_DIM);
    return type;
}

static void bind_outputs(Binding *b, EnsembleStep *step)
{
    for (int i = 0; i < step->config->outputs.count; i++) {
        const StepLink *link = &step->config->outputs.items[i];
        Edge edge = {link->tensor, output_type(step, link->port),
                     (int)(step - b->ensemble->steps.items),
                     .labels = output_labels(step, link->port)};
        vec_push(b->arena, &step->outputs, (StepPort){link->port, add_edge(b, edge)});
    }
}

static void require_fit(const Edge *edge, const Type *wanted, const ModelConfig *reader,
                        const char *what)
{
    Shape shape = shape_across_edge(&edge->type.shape, &wanted->shape, reader);
    bool is_scalar = wanted->shape.rank == 0 && shape_equal(&shape, &SHAPE(1));
    require(!wanted->dtype || edge->type.dtype == wanted->dtype, "'%s' is %s, but %s is %s",
            edge->name, dtype_name(edge->type.dtype), what, dtype_name(wanted->dtype));
    require(is_scalar || shape_compatible(&shape, &wanted->shape),
            "'%s' has the shape %s, but %s has %s", edge->name, SHAPE_TEXT(&edge->type.shape), what,
            SHAPE_TEXT(&wanted->shape));
}

static bool is_mapped(const EnsembleStep *step, const char *name)
{
    for (int i = 0; i < step->inputs.count; i++)
        if (strcmp(step->inputs.items[i].name, name) == 0)
            return true;
    return false;
}

static void bind_inputs(Binding *b, EnsembleStep *step)
{
    const ServedModel *member = step->member;
    const StepLinks *links = &step->config->inputs;
    for (const StepLink *link = links->items; link < links->items + links->count; link++) {
        int place = written_edge(b, link->tensor, "its input");
        Edge *edge = &b->ensemble->edges.items[place];
        const Port *port = wire_input(member, link->port, edge->type.dtype);
        require(wire_item_kind(port) == NOT_ITEMS || links->count == 1,
                "'%s' stands for all of its inputs, so it must come alone", link->port);
        const WirePort *wire = wire_port_find(&member->inputs, link->port);
        Type wanted = tensor_type(port->type.dtype, wire ? wire->shape : port->type.shape);
        require_fit(edge, &wanted, member->config,
                    arena_printf(b->arena, "its input '%s'", link->port));
        vec_push(b->arena, &step->inputs, (StepPort){link->port, place, port, wanted.shape});
        vec_push(b->arena, &edge->readers, (int)(step - b->ensemble->steps.items));
    }
    for (int i = 0; i < member->inputs.count && !takes_items(step); i++) {
        const WirePort *wire = &member->inputs.items[i];
        require(is_mapped(step, wire->port->name) || wire_is_optional(member, wire),
                "its input '%s' is not in the input_map", wire->port->name);
    }
}

static void put_in_order(Binding *b)
{
    Ensemble *ensemble = b->ensemble;
    int *missing = ARENA_NEW(b->arena, int, ensemble->steps.count);
    for (int i = 0; i < ensemble->steps.count; i++) {
        const StepPorts *inputs = &ensemble->steps.items[i].inputs;
        for (int k = 0; k < inputs->count; k++)
            missing[i] += ensemble->edges.items[inputs->items[k].edge].writer >= 0;
        if (missing[i] == 0)
            vec_push(b->arena, &ensemble->order, i);
    }
    for (int done = 0; done < ensemble->order.count; done++) {
        const StepPorts *outputs = &ensemble->steps.items[ensemble->order.items[done]].outputs;
        for (int k = 0; k < outputs->count; k++) {
            const Edge *edge = &ensemble->edges.items[outputs->items[k].edge];
            for (int r = 0; r < edge->readers.count; r++)
                if (--missing[edge->readers.items[r]] == 0)
                    vec_push(b->arena, &ensemble->order, edge->readers.items[r]);
        }
    }
    for (int i = 0; i < ensemble->steps.count; i++) {
        b->step = &ensemble->steps.items[i];
        require(missing[i] == 0, "it can never start, as steps wait for each other in a circle");
    }
}

static void check_outputs(Binding *b)
{
    const ModelConfig *config = b->served->config;
    Ensemble *ensemble = b->ensemble;
    bool *is_output = ARENA_NEW(b->arena, bool, ensemble->edges.count);
    for (int i = 0; i < config->outputs.count; i++) {
        const TensorConfig *output = &config->outputs.items[i];
        b->step = NULL;
        int place = written_edge(b, output->name, "output");
        const Edge *edge = &ensemble->edges.items[place];
        require(edge->writer >= 0, "'%s' is both an input and an output", output->name);
        b->step = &ensemble->steps.items[edge->writer];
        Type wanted = inner_type(config, output);
        require_fit(edge, &wanted, config, "the ensemble's output");
        is_output[place] = true;
    }
    for (int i = 0; i < ensemble->edges.count; i++) {
        const Edge *edge = &ensemble->edges.items[i];
        b->step = edge->writer < 0 ? NULL : &ensemble->steps.items[edge->writer];
        require(is_output[i] || edge->readers.count > 0, "no step reads %s'%s'%s",
                b->step ? "" : "input ", edge->name,
                b->step ? ", and it is no output of the ensemble" : "");
    }
}

static void bind_steps(void *context)
{
    Binding *b = context;
    const ModelConfig *config = b->served->config;
    Ensemble *ensemble = b->ensemble;
    for (int i = 0; i < config->inputs.count; i++) {
        const TensorConfig *input = &config->inputs.items[i];
        require(input->dtype, "input '%s' has no data_type", input->name);
        add_edge(b, (Edge){input->name, inner_type(config, input), -1,
                           .is_optional = input->is_optional});
    }
    for (int i = 0; i < config->steps.count; i++)
        vec_push(b->arena, &ensemble->steps,
                 (EnsembleStep){&config->steps.items[i],
                                .label = ensemble_step_label(b->arena, config, i)});
    EnsembleStep *end = ensemble->steps.items + ensemble->steps.count;
    for (b->step = ensemble->steps.items; b->step < end; b->step++) {
        find_member(b, b->step);
        bind_outputs(b, b->step);
    }
    for (b->step = ensemble->steps.items; b->step < end; b->step++)
        bind_inputs(b, b->step);
    put_in_order(b);
    check_outputs(b);
}

const char *ensemble_step_label(Arena *arena, const ModelConfig *config, int index)
{
    return arena_printf(arena, "step %d (model '%s')", index + 1, config->steps.items[index].model);
}

void ensemble_bind(ServedModel *served)
{
    Binding binding = {served, &served->arena, ARENA_NEW(&served->arena, Ensemble, 1)};
    Error err;
    if (!attempt(bind_steps, &binding, &err)) {
        const EnsembleStep *step = binding.step;
        if (step)
            fail_within(&err, "%s", step->label);
        if (step && step->config->line)
            fail_within(&err, "config.pbtxt: line %d", step->config->line);
        raise_again(&err);
    }
    served->ensemble = binding.ensemble;
    served->model = ensemble_graph(served);
    Task *task = ARENA_NEW(&served->arena, Task, 1);
    task->model = served->model;
    for (ItemKind kind = 0; kind < ITEM_KIND_COUNT; kind++)
        task->problems[kind] = "it is an ensemble, and takes only the inputs of its config";
    served->task = task;
}
