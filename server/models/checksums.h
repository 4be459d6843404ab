/* Triton's `checksum` repository agent. */
#pragma once

#include "config/model/model_config.h"

/* Raises unless each file that the config lists, under `folder`, has its digest. */
void checksums_verify(Arena *arena, const ModelConfig *config, const char *folder);
