/* A model's config as it is in force, so fields that were ignored are not here. Clients keep their
 * own things in `parameters`. */
#include "runtime/cpu/pool.h"
#include "server/codec/v2.h"
#include "server/codec/v2_models.h"
#include "server/models/ensemble.h"

static json_t *data_type(DType dtype)
{
    return json_pack("s+", "TYPE_", model_config_type_name(dtype));
}

static json_t *tensor_config(const ServedModel *served, const WirePort *wire, bool is_input)
{
    TensorMetadata port = port_metadata(wire);
    int batch_axes = served->config->max_batch_size > 0 && port.shape.rank > 0;
    const TensorConfig *given = wire->config;
    json_t *config =
        json_pack("{so so so sb}", "name", json_text(port.name), "data_type", data_type(port.dtype),
                  "dims", ints_to_json(port.shape.dims + batch_axes, port.shape.rank - batch_axes),
                  "is_shape_tensor", false);
    if (given && given->reshape.rank != UNKNOWN_RANK)
        json_put(
            config, "reshape",
            json_pack("{so}", "shape", ints_to_json(given->reshape.dims, given->reshape.rank)));
    if (!is_input) {
        json_put(config, "label_filename",
                 json_text(given && given->label_filename ? given->label_filename : ""));
        return config;
    }
    json_put(config, "format", json_text(given && given->format ? given->format : "FORMAT_NONE"));
    json_put(config, "allow_ragged_batch", json_false());
    json_put(config, "optional", json_boolean(wire_is_optional(served, wire)));
    return config;
}

static json_t *tensor_configs(const ServedModel *served, const WirePorts *ports)
{
    json_t *list = json_array();
    for (int i = 0; i < ports->count; i++)
        json_add(list, tensor_config(served, &ports->items[i], ports == &served->inputs));
    return list;
}

static json_t *version_policy(const ModelConfig *config)
{
    const Int64s *specific = &config->specific_versions;
    if (config->version_policy == VERSIONS_LATEST)
        return json_pack("{s{sI}}", "latest", "num_versions", (json_int_t)config->latest_count);
    if (config->version_policy == VERSIONS_ALL)
        return json_pack("{s{}}", "all");
    return json_pack("{s{so}}", "specific", "versions",
                     ints_to_json(specific->items, specific->count));
}

static json_t *queue_policy(const ModelConfig *config)
{
    return json_pack("{ss sI sb sI}", "timeout_action", config->serves_late ? "DELAY" : "REJECT",
                     "default_timeout_microseconds", (json_int_t)config->default_timeout_us,
                     "allow_timeout_override", served_heeds_timeouts(config), "max_queue_size",
                     (json_int_t)served_queue_limit(config));
}

static json_t *dynamic_batching(const ModelConfig *config)
{
    const Int64s *sizes = &config->preferred_batch_sizes;
    bool batches = config->dynamic_batching;
    return json_pack("{so sI so}", "preferred_batch_size",
                     ints_to_json(sizes->items, batches ? sizes->count : 0),
                     "max_queue_delay_microseconds",
                     (json_int_t)(batches ? config->max_queue_delay_us : 0), "default_queue_policy",
                     queue_policy(config));
}

static json_t *control_input(const ControlConfig *config, ControlKind kind)
{
    json_t *control = json_pack("{ss}", "kind", model_config_control_name(kind));
    json_t *pair = json_array();
    for (const double *value = config->when; value < config->when + 2; value++)
        json_add(pair, config->dtype == DT_BOOL  ? json_boolean(*value != 0)
                       : config->dtype == DT_F32 ? json_number(*value)
                                                 : json_integer((json_int_t)*value));
    if (kind == CONTROL_ID)
        json_put(control, "data_type", data_type(config->dtype));
    else
        json_put(control, model_config_pair_name(config->dtype), pair);
    return json_pack("{so s[o]}", "name", json_text(config->name), "control", control);
}

static json_t *with_type(json_t *object, DType dtype, const Shape *dims)
{
    json_put(object, "data_type", data_type(dtype));
    json_put(object, "dims", ints_to_json(dims->dims, dims->rank));
    return object;
}

