/* From the files beside a model to its task. */
#pragma once

#include "task/task.h"

#define ADAPTERS_FOLDER "adapters"

/* Where side files are looked for: the file's folder, and above it if that is onnx/ or a version.
 */
Names side_folders(Arena *arena, const char *model_path);

/* Every path whose change should reload the model, whether it exists or not. A module's folder
 * stands for what is in it. */
Names side_watched_paths(Arena *arena, Names folders);

/* Raises only for a bad inferd.json; see Task.warnings for the rest. `labels` are for when no
 * side file has any. The model is not yet shared, and `arena` outlives it. */
const Task *task_load(Arena *arena, Model *model, Names folders, Names labels);
