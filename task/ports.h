/* What feeders and heads ask about a model's inputs and outputs. */
#pragma once

#include "task/task.h"

#define POOLED_OUTPUTS "sentence_embedding text_embeds image_embeds embedding embeddings"

typedef VEC(const Port *) Ports;

/* The inputs that a request must give. */
Ports task_inputs(Arena *arena, const Task *task);
/* "x: FP32[batch, 64], y: INT64[1]", for messages. */
const char *ports_text(Arena *arena, const Task *task, Ports ports);
const char *outputs_text(Arena *arena, const Task *task);

/* The first float output whose name is among the words of `names`, by their order; or NULL. */
const Port *float_output_named(const Task *task, const char *names);
/* Its one float output, or NULL if it has none or several. */
const Port *sole_float_output(const Task *task);

/* Whether the architecture's name holds that. */
bool architecture_has(const Task *task, const char *part);
/* Whether the architecture scores a vocabulary. XLM and LayoutLM are only families. */
bool is_language_model(const Task *task);
/* The size of an axis, counting from the end if it is negative; or UNKNOWN_DIM. */
int64_t port_dim(const Port *port, int axis);

/* Makes that one value what the results are read from. */
void task_read_from(Arena *arena, Task *task, const char *value);
/* Raises unless there are no labels, or one for each of a known number of classes. */
void require_label_count(const Task *task, int64_t classes);
