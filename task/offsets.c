#include "task/offsets.h"

static bool starts_point(char byte)
{
    return (byte & 0xC0) != 0x80;
}

int64_t points_before(TextCursor *cursor, size_t offset)
{
    const char *bytes = cursor->text.bytes;
    while (cursor->bytes < offset)
        cursor->points += starts_point(bytes[cursor->bytes++]);
    while (cursor->bytes > offset)
        cursor->points -= starts_point(bytes[--cursor->bytes]);
    return cursor->points;
}

size_t bytes_before(TextCursor *cursor, int64_t point)
{
    String text = cursor->text;
    while (cursor->points > point)
        points_before(cursor, cursor->bytes - 1);
    while (cursor->bytes < text.length &&
           (cursor->points < point || !starts_point(text.bytes[cursor->bytes])))
        points_before(cursor, cursor->bytes + 1);
    return cursor->bytes;
}
