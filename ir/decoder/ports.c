#include "ir/decoder/ports.h"

#include <string.h>

static const struct {
    const char *name;
    InputRole role;
} known_inputs[] = {
    {"input_ids", INPUT_IDS},
    {"attention_mask", INPUT_MASK},
    {"position_ids", INPUT_POSITIONS},
    {"cache_position", INPUT_POSITIONS},
    {"token_type_ids", INPUT_TYPES},
    {"use_cache_branch", INPUT_HAS_PAST},
    {"num_logits_to_keep", INPUT_KEPT_LOGITS},
    {"logits_to_keep", INPUT_KEPT_LOGITS},
};

static bool find_role(const Port *port, InputRole *role)
{
    for (size_t i = 0; i < COUNT_OF(known_inputs); i++) {
        if (strcmp(known_inputs[i].name, port->name) == 0) {
            *role = known_inputs[i].role;
            return dtype_in(port->type.dtype, NUMBER_TYPES | DT_SET(DT_BOOL));
        }
    }
    *role = INPUT_PAST;
    return (strstr(port->name, "past") || strstr(port->name, "cache")) &&
           !strstr(port->name, "encoder") && dtype_in(port->type.dtype, FLOAT_TYPES);
}

bool has_decoder_ports(const Module *module)
{
    unsigned roles = 0;
    for (int i = 0; i < module->inputs.count; i++) {
        InputRole role;
        if (is_constant(module->inputs.items[i].value))
            continue;
        if (!find_role(&module->inputs.items[i], &role))
            return false;
        roles |= 1U << role;
    }
    return roles & 1U << INPUT_IDS && roles & 1U << INPUT_PAST;
}

/* past_key_values.0.key becomes present.0.key, and past_0 present_0. */
static const char *present_name(Arena *arena, const char *past)
{
    static const char *const prefixes[] = {"past_key_values", "past"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(past, prefixes[i], strlen(prefixes[i])) == 0)
            return arena_printf(arena, "present%s", past + strlen(prefixes[i]));
    return "";
}

/* Its last axes are the heads, the positions and a head's numbers, and the batch comes before. */
static Shape past_shape(const Port *port, DecoderFacts facts)
{
    Shape shape = port->type.shape;
    require(shape.rank >= 2, "the rank of its input '%s' is unknown or below 2", port->name);
    int batch = shape.rank == 5 && shape.dims[0] == 2, last = shape.rank - 1;
    shape.dims[batch] = shape.dims[batch] < 0 ? 1 : shape.dims[batch];
    int positions = shape.dims[last - 1] < 0 ? last - 1 : last;
    for (int axis = 0; axis <= last; axis++) {
        if (shape.dims[axis] >= 0 || axis == positions)
            continue;
        shape.dims[axis] = axis == last ? facts.head_size : axis == last - 2 ? facts.key_heads : 0;
        require(shape.dims[axis] > 0,
                "axis %d of its input '%s' has no size, and neither config.json nor "
                "genai_config.json beside it gives the number and the size of its heads",
                axis, port->name);
    }
    return shape;
}

static void pair_pasts(Arena *arena, const Module *module, DecoderPorts *ports)
{
    Dict outputs = {0};
    VEC(const Port *) others = {0};
    for (int i = 0; i < module->outputs.count; i++)
        dict_put(arena, &outputs, module->outputs.items[i].name, &module->outputs.items[i]);
    ports->logits = dict_get(&outputs, "logits");
    require(ports->logits || module->outputs.count == ports->past_count + 1,
            "it has no output named logits");
    ports->logits = ports->logits ? ports->logits : module->outputs.items;
    require(dtype_in(ports->logits->type.dtype, FLOAT_TYPES), "its logits are not floats");
    for (int i = 0; i < module->outputs.count; i++)
        if (&module->outputs.items[i] != ports->logits)
            vec_push(arena, &others, &module->outputs.items[i]);
    for (int i = 0, place = 0; i < ports->inputs.count; i++) {
        DecoderInput *input = &ports->inputs.items[i];
        if (input->role != INPUT_PAST)
            continue;
        input->present = dict_get(&outputs, present_name(arena, input->port->name));
        if (!input->present && place < others.count && others.count == ports->past_count)
            input->present = others.items[place];
        require(input->present, "no output gives the next '%s'", input->port->name);
        place++;
    }
}

const DecoderPorts *decoder_ports(Arena *arena, const Module *module, DecoderFacts facts)
{
    DecoderPorts *ports = ARENA_NEW(arena, DecoderPorts, 1);
    bool has_ids = false;
    for (int i = 0; i < module->inputs.count; i++) {
        DecoderInput input = {&module->inputs.items[i]};
        if (is_constant(input.port->value))
            continue;
        require(find_role(input.port, &input.role),
                "a decoder takes input_ids, attention_mask, position_ids and its past, but "
                "nothing fills its input '%s'",
                input.port->name);
        if (input.role == INPUT_PAST)
            input.shape = past_shape(input.port, facts);
        has_ids |= input.role == INPUT_IDS;
        ports->past_count += input.role == INPUT_PAST;
        vec_push(arena, &ports->inputs, input);
    }
    require(has_ids, "it has no input named input_ids");
    pair_pasts(arena, module, ports);
    return ports;
}

Shape decoder_input_shape(const DecoderInput *input, int64_t past, int64_t rows)
{
    int rank = input->port->type.shape.rank;
    if (input->role == INPUT_HAS_PAST || input->role == INPUT_KEPT_LOGITS)
        return rank == 1 ? SHAPE(1) : SCALAR_SHAPE;
    if (input->role == INPUT_MASK)
        return SHAPE(1, past + rows);
    if (input->role != INPUT_PAST)
        return rank == 1 ? SHAPE(rows) : SHAPE(1, rows);
    Shape shape = input->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis] < 0 ? past : shape.dims[axis];
    return shape;
}

Tensor decoder_input_value(Arena *arena, const DecoderInput *input, int64_t past, int64_t rows)
{
    Shape shape = decoder_input_shape(input, past, rows);
    InputRole role = input->role;
    if (role == INPUT_PAST)
        return tensor_zeros(arena, input->port->type.dtype, &shape);
    Tensor numbers = tensor_new(arena, DT_I64, &shape);
    for (int64_t i = 0, count = tensor_count(&numbers); i < count; i++)
        ((int64_t *)numbers.data)[i] = role == INPUT_POSITIONS  ? past + i
                                       : role == INPUT_HAS_PAST ? past > 0
                                                                : role == INPUT_MASK;
    return tensor_as(arena, &numbers, input->port->type.dtype);
}
