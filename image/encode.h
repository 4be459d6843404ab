/* From pixels to a file. */
#pragma once

#include "image/picture.h"
#include "ir/support/string.h"

/* Raises. It does not heed a Stop, so it is for small pictures. */
String image_encode_png(Arena *arena, const Picture *picture);
