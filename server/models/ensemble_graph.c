#include "server/models/ensemble_graph.h"

#include "ir/support/ledger.h"
#include "server/models/ensemble.h"
#include "server/models/wire_ports.h"

typedef struct {
    const ServedModel *served;
    Module *module;
    Builder b;
    Expr **values; /* by edge */
} Drawing;

static void name_value(Drawing *d, int edge, Expr *value)
{
    value->name = d->served->ensemble->edges.items[edge].name;
    d->values[edge] = value;
    dict_put(d->b.arena, &d->module->values, value->name, value);
}

static void add_step(Drawing *d, const EnsembleStep *step)
{
    Arena *arena = d->b.arena;
    int count = step->outputs.count;
    Expr **args = ARENA_NEW(arena, Expr *, step->inputs.count);
    for (int i = 0; i < step->inputs.count; i++)
        args[i] = d->values[step->inputs.items[i].edge];
    Type *types = ARENA_NEW(arena, Type, count + 1);
    for (int i = 0; i < count; i++)
        types[i] = d->served->ensemble->edges.items[step->outputs.items[i].edge].type;
    types[count] = (Type){DT_TUPLE, .fields = types, .field_count = count};
    const Attrs *attrs = ATTRS(
        &d->b, STRING_ATTR("model", step->config->model), INT_ATTR("version", step->member->number),
        (Attr){"returns", ATTR_TYPE, .type = count == 1 ? types : &types[count]});
    d->b.origin = (Names){&step->config->model, 1};
    Expr *call = ir_call(&d->b, OP(EnsembleStep), attrs, args, step->inputs.count, count);
    for (int i = 0; i < count; i++)
        name_value(d, step->outputs.items[i].edge, ir_result(&d->b, call, i));
}

static void draw(void *context)
{
    Drawing *d = context;
    const ModelConfig *config = d->served->config;
    const Ensemble *ensemble = d->served->ensemble;
    Module *module = d->module;
    Arena *arena = &module->arena;
    d->b = builder_in(arena);
    module->weights = d->b.weights;
    d->values = ARENA_NEW(arena, Expr *, ensemble->edges.count);
    for (int i = 0; i < config->inputs.count; i++) { /* they are the first edges */
        const Edge *edge = &ensemble->edges.items[i];
        name_value(d, i, ir_var(&d->b, edge->name, &edge->type));
        vec_push(arena, &module->inputs, (Port){edge->name, edge->type, d->values[i]});
    }
    for (int i = 0; i < ensemble->order.count; i++)
        add_step(d, &ensemble->steps.items[ensemble->order.items[i]]);
    d->b.origin = (Names){0};
    Expr **results = ARENA_NEW(arena, Expr *, config->outputs.count);
    for (int i = 0; i < config->outputs.count; i++) {
        const TensorConfig *output = &config->outputs.items[i];
        results[i] = d->values[ensemble_edge(ensemble, output->name)];
        Type type = results[i]->type;
        Shape declared = config_inner_shape(config, output);
        type.shape = declared.rank == UNKNOWN_RANK ? type.shape : declared;
        vec_push(arena, &module->outputs, (Port){output->name, type, results[i]});
    }
    module->main =
        ir_function(&d->b, d->values, config->inputs.count, results, config->outputs.count);
}

Model *ensemble_graph(ServedModel *served)
{
    Drawing drawing = {served, mem_zeroed(1, sizeof(Module))};
    if (!drawing.module)
        raise_error(ERR_NO_MEMORY, "out of memory");
    *drawing.module = (Module){{&all_models}, .producer = ""};
    Error err;
    if (!attempt(draw, &drawing, &err)) {
        module_free(drawing.module);
        raise_again(&err);
    }
    ModelOptions options = model_options();
    Model *model = model_try_from_module(drawing.module, &options, &err);
    if (!model)
        raise_again(&err);
    return model_hold(&served->arena, model);
}
