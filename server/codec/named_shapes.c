#include "server/codec/named_shapes.h"

#include <string.h>

#include "ir/support/string.h"

static NamedShape parse_named_shape(Arena *arena, const char *text)
{
    const char *colon = strrchr(text, ':');
    require(colon && colon > text, "shape: expected NAME:1x128, got '%s'", text);
    NamedShape named = {arena_string(arena, text, (size_t)(colon - text))};
    for (const char *at = colon + 1; *at;) {
        size_t length = strcspn(at, "x,");
        int64_t dim;
        require(parse_count(arena_string(arena, at, length), &dim) &&
                    (!at[length] || at[length + 1]),
                "shape: expected NAME:1x128, got '%s'", text);
        require(named.shape.rank < MAX_RANK, "shape '%s' has more than %d dimensions", text,
                MAX_RANK);
        named.shape.dims[named.shape.rank++] = dim;
        at += length + (at[length] != '\0');
    }
    require(shape_fits(&named.shape), "shape '%s' is too large", text);
    return named;
}

NamedShape *named_shapes_parse(Arena *arena, Names texts)
{
    NamedShape *shapes = ARENA_NEW(arena, NamedShape, texts.count + 1);
    for (int i = 0; i < texts.count; i++)
        shapes[i] = parse_named_shape(arena, texts.items[i]);
    return shapes;
}
