/* Who may call: bearer keys, and the rules that keep foreign web pages out. I/O thread only. */
#pragma once

#include "server/http/request.h"

/* Reads --api-key-file, if it is set. On failure the keys stay as they were. */
bool access_try_load_keys(Error *err);
void access_free_keys(void);

/* On a loopback address, a Host that is not ours can only come from DNS rebinding. */
void access_set_loopback(bool loopback);

/* These raise a 403 and a 401. */
void access_check_origin(const Request *request);
void access_check_key(const Request *request);

/* The request's Origin if --allow-origin has it, else NULL. */
const char *access_allowed_origin(const Request *request);
