/* What the requests to a session have in common. Everything here raises. */
#pragma once

#include "runtime/session/store.h"
#include "server/codec/tensor_json.h"
#include "server/http/route.h"
#include "server/service/inference.h"

/* For Route.body. */
#define FLOW_FIELDS "flow_in?:integer timeout_ms?:number"

typedef struct {
    FlowWaiter waiter;
    int64_t until_ns;
} FlowWait;

typedef struct {
    Request *request;
    Session *session;
    json_t *body;
    VEC(FlowWait *) waits;
    int reached; /* how many of them are over */
} SessionRequest;

/* A NULL id means the one in the path. */
SessionRequest session_request(Request *request, const char *id, json_t *body);

/* Notes the `flow_in` of this object, if it has one. */
void await_flow(SessionRequest *s, const char *handle, json_t *object);

/* If it returns false the step must return, and `again` runs when there is news. */
bool flows_reached(SessionRequest *s, RequestStep again);

/* {array, index, flow_in?}. `more` lists any other fields that it may have. */
SessionValue slot_from_json(SessionRequest *s, json_t *slot, const char *more, const char *what);

/* A tensor, in slot form too, for the array with that handle. */
SessionValue value_from_json(SessionRequest *s, json_t *value, const char *handle,
                             const char *what);

json_t *array_to_json(const TensorArray *array);

/* Takes over a POST /infer whose body has `session`, in place of inference_start. */
void session_infer(Inference *inference);
