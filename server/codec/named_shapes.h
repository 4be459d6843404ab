/* Input shapes as --shape and the /graph routes take them. */
#pragma once

#include "runtime/inspect/inspect.h"

/* From texts like "NAME:1x128". Raises. */
NamedShape *named_shapes_parse(Arena *arena, Names texts);
