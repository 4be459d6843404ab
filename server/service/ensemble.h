/* Running an ensemble. Each step is a child job that makes an ordinary request of its member, and
 * rests until the steps before it have written its inputs. */
#pragma once

#include "server/policies/inference.h"

/* If its model is an ensemble, inference_submit will run it so. */
void ensemble_attach(Inference *inference);

/* For what needs more of a model than its outputs. */
void require_no_ensemble(const ServedModel *served);
