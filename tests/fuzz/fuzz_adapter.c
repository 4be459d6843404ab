/* An adapter's file, for a model of one product. What is read must be written and read back, and
 * must run. */
#include <string.h>

#include "config/side/adapter_file.h"
#include "ir/graph/emit.h"
#include "tests/fuzz/trial.h"

static Expr *add_weight(Builder *b, Module *module, const char *name, Shape shape)
{
    Tensor zeros = tensor_zeros(b->arena, DT_F32, &shape);
    Expr *weight = ir_constant(b, &zeros);
    weight->name = name;
    dict_put(b->arena, &module->values, name, weight);
    vec_push(b->arena, &module->stored, (StoredTensor){weight});
    return weight;
}

static Model *new_model(void)
{
    Module *module = mem_zeroed(1, sizeof *module);
    Builder b = builder_in(&module->arena);
    Type type = tensor_type(DT_F32, SHAPE(1, 2));
    Expr *x = ir_var(&b, "x", &type), *w = add_weight(&b, module, "w", SHAPE(2, 3));
    Expr *y = CALL(&b, Add, CALL(&b, MatMul, x, w), add_weight(&b, module, "b", SHAPE(3)));
    module->weights = b.weights;
    module->main = ir_function(&b, EXPRS(x), EXPRS(y));
    vec_push(b.arena, &module->inputs, (Port){"x", type, x});
    vec_push(b.arena, &module->outputs, (Port){"y", y->type, y});
    dict_put(b.arena, &module->values, "y", y);
    Error err;
    Model *model = model_try_from_module(module, &(ModelOptions){{3}}, &err);
    if (!model)
        abort();
    return model_hold(json_arena(), model);
}

typedef struct {
    AdapterBase base;
    Overlay *overlay;
} Accepted;

static void use_overlay(void *context)
{
    Accepted *a = context;
    WeightSet again = adapter_file_read(&a->base, adapter_file_write(&a->base, a->overlay));
    if (!weight_set_equal(&again, &a->overlay->set) ||
        memcmp(overlay_new(json_arena(), &again)->numbers, a->overlay->numbers,
               a->overlay->count * sizeof(float)) != 0)
        abort();
    NamedTensor x = {"x", tensor_zeros(json_arena(), DT_F32, &SHAPE(1, 2))};
    model_run(json_arena(), a->base.model, &(Query){&x, 1}, &(Run){.overlay = a->overlay});
}

static void read_adapter(String input)
{
    Accepted accepted = {{new_model(), "model"}};
    WeightSet set = adapter_file_read(&accepted.base, input);
    accepted.overlay = overlay_new(json_arena(), &set);
    Error err;
    if (!attempt(use_overlay, &accepted, &err))
        raise_error(ERR_INTERNAL, "%s", err.message);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return try_text(read_adapter, data, size);
}
