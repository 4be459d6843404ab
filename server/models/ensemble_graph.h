/* An ensemble as a model, so that whatever lists, checks or shows a model's ports and graph does
 * the same for an ensemble's. */
#pragma once

#include "server/models/served.h"

/* It has a Call for each step, and cannot be run. The version's arena keeps it. Raises. */
Model *ensemble_graph(ServedModel *served);
