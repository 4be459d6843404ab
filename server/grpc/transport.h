/* The gRPC port: it moves bytes between each connection's socket and its channel. */
#pragma once

#include "server/core/listener.h"

/* Opens the port, logs its address, and attaches to the reactors. The arena must outlast them. */
void grpc_open(Arena *arena, const Endpoint *endpoint);
