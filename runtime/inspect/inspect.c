#include "runtime/inspect/inspect.h"

#include <string.h>

#include "runtime/inspect/preview.h"
#include "runtime/model/variant.h"

typedef struct {
    Model *model;
    const InspectRequest *request;
    Arena *arena;
    Inspection *result;
    CacheEntry *entry;
    const Port *guessed; /* an input whose shape is a guess */
} Inspector;

void named_shapes_check(const Model *model, const NamedShape *shapes, int count)
{
    for (int i = 0; i < count; i++) {
        const NamedShape *given = &shapes[i];
        const Port *port = model_require_input(model, given->name);
        require(shape_is_static(&given->shape) && shape_fits(&given->shape) &&
                    shape_compatible(&given->shape, &port->type.shape),
                "input '%s' cannot have shape %s: the model has %s", given->name,
                SHAPE_TEXT(&given->shape), SHAPE_TEXT(&port->type.shape));
    }
}

Shape input_shape_among(const Model *model, const Port *input, const NamedShape *given, int count)
{
    Shape shape = input->type.shape;
    for (int i = 0; i < count; i++) {
        const Port *other = model_input(model, given[i].name);
        if (other == input)
            return given[i].shape;
        for (int from = 0; from < MIN(other->type.shape.rank, given[i].shape.rank); from++)
            for (int to = 0; to < shape.rank; to++)
                if (shape.dims[to] < UNKNOWN_DIM && shape.dims[to] == other->type.shape.dims[from])
                    shape.dims[to] = given[i].shape.dims[from];
    }
    return shape;
}

static Type *param_types(Inspector *in, const Expr *function, bool guess)
{
    Type *types = ARENA_NEW(in->arena, Type, function_param_count(function));
    for (int i = 0; i < function_param_count(function); i++) {
        const char *name = function->args[i]->name;
        types[i] = function->args[i]->type;
        types[i].shape = input_shape_among(in->model, model_input(in->model, name),
                                           in->request->shapes, in->request->shape_count);
        require(shape_fits(&types[i].shape), "input '%s' would be too large", name);
        if (guess && !shape_is_static(&types[i].shape)) {
            in->guessed = in->guessed ? in->guessed : model_input(in->model, name);
            types[i].shape = guess_shape(&types[i].shape);
        }
    }
    return types;
}

/* The same graph with the given shapes worked through its types. */
static Expr *retyped(Inspector *in, Expr *function)
{
    Builder *b = &in->entry->b;
    const Type *types = param_types(in, function, false);
    Map params = {0};
    for (int i = 0; i < function_param_count(function); i++)
        if (!shape_equal(&types[i].shape, &function->args[i]->type.shape))
            map_put(in->arena, &params, function->args[i],
                    ir_var(b, function->args[i]->name, &types[i]));
    return params.count ? ir_substitute(b, function, &params) : function;
}

/* The main variant gives each output once, in the order of its Cut. */
static Expr *in_output_order(Inspector *in, Expr *function)
{
    const Module *module = in->model->module;
    int count = module->outputs.count;
    Expr **results = ARENA_NEW(in->arena, Expr *, count);
    for (int i = 0; i < count; i++)
        results[i] = function_result(
            function, cut_place(&in->model->main_outputs, module->outputs.items[i].value));
    return ir_function(&in->entry->b, function->args, function_param_count(function), results,
                       count);
}

static void add_passes(Inspector *in, PassRecords records)
{
    for (int i = 0; i < records.count; i++)
        vec_push(in->arena, &in->result->passes, records.items[i]);
}

/* The pass that a stage ends with, or NULL. */
static const char *last_pass(const char *stage, PassPhase *phase)
{
    bool is_imported = strcmp(stage, "imported") == 0;
    *phase = is_imported ? PHASE_LOAD : PHASE_SHAPE;
    if (is_imported || strcmp(stage, "optimized") == 0)
        return NULL;
    require(strncmp(stage, "after:", 6) == 0,
            "stage '%.200s' is not one of imported, optimized and after:PASS", stage);
    const char *pass = stage + 6;
    require(strcmp(pass, DECODER_PASS) != 0, "what " DECODER_PASS " makes is a form, not a stage");
    Error err;
    if (!pass_find(pass, phase) && !passes_try_names(&(PassOptions){.required = {&pass, 1}}, &err))
        raise_again(&err);
    return pass;
}

static void inspect(void *context)
{
    static const PassOptions no_passes = {0};
    Inspector *in = context;
    Inspection *result = in->result;
    Model *model = in->model;
    const Routine *main = &model->main->routine;
    model_hold(in->arena, model_retain(model));
    in->entry = cache_entry_new(main->owner, in->arena);
    weight_store_share(in->entry->b.weights, model->module->weights);
    named_shapes_check(model, in->request->shapes, in->request->shape_count);
    PassPhase phase;
    const char *pass = last_pass(in->request->stage, &phase);
    Preview preview = {in->entry, main->options, pass, in->request->wants_plan};
    if (phase == PHASE_SHAPE) {
        result->function = main->function;
        add_passes(in, model->main->load_passes);
    } else {
        PassContext passes = {&in->entry->b, *main->options, .records = &result->passes,
                              .stop_after = pass};
        result->function = retyped(in, model->module->main);
        if (pass)
            result->function = passes_run(&passes, PHASE_LOAD, result->function);
        if (!preview.wants_steps)
            return;
        preview.options = &no_passes;
    }
    result->function =
        preview_function(&preview, result->function, param_types(in, result->function, true));
    if (phase == PHASE_SHAPE)
        result->function = in_output_order(in, result->function);
    add_passes(in, preview.passes);
    result->steps = preview.steps;
    result->arena_bytes = preview.arena_bytes;
    result->weight_bytes = model_stats(model).weight_bytes;
}

bool model_try_inspect(Model *model, const InspectRequest *request, Arena *arena,
                       Inspection *result, Error *err)
{
    *result = (Inspection){0};
    Inspector in = {model, request, arena, result};
    if (attempt(inspect, &in, err))
        return true;
    if (in.entry && in.entry->b.origin.count)
        fail_within(err, "node '%s'", in.entry->b.origin.items[0]);
    if (in.guessed && err->kind == ERR_INVALID)
        fail_within(err,
                    "input '%s' has shape %s and 1 does not do for the rest; give shape=%s:DxD...",
                    in.guessed->name, SHAPE_TEXT(&in.guessed->type.shape), in.guessed->name);
    return false;
}
