#include "image/picture.h"

#include "ir/support/stop.h"

Picture picture_new(Arena *arena, Extent extent, int channels)
{
    return (Picture){arena_buffer(arena, (size_t)extent_area(extent), (size_t)channels), extent,
                     channels};
}

Picture picture_transposed(Arena *arena, const Picture *picture)
{
    int channels = picture->channels;
    Picture turned = picture_new(arena, extent_transposed(picture->extent), channels);
    uint8_t *to = turned.bytes;
    for (int y = 0; y < turned.extent.height; y++) {
        stop_check(turned.extent.width);
        for (int x = 0; x < turned.extent.width; x++)
            for (int c = 0; c < channels; c++)
                *to++ = picture_row(picture, x)[y * channels + c];
    }
    return turned;
}

void picture_make_grey(Picture *picture)
{
    enum { RED = 19595, GREEN = 38470, BLUE = 7471, BITS = 16 }; /* ITU-R BT.601 */
    const uint8_t *from = picture->bytes;
    uint8_t *to = picture->bytes;
    for (int y = 0; y < picture->extent.height; y++) {
        stop_check(picture->extent.width);
        for (int x = picture->extent.width; x > 0; x--, from += 3)
            *to++ =
                (uint8_t)((from[0] * RED + from[1] * GREEN + from[2] * BLUE + (1 << (BITS - 1))) >>
                          BITS);
    }
    picture->channels = 1;
}
