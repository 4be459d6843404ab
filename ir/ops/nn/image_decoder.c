/* ImageDecoder. As in ONNX's reference, the pixels are as stored, whatever EXIF says. */
#include "image/decode.h"
#include "ir/graph/op.h"

enum { FORMAT_RGB, FORMAT_BGR, FORMAT_GREY };

static int pixel_format(const Attrs *attrs)
{
    return ATTR_CHOICE(attrs, "pixel_format", "RGB", "BGR", "Grayscale");
}

static void image_decoder_infer(const Infer *call)
{
    infer_require_rank(call, 0, 1);
    call->results[0].shape =
        SHAPE(UNKNOWN_DIM, UNKNOWN_DIM, pixel_format(call->attrs) == FORMAT_GREY ? 1 : 3);
}

static void image_decoder_eval(const Eval *call)
{
    int format = pixel_format(call->attrs);
    ImageFile file = image_inspect(call->args[0]->data, tensor_bytes(call->args[0]));
    Picture picture = image_decode(call->host->scratch, &file);
    if (format == FORMAT_GREY)
        picture_make_grey(&picture);
    int channels = picture.channels;
    uint8_t *to =
        eval_result(call, 0, &SHAPE(picture.extent.height, picture.extent.width, channels));
    for (int y = 0; y < picture.extent.height; y++) {
        stop_check(picture.extent.width);
        const uint8_t *from = picture_row(&picture, y);
        for (int x = 0; x < picture.extent.width; x++, from += channels)
            for (int c = 0; c < channels; c++)
                *to++ = from[format == FORMAT_BGR ? 2 - c : c];
    }
}

DEFINE_OP(ImageDecoder, .args = ARGS({"encoded_stream", DT_SET(DT_U8)}),
          .attrs = ATTR_SPECS({"pixel_format", ATTR_STRING}), .flags = OP_DYNAMIC,
          .precision = EVAL_NATIVE, .infer = image_decoder_infer, .eval = image_decoder_eval);
