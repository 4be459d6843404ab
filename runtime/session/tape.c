#include "runtime/session/tape.h"

#include <inttypes.h>
#include <string.h>

static void require_tape_room(const Session *session)
{
    if (session->call_count >= session->limits->calls)
        raise_error(ERR_QUOTA, "the tape is at its limit of %" PRId64 " recorded calls",
                    session->limits->calls);
}

static TensorArray *array_for(Transaction *t, const SessionCall *call, const CallValue *value)
{
    TensorArray *array = session_array(t, value->value.handle);
    if (call->record)
        tensor_array_require_forward(array);
    return array;
}

static void prepare(Transaction *t, void *context)
{
    const SessionCall *call = context;
    if (call->record)
        require_tape_room(t->session);
    for (CallValue *input = call->inputs; input < call->inputs + call->input_count; input++) {
        if (!input->value.handle)
            continue;
        input->array = shared_hold(t->journal.arena, array_for(t, call, input));
        input->seen = tensor_array_peek(input->array, input->value.index).data;
        input->value.tensor = tensor_array_read(&t->journal, input->array, input->value.index);
    }
    for (const CallValue *store = call->stores; store < call->stores + call->store_count; store++)
        tensor_array_require_writable(array_for(t, call, store), store->value.index);
}

void session_call_prepare(Session *session, Arena *arena, SessionCall *call)
{
    session_rehearse(session, arena, prepare, call);
}

static void destroy_recorded(void *block)
{
    RecordedCall *recorded = block;
    for (int i = 0; i < recorded->call.input_count + recorded->call.store_count; i++) {
        shared_release(recorded->values[i].value.tensor.data);
        shared_release(recorded->values[i].array);
    }
    if (recorded->call.is_own_overlay)
        shared_release(recorded->call.overlay);
    const Callee *callee = &recorded->call.callee;
    if (callee->owner)
        callee->release(callee->owner);
}

static const char *copy_name(char **space, const char *name)
{
    const char *copy = *space;
    *space = stpcpy(*space, name) + 1;
    return copy;
}

static const CallValue *value_at(const SessionCall *call, int index)
{
    return index < call->input_count ? &call->inputs[index]
                                     : &call->stores[index - call->input_count];
}

/* What a slot holds is shared with the array, not copied. */
static Tensor kept_input(Transaction *t, const CallValue *input)
{
    if (!input->seen)
        return shared_tensor(&t->journal, &t->session->budget, &input->value.tensor);
    shared_retain(&t->journal, input->value.tensor.data);
    return input->value.tensor;
}

static void record(Transaction *t, const SessionCall *call)
{
    Session *session = t->session;
    Journal *journal = &t->journal;
    require_tape_room(session);
    int count = call->input_count + call->store_count;
    size_t values_size = (size_t)count * sizeof(CallValue);
    size_t names_size = 0;
    for (int i = 0; i < count; i++)
        names_size += strlen(value_at(call, i)->name) + 1;

    RecordedCall *recorded = shared_new(
        journal, &session->budget, sizeof *recorded + values_size + names_size, destroy_recorded);
    char *names = (char *)(recorded->values + count);
    call->callee.retain(call->callee.owner);
    *recorded = (RecordedCall){
        session->tape,
        {call->callee, recorded->values, recorded->values + call->input_count, call->input_count,
         call->store_count, .overlay = call->overlay},
    };
    /* A rollback gives up the references below itself, so the block must then hold none. */
    journal_save(journal, recorded->values, values_size);
    JOURNAL_SAVE(journal, recorded->call.is_own_overlay);
    recorded->call.is_own_overlay = call->is_own_overlay && shared_retain(journal, call->overlay);
    for (int i = 0; i < count; i++) {
        const CallValue *value = value_at(call, i);
        CallValue *kept = &recorded->values[i];
        kept->name = copy_name(&names, value->name);
        kept->value.index = value->value.index;
        kept->array = shared_retain(journal, value->array);
        if (i < call->input_count)
            kept->value.tensor = kept_input(t, value);
    }
    JOURNAL_SAVE_LINK(journal, &session->tape);
    JOURNAL_SAVE(journal, session->call_count);
    session->tape = recorded;
    session->call_count++;
}

typedef struct {
    const SessionCall *call;
    bool stale;
} Commit;

static void commit(Transaction *t, void *context)
{
    Commit *c = context;
    const SessionCall *call = c->call;
    const CallValue *inputs_end = call->inputs + call->input_count;
    for (const CallValue *input = call->inputs; input < inputs_end; input++)
        if (input->array &&
            (input->array->closed ||
             tensor_array_peek(input->array, input->value.index).data != input->seen))
            c->stale = true;
    if (c->stale)
        return;

    for (const CallValue *input = call->inputs; input < inputs_end; input++)
        if (input->array)
            tensor_array_read(&t->journal, input->array, input->value.index);
    for (CallValue *store = call->stores; store < call->stores + call->store_count; store++) {
        store->array = array_for(t, call, store);
        tensor_array_write(&t->journal, store->array, store->value.index, &store->value.tensor);
    }
    if (call->record)
        record(t, call);
}

bool session_call_commit(Session *session, Arena *arena, SessionCall *call)
{
    Commit c = {call};
    session_apply(session, arena, commit, &c);
    return !c.stale;
}

void session_clear_tape(Transaction *t)
{
    Session *session = t->session;
    for (RecordedCall *call = session->tape; call; call = call->previous)
        shared_drop(&t->journal, call);
    JOURNAL_SAVE_LINK(&t->journal, &session->tape);
    JOURNAL_SAVE(&t->journal, session->call_count);
    session->tape = NULL;
    session->call_count = 0;
}
