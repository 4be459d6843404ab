#include "image/decode.h"

#include <inttypes.h>

#include "image/codec.h"
#include "ir/support/formats.h"

#define WHAT_TO_SEND "send a JPEG, PNG or WebP image"

static const Codec *const codecs[] = {&jpeg_codec, &png_codec, &webp_codec, &bmp_codec, &pnm_codec};

void image_damaged(const ImageFile *file, const char *how)
{
    raise_coded(ERR_INVALID, "bad_image", "the %s image is damaged: %s", file->codec->name, how);
}

void image_require_bytes(const ImageFile *file, uint64_t offset, uint64_t count)
{
    if (offset > file->length || count > file->length - offset)
        raise_coded(ERR_INVALID, "bad_image", "the %s image is truncated: it ends after %zu bytes",
                    file->codec->name, file->length);
}

void image_set_extent(ImageFile *file, int64_t width, int64_t height)
{
    if (width <= 0 || height <= 0)
        image_damaged(file, "its header gives it no pixels");
    if (width > MAX_IMAGE_SIDE || height > MAX_IMAGE_SIDE || width * height > MAX_IMAGE_PIXELS)
        raise_error(ERR_TOO_LARGE,
                    "the %s image has %" PRId64 " x %" PRId64
                    " pixels, and the limits are %d in all and %d along a side",
                    file->codec->name, width, height, MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE);
    file->stored = (Extent){(int)width, (int)height};
}

ImageFile image_inspect(const void *bytes, size_t length)
{
    ImageFile file = {bytes, length};
    for (size_t i = 0; i < COUNT_OF(codecs); i++) {
        if (codecs[i]->recognises(&file)) {
            file.codec = codecs[i];
            file.codec->inspect(&file);
            return file;
        }
    }
    const Format *format = format_of(bytes, length);
    raise_coded(ERR_INVALID, "bad_image", "it is %s; " WHAT_TO_SEND,
                format   ? format->name
                : length ? "in no known image format"
                         : "empty");
}

typedef struct {
    Budget *budget;
    size_t bytes;
} Charge;

static void return_charge(void *context)
{
    const Charge *charge = context;
    budget_return(charge->budget, charge->bytes);
}

/* For memory that a library takes from malloc. */
static void charge_to(Arena *arena, size_t bytes)
{
    Charge *charge = arena_copy(arena, &(Charge){arena->budget, bytes}, 1, sizeof *charge);
    budget_take(arena->budget, bytes);
    arena_defer(arena, return_charge, charge);
}

Picture image_decode(Arena *arena, const ImageFile *file)
{
    Arena *scratch = arena_child(arena);
    charge_to(scratch, file->library_bytes);
    Picture picture = picture_new(arena, file->stored, file->is_cmyk ? 4 : 3);
    picture.channels = 3;
    file->codec->decode(scratch, file, &picture);
    arena_free(scratch);
    return picture;
}
