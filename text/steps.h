/* The steps that rewrite a text. */
#pragma once

#include "text/aligned.h"
#include "text/tables.h"

/* Memory for a list of steps. A zeroed one is empty. */
typedef struct {
    Buffer buffers[2];
    Room points, sorted_points;
} StepMemory;

/* Runs steps that do not split. The result lives in `memory`, unless nothing changed. */
Aligned steps_run(Work *work, StepMemory *memory, const TextStep *steps, int count, Aligned text,
                  bool aligns);

void rewrite_to_normal_form(Rewrite *r, StepMemory *memory, TextStepKind form);
void rewrite_by_charsmap(Rewrite *r, String table);
/* What the shortest start of the key that is in the table becomes, or NULL bytes. */
String charsmap_find(String table, String key);
