/* The daemon, for the commands that start it. */
#pragma once

#include "server/core/listener.h"

/* Serves the models that the settings name until it is told to stop. Returns the exit status. */
int serve_on(Arena *arena, Endpoints endpoints);
