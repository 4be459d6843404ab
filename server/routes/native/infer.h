/* What other routes that take the whole body of POST /infer share with it. */
#pragma once

#include "server/service/inference.h"

/* For Route.body. */
#define SESSION_INFER_BODY INFER_BODY " session?:string store?:{object} record?:boolean"

/* The last call of a step. Runs it, in its session if the body names one, and replies. Raises. */
void infer_and_reply(Inference *inference);
