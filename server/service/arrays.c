#include "server/service/arrays.h"

typedef struct {
    Visit *visit;
    ArrayCall *call;
    Continuation answer;
    void *context;
    SessionValue value;
} Operation;

static bool writes(const ArrayCall *call)
{
    return call->action == ARRAY_WRITE || call->action == ARRAY_SCATTER ||
           call->action == ARRAY_SPLIT;
}

static void apply(Transaction *t, void *context)
{
    const Operation *op = context;
    ArrayCall *call = op->call;
    Journal *journal = &t->journal;
    TensorArray *array = call->action == ARRAY_CREATE
                             ? session_create_array(t, call->at.handle, &call->spec)
                             : session_array(t, call->at.handle);
    Tensor value = writes(call) ? session_value(t, &op->value) : (Tensor){0};
    switch (call->action) {
    case ARRAY_CREATE:
        break;
    case ARRAY_WRITE:
        tensor_array_write(journal, array, call->at.index, &value);
        break;
    case ARRAY_SCATTER:
        tensor_array_scatter(journal, array, call->list, &value);
        break;
    case ARRAY_SPLIT:
        tensor_array_split(journal, array, call->list, &value);
        break;
    case ARRAY_READ:
        call->result = tensor_array_read(journal, array, call->at.index);
        break;
    case ARRAY_GATHER:
        call->result = tensor_array_gather(journal, array, call->list);
        break;
    case ARRAY_CONCAT:
        call->result = tensor_array_concat(journal, array, &call->list);
        break;
    case ARRAY_GRADIENT:
        array = session_gradient(t, array, call->source, &call->prepend);
        break;
    }
    call->handle = array->name;
    call->flow = array->flow;
    op->answer(op->context);
}

static void apply_when_ready(void *context)
{
    Operation *op = context;
    if (visit_is_ready(op->visit, apply_when_ready, op))
        session_apply(op->visit->session, &op->visit->job->arena, apply, op);
}

void array_submit(Visit *visit, ArrayCall *call, Continuation answer, void *context)
{
    Arena *arena = &visit->job->arena;
    Operation *op = ARENA_NEW(arena, Operation, 1);
    visit_await(visit, (Operand){.slot = call->at});
    *op = (Operation){visit, call, answer, context, visit_await(visit, call->value)};
    if (writes(call))
        vec_push(
            arena, &visit->turn.writes,
            (SlotName){call->at.handle, call->action == ARRAY_WRITE ? call->at.index : EVERY_SLOT});
    apply_when_ready(op);
}
