/* What the bodies of requests to a session have in common. */
#pragma once

#include "server/codec/tensor_json.h"
#include "server/http/route.h"
#include "server/service/sessions.h"

/* For Route.body. */
#define FLOW_FIELDS "flow_in?:integer timeout_ms?:number"

/* Calls the handler within the path's session. `body` is NULL if the route has none. */
typedef void (*SessionHandler)(Request *request, Visit *visit, const Value *body);
void enter_named_session(Request *request, SessionHandler handler);

/* Begins a route's handler, whose statements run as a SessionHandler's. */
#define SESSION_HANDLER(name)                                                     \
    static void name##_inside(Request *request, Visit *visit, const Value *body); \
    static void name(Request *request)                                            \
    {                                                                             \
        enter_named_session(request, name##_inside);                              \
    }                                                                             \
    static void name##_inside(Request *request, Visit *visit,                     \
                              __attribute__((unused)) const Value *body)

/* With the FLOW_FIELDS of an object in the body, or of the body itself. */
SlotAddress address_from_json(const Value *body, const Value *object, const char *handle,
                              int64_t index);

/* {array, index, flow_in?}. `more` lists any other fields that it may have. */
SlotAddress slot_from_json(const Value *body, const Value *slot, const char *more,
                           const char *what);

/* A slot, or a tensor for the array with that handle. */
Operand operand_from_json(const Visit *visit, const Value *body, const Value *value,
                          const char *handle, const char *what);

json_t *array_to_json(const ArraySummary *array);
