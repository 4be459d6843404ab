/* Each reads what one part of a task needs into side->spec, and raises if a file that is there
 * cannot be used. They run in this order, and inferd.json then has the last word. */
#pragma once

#include "config/side/side_files.h"

void read_model_facts(const SideFiles *side); /* config.json */
void read_ultralytics(const SideFiles *side); /* the task and labels in the ONNX metadata */
void read_modules(const SideFiles *side);     /* sentence-transformers' pooling and Dense */
void read_text_files(const SideFiles *side);
void read_generation_files(const SideFiles *side);

/* preprocessor_config.json, timm's pretrained_cfg or Ultralytics' metadata. */
void read_image_recipe(const SideFiles *side);
/* The `image` of inferd.json, over what that found. */
void read_own_image(const SideFiles *side, const json_t *image);

/* From the parsed tokenizer.json. Nothing of it points into the JSON. */
const Tokenizer *tokenizer_from_json(Arena *arena, const json_t *json);
