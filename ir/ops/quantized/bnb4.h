/* DequantizeBnb4: an [N, K] matrix from 4-bit codes in one of bitsandbytes' two formats. */
#pragma once

#include "ir/graph/attrs.h"
#include "ir/value/coding.h"

Coding bnb4_coding(const Attrs *attrs); /* without its parts; raises */
