/* OpenAI's error bodies, for every group of routes under /v1. */
#pragma once

#include "server/http/route.h"

extern const ErrorForm openai_errors;
