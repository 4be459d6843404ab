/* Triton's sequence batcher. The requests of one sequence take turns in the order of their arrival.
 * In its turn each gains the control inputs and the state, goes on to the next policy like any
 * other request, and leaves the new state behind only if it ran well. */
#include <inttypes.h>
#include <string.h>

#include "server/core/lifecycle.h"
#include "server/models/sequences.h"
#include "server/models/wire_ports.h"
#include "server/policies/policy.h"

typedef struct {
    Inference *inference;
    const SequenceConfig *config; /* NULL for an ensemble */
    Place place;
    Query asked;
    Continuation done;
    void *done_context;
} Turn;

static bool takes(Inference *inference)
{
    return inference->served->sequences && sequence_has_id(&inference->sequence);
}

static const char *id_text(const Inference *inference)
{
    const SequenceTag *tag = &inference->sequence;
    Arena *arena = &inference->job->arena;
    return tag->text.length ? arena_string(arena, tag->text.bytes, tag->text.length)
                            : arena_printf(arena, "%" PRIu64, tag->number);
}

static Tensor control_input(const Inference *inference, ControlKind kind)
{
    const ServedModel *served = inference->served;
    const ControlConfig *control = &served->config->sequences->controls[kind];
    const SequenceTag *tag = &inference->sequence;
    const Shape *declared = &model_input(served->model, control->name)->type.shape;
    Shape usual = shape_with_batch(served->config, &SHAPE(1));
    Shape shape = guess_shape(declared->rank == UNKNOWN_RANK ? &usual : declared);
    Tensor tensor = tensor_new(&inference->job->arena, control->dtype, &shape);
    if (kind != CONTROL_ID) {
        bool holds = kind == CONTROL_START ? tag->starts : kind == CONTROL_READY || tag->ends;
        convert_elements(tensor.dtype, tensor.data, DT_F64, &control->when[holds], 1);
    } else if (control->dtype == DT_STRING) {
        *(String *)tensor.data = tag->text;
    } else {
        memcpy(tensor.data, &tag->number, tensor_bytes(&tensor)); /* its low bits */
    }
    return tensor;
}

static void add_inputs(Turn *turn, const Tensor *state)
{
    Inference *inference = turn->inference;
    Arena *arena = &inference->job->arena;
    VEC(NamedTensor) inputs = {0};
    for (int i = 0; i < turn->asked.input_count; i++)
        vec_push(arena, &inputs, turn->asked.inputs[i]);
    for (ControlKind kind = 0; kind < CONTROL_KINDS; kind++)
        if (turn->config->controls[kind].name)
            vec_push(
                arena, &inputs,
                (NamedTensor){turn->config->controls[kind].name, control_input(inference, kind)});
    for (int i = 0; i < turn->config->states.count; i++) {
        /* Outputs may point at an input's strings, and the old state goes before they do. */
        Tensor tensor = state[i].dtype == DT_STRING ? tensor_clone(arena, &state[i]) : state[i];
        vec_push(arena, &inputs, (NamedTensor){turn->config->states.items[i].input.name, tensor});
    }
    inference->query.inputs = inputs.items;
    inference->query.input_count = inputs.count;
}

static void add_outputs(Turn *turn)
{
    Arena *arena = &turn->inference->job->arena;
    Names asked = turn->asked.outputs;
    int states = turn->config->states.count;
    const char **names = ARENA_NEW(arena, const char *, asked.count + states + 1);
    for (int i = 0; i < asked.count; i++)
        names[i] = asked.items[i];
    for (int i = 0; i < states; i++)
        names[asked.count + i] = turn->config->states.items[i].output.name;
    turn->inference->query.outputs = (Names){names, asked.count + states};
}

static void keep_state(Turn *turn)
{
    Inference *inference = turn->inference;
    int count = turn->config->states.count;
    Tensor *state = ARENA_NEW(&inference->job->arena, Tensor, count + 1);
    for (int i = 0; i < count; i++) {
        const TensorConfig *config = &turn->config->states.items[i].output;
        Shape declared = shape_with_batch(inference->served->config, &config->dims);
        state[i] = inference->answer.outputs[turn->asked.outputs.count + i].tensor;
        require(shape_compatible(&state[i].shape, &declared) || state[i].shape.rank == 0,
                "the model gave state '%s' the shape %s, but its config says %s", config->name,
                SHAPE_TEXT(&state[i].shape), SHAPE_TEXT(&declared));
    }
    sequence_set_state(&turn->place, state, count);
}

static void end_turn(void *context)
{
    Turn *turn = context;
    Inference *inference = turn->inference;
    if (inference->sequence.ends)
        sequence_end(&turn->place);
    else if (turn->config)
        keep_state(turn);
    sequence_leave(&turn->place);
    inference->answer.output_count = turn->asked.outputs.count;
    turn->done(turn->done_context);
}

static const Tensor *state_before(Turn *turn)
{
    const Inference *inference = turn->inference;
    if (inference->sequence.starts) {
        sequence_end(&turn->place);
        return sequences_initial_state(inference->served->sequences);
    }
    const Tensor *state = sequence_state(&turn->place);
    if (!state) /* the first words are Triton's, which clients look for */
        raise_coded(ERR_INVALID, "no_sequence",
                    "inference request for sequence %s to model '%s' must specify the START flag "
                    "on the first request of the sequence; a sequence ends with END, after %g s "
                    "with no request, or when its model is reloaded",
                    id_text(inference), inference->served->name,
                    (double)turn->config->idle_us / 1e6);
    return state;
}

static void take_turn(void *context)
{
    Turn *turn = context;
    Inference *inference = turn->inference;
    if (!sequence_is_first(&turn->place)) {
        job_park(inference->job, INT64_MAX, &general_queue, take_turn, turn);
        return;
    }
    if (turn->config) {
        add_inputs(turn, state_before(turn));
        add_outputs(turn);
    }
    inference->done = end_turn;
    inference->done_context = turn;
    inference_pass_on(inference, &sequence_policy);
}

static void check_id_type(const Inference *inference, const SequenceConfig *config)
{
    const ControlConfig *id = &config->controls[CONTROL_ID];
    bool wants_text = id->dtype == DT_STRING;
    require(!id->name || wants_text == (inference->sequence.text.length > 0),
            "sequence_id must be %s, as model '%s' takes it as its input '%s'",
            wants_text ? "a string" : "a number", inference->served->name, id->name);
}

static void leave_line(void *place)
{
    sequence_leave(place);
}

static void submit(Inference *inference)
{
    const SequenceTag *tag = &inference->sequence;
    const SequenceConfig *config = inference->served->config->sequences;
    if (config)
        check_id_type(inference, config);
    if (tag->starts && daemon_state() != STATE_SERVING)
        raise_coded(ERR_UNAVAILABLE, "not_ready",
                    "the server is shutting down, and starts no new sequence");
    Job *job = inference->job;
    Turn *turn = ARENA_NEW(&job->arena, Turn, 1);
    *turn = (Turn){inference,        config,          {job},
                   inference->query, inference->done, inference->done_context};
    inference_waits(inference);
    arena_defer(&job->arena, leave_line, &turn->place);
    sequence_join(inference->served->sequences, tag->number, tag->text, &turn->place);
    take_turn(turn);
}

const Policy sequence_policy = {takes, submit};
