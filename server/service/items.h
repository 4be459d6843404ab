/* The part of infer_submit for texts, images and rows. Tokenizing and decoding are the model's own
 * work, so they wait in its queue. */
#pragma once

#include "server/service/infer.h"

void items_submit(InferCall *call, Continuation answer, void *context);
