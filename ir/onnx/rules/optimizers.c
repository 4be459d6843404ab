/* The optimizer steps of ai.onnx.preview.training, as the arithmetic that they stand for. Their
 * inputs are a rate, a step count, and then all weights, all gradients and each kind of state. */
#include "ir/onnx/node.h"
#include "ir/ops/shared/algebra.h"

#define DOMAIN_TRAINING "ai.onnx.preview.training"

enum { MAX_STATES = 2 };

/* One weight's share of the node. An update replaces the weight and the states. */
typedef struct {
    Builder *b;
    const Attrs *attrs;
    Expr *rate, *step, *weight, *gradient, *states[MAX_STATES];
} Update;

static void import_updates(Node *node, int states, void (*update)(Update *u), const AttrSpec *attrs)
{
    Builder *b = node->b;
    int count = (node->inputs.count - 2) / (2 + states);
    require(count > 0 && node->output_count == count * (1 + states),
            "needs %d inputs and %d outputs for each weight", 2 + states, 1 + states);
    node_check(node, 2 + count * (2 + states), node->output_count, attrs);
    for (int i = 0; i < count; i++) {
        Expr *weight = node_input(node, 2 + i);
        Expr *decay = ir_times(b, weight, attr_float(node->attrs, "norm_coefficient", 0));
        Update u = {b,
                    node->attrs,
                    ir_cast(b, node_input(node, 0), weight->type.dtype),
                    ir_cast(b, node_input(node, 1), weight->type.dtype),
                    weight,
                    ir_add(b, decay, node_input(node, 2 + count + i))};
        for (int state = 0; state < states; state++)
            u.states[state] = node_input(node, 2 + (2 + state) * count + i);
        update(&u);
        node->outputs[i] = u.weight;
        for (int state = 0; state < states; state++)
            node->outputs[(1 + state) * count + i] = u.states[state];
    }
}

static void descend(Update *u, Expr *rate, Expr *direction)
{
    u->weight = ir_sub(u->b, u->weight, ir_mul(u->b, rate, direction));
}

static Expr *over_root(const Update *u, Expr *x, Expr *squares)
{
    Expr *root = CALL(u->b, Sqrt, squares);
    return ir_div(u->b, x, ir_plus(u->b, root, attr_float(u->attrs, "epsilon", 1e-6F)));
}

/* `later` once a step has been taken, and 1 before. */
static Expr *one_at_first(const Update *u, Expr *later)
{
    return CALL(u->b, Where, ir_above(u->b, u->step, 0), later, ir_scalar_like(u->b, later, 1));
}

static void update_adagrad(Update *u)
{
    Builder *b = u->b;
    Expr *slowing = ir_plus(b, ir_times(b, u->step, attr_float(u->attrs, "decay_factor", 0)), 1);
    u->states[0] = ir_add(b, u->states[0], ir_square(b, u->gradient));
    descend(u, ir_div(b, u->rate, slowing), over_root(u, u->gradient, u->states[0]));
}

static void import_adagrad(Node *node)
{
    import_updates(node, 1, update_adagrad,
                   ATTR_SPECS({"norm_coefficient", ATTR_FLOAT}, {"decay_factor", ATTR_FLOAT},
                              {"epsilon", ATTR_FLOAT}));
}
DEFINE_IMPORT(DOMAIN_TRAINING, Adagrad, EVERY_OPSET, import_adagrad);

static void update_momentum(Update *u)
{
    Builder *b = u->b;
    float alpha = attr_float(u->attrs, "alpha", 0);
    Expr *share = one_at_first(u, ir_scalar_like(b, u->weight, attr_float(u->attrs, "beta", 0)));
    Expr *velocity = ir_add(b, ir_times(b, u->states[0], alpha), ir_mul(b, share, u->gradient));
    bool looks_ahead = ATTR_CHOICE(u->attrs, "mode", "standard", "nesterov");
    u->states[0] = velocity;
    descend(u, u->rate,
            looks_ahead ? ir_add(b, u->gradient, ir_times(b, velocity, alpha)) : velocity);
}

static void import_momentum(Node *node)
{
    import_updates(node, 1, update_momentum,
                   ATTR_SPECS({"norm_coefficient", ATTR_FLOAT, true}, {"alpha", ATTR_FLOAT, true},
                              {"beta", ATTR_FLOAT, true}, {"mode", ATTR_STRING, true}));
}
DEFINE_IMPORT(DOMAIN_TRAINING, Momentum, EVERY_OPSET, import_momentum);

/* Moves a state towards `value`, and returns how much of it is no longer its starting zero. */
static Expr *average(Update *u, int state, Expr *value, double keep)
{
    Builder *b = u->b;
    u->states[state] = ir_add(b, ir_times(b, u->states[state], keep), ir_times(b, value, 1 - keep));
    return ir_one_minus(b, CALL(b, Pow, ir_scalar_like(b, value, keep), u->step));
}

static void update_adam(Update *u)
{
    Builder *b = u->b;
    Expr *first = average(u, 0, u->gradient, attr_float(u->attrs, "alpha", 0.9F));
    Expr *second = average(u, 1, ir_square(b, u->gradient), attr_float(u->attrs, "beta", 0.999F));
    Expr *correction = one_at_first(u, ir_div(b, CALL(b, Sqrt, second), first));
    descend(u, ir_mul(b, u->rate, correction), over_root(u, u->states[0], u->states[1]));
    u->weight = ir_times(b, u->weight, 1 - attr_float(u->attrs, "norm_coefficient_post", 0));
}

static void import_adam(Node *node)
{
    import_updates(node, 2, update_adam,
                   ATTR_SPECS({"norm_coefficient", ATTR_FLOAT},
                              {"norm_coefficient_post", ATTR_FLOAT}, {"alpha", ATTR_FLOAT},
                              {"beta", ATTR_FLOAT}, {"epsilon", ATTR_FLOAT}));
}
DEFINE_IMPORT(DOMAIN_TRAINING, Adam, EVERY_OPSET, import_adam);
