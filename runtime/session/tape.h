/* Calls of a model on a session's slots, and the tape that records them. Everything here raises. */
#pragma once

#include "runtime/model/model.h"
#include "runtime/session/session.h"

/* An input or an output of a call. */
typedef struct {
    const char *name;
    SessionValue value; /* with no handle, an input that the request held */
    TensorArray *array; /* that the handle named */
    const void *seen;   /* the data that the slot held when it was read */
} CallValue;

/* A model, and whoever keeps it and its name alive. */
typedef struct {
    Model *model;
    const char *name;
    void *owner;
    void (*retain)(void *owner), (*release)(void *owner);
} Callee;

typedef struct {
    Callee callee;
    CallValue *inputs, *stores;
    int input_count, store_count;
    bool record;
    Overlay *overlay;    /* that it runs with, or NULL */
    bool is_own_overlay; /* and so a shared block; an adapter's lives as long as the callee */
} SessionCall;

/* Fills the tensors of the inputs that are slots, and checks what it can of the stores, changing
 * nothing. The model then runs with the session unlocked. */
void session_call_prepare(Session *session, Arena *arena, SessionCall *call);

/* Given the stores' tensors, makes the reads, the stores and the record take effect together.
 * Returns false, with nothing changed, if an input's slot has changed since it was prepared. */
bool session_call_commit(Session *session, Arena *arena, SessionCall *call);

/* A shared block that holds all that it points to, but for `previous`. Handles are NULL, and the
 * stores have no tensors. */
typedef struct RecordedCall {
    struct RecordedCall *previous;
    SessionCall call;
    CallValue values[];
} RecordedCall;

void session_clear_tape(Transaction *t);
