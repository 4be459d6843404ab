/* Inference as Open Inference Protocol and Triton's extensions define it, on any transport: batch
 * sizes, a config's dims and reshape, the default outputs, and classification. A model that takes
 * texts or images also has the input `text` or `image`, and with it the output `embedding` or
 * `scores`. */
#pragma once

#include "server/policies/inference.h"

/* Set the first two and zero the rest. */
typedef struct {
    Arena *arena;
    const ServedModel *served;
    int64_t timeout_us;  /* 0 for none */
    const char *adapter; /* or NULL */
    SequenceTag sequence;

    VEC(NamedTensor) inputs; /* shaped for the model */
    Items items;             /* in place of those, if it has a count */
    VEC(const char *) outputs;
    VEC(int64_t) top_counts;
    bool has_rows;
    int64_t rows;
} ProtocolCall;

/* The input of that name, if the protocol can carry it. `dtype` is the one that was sent. */
const Port *protocol_input(const ProtocolCall *call, const char *name, DType dtype);
/* Whether its strings are image files, which a transport that carries only text must decode. */
bool protocol_is_image(const Port *port);
/* Check this before reading the elements. `what` names the input in messages. */
void protocol_check_dtype(const Port *port, DType dtype, const char *what);
void protocol_add_input(ProtocolCall *call, const Port *port, Tensor tensor, const char *what);

/* A `top_count` above 0 asks for its best classes in place of its elements. */
void protocol_add_output(ProtocolCall *call, const char *name, int64_t top_count);
/* For a request that names none. */
void protocol_add_default_outputs(ProtocolCall *call);

/* In place of job_continue. */
void protocol_submit(const ProtocolCall *call, Inference *inference, Continuation answer,
                     void *context);

/* One of the answer's outputs, as the client is to get it. */
Tensor protocol_output(const ProtocolCall *call, const Answer *answer, int index);
