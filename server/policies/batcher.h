/* Dynamic batching: requests that differ only in their first dimension run as one, if the
 * model keeps their rows apart (runtime/model/separable.h).
 *
 * The first member of a batch waits out the delay and then its turn in the lane, and all that
 * while others may join. If the batch fails for any reason, each member runs again alone, so an
 * error is only ever a request's own. */
#pragma once

#include "server/service/inference.h"

/* Raises. */
bool batcher_accepts(Inference *inference);

/* In place of request_continue; inference->next is called once it has its answer. Raises. */
void batcher_join(Inference *inference);

/* For a request that ends, in a batch or not. */
void batcher_leave(Inference *inference);