static json_t *state(const StateConfig *config)
{
    const SampleTensor *sample = &config->initial;
    json_t *initial = json_array();
    if (config->initial_name)
        json_add(initial,
                 with_type(json_pack("{so so}", "name", json_text(config->initial_name),
                                     sample->filename ? "data_file" : "zero_data",
                                     sample->filename ? json_text(sample->filename) : json_true()),
                           sample->dtype, &sample->dims));
    return with_type(json_pack("{so so so}", "input_name", json_text(config->input.name),
                               "output_name", json_text(config->output.name), "initial_state",
                               initial),
                     config->input.dtype, &config->input.dims);
}

static json_t *sequence_batching(const ModelConfig *config)
{
    const SequenceConfig *sequences = config->sequences;
    json_t *controls = json_array(), *states = json_array();
    for (ControlKind kind = 0; kind < CONTROL_KINDS; kind++)
        if (sequences->controls[kind].name)
            json_add(controls, control_input(&sequences->controls[kind], kind));
    for (int i = 0; i < sequences->states.count; i++)
        json_add(states, state(&sequences->states.items[i]));
    json_t *strategy = json_object();
    if (sequences->is_oldest ||
        config->max_queue_delay_us > 0) /* which is what `direct` then comes to */
        strategy = json_pack(
            "{sI so sI}", "max_candidate_sequences", (json_int_t)sequences->candidates,
            "preferred_batch_size",
            ints_to_json(config->preferred_batch_sizes.items, config->preferred_batch_sizes.count),
            "max_queue_delay_microseconds", (json_int_t)config->max_queue_delay_us);
    return json_pack("{sI so so so}", "max_sequence_idle_microseconds",
                     (json_int_t)sequences->idle_us,
                     json_object_size(strategy) ? "oldest" : "direct", strategy, "control_input",
                     controls, "state", states);
}

static json_t *links_to_json(const StepLinks *links)
{
    json_t *map = json_object();
    for (int i = 0; i < links->count; i++)
        json_put(map, links->items[i].port, json_text(links->items[i].tensor));
    return map;
}

static json_t *ensemble_scheduling(const Ensemble *ensemble)
{
    json_t *steps = json_array();
    for (int i = 0; i < ensemble->steps.count; i++) {
        const EnsembleStep *step = &ensemble->steps.items[i];
        bool is_pinned = step->config->version == step->member->number;
        json_add(steps, json_pack("{so sI so so}", "model_name", json_text(step->config->model),
                                  "model_version",
                                  (json_int_t)(is_pinned ? step->member->number : LATEST_VERSION),
                                  "input_map", links_to_json(&step->config->inputs), "output_map",
                                  links_to_json(&step->config->outputs)));
    }
    return json_pack("{so}", "step", steps);
}

json_t *v2_config_json(const ServedModel *served)
{
    const ModelConfig *config = served->config;
    json_t *instances = json_array();
    if (!served->ensemble)
        json_add(instances, json_pack("{so ss sI s[]}", "name", json_text(served->name), "kind",
                                      "KIND_CPU", "count", (json_int_t)pool_size(), "gpus"));
    json_t *reply = json_pack(
        "{so ss ss so sI so so so so so s{sb}}", "name", json_text(served->name), "platform",
        served_platform(served), "backend", served->ensemble ? "" : "onnxruntime", "version_policy",
        version_policy(config), "max_batch_size", (json_int_t)config->max_batch_size, "input",
        tensor_configs(served, &served->inputs), "output", tensor_configs(served, &served->outputs),
        "instance_group", instances, "default_model_filename",
        json_text(served->ensemble ? "" : config->filename), "parameters",
        json_verbatim(config->parameters), "model_transaction_policy", "decoupled", false);
    if (served->ensemble)
        json_put(reply, "ensemble_scheduling", ensemble_scheduling(served->ensemble));
    else if (config->sequences)
        json_put(reply, "sequence_batching", sequence_batching(config));
    else if (config->dynamic_batching || config->has_queue_policy)
        json_put(reply, "dynamic_batching", dynamic_batching(config));
    return reply;
}
