/* How a step is described to profiles, previews and errors. */
#pragma once

#include "ir/support/containers.h"
#include "ir/value/tensor.h"

/* A step of a plan, as it is shown. */
typedef struct {
    const char *name;   /* of the ONNX value that it makes, or of its operator */
    const char *op;     /* the operator; for a fused group, all of them joined by '+' */
    const char *kernel; /* "reference" if it has no fast one */
    Names origin;
    double flops;
    DType dtype; /* of its first result; undefined if a later step finishes the value */
    Shape shape;
} StepInfo;

typedef VEC(StepInfo) StepInfos;
