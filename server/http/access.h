/* Who may call: bearer keys, and the rules that keep foreign web pages out. */
#pragma once

#include "server/http/request.h"

/* These raise a 403 and a 401. */
void access_check_origin(const Request *request);
void access_check_key(const Request *request);

/* The request's Origin if --allow-origin has it, else NULL. */
const char *access_allowed_origin(const Request *request);

/* What the client presents, whether or not the daemon has keys. It may be empty. */
String access_key(const Request *request);
