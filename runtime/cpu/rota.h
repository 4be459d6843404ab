/* When long runs far outnumber the cores, they take turns to be awake. The kernel would share the
 * cores among them as fairly, but every thread that woke for a moment's work would wait for all. */
#pragma once

#include "ir/support/stop.h"

/* Sets how many long runs may be awake at once. Until then there is no limit. */
void rota_start(size_t places);

/* A run stands between these two calls. They do not nest. */
void rota_enter(void);
void rota_leave(void);

/* For Stop.give_way. Sleeps until this thread's run has its turn, or is to stop. */
void rota_give_way(const Stop *stop);
