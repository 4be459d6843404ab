#include "runtime/kernels/conv/int8_depthwise.h"

#include <string.h>

#include "ir/support/stop.h"

/* The pointers of the taps, and an input line of padding for them to point at. */
size_t int8_depthwise_scratch(const Windows *w)
{
    return round_up(w->y.taps * w->x.taps * sizeof(uint8_t *) + w->x.input * w->pixel_bytes, 64);
}

void int8_depthwise_line(const Int8Product *p, const Windows *w, const uint8_t *images,
                         const int32_t *weights, size_t line, void *scratch)
{
    size_t tap_count = w->y.taps * w->x.taps, y = line % w->y.output, channels = w->pixel_bytes;
    size_t line_bytes = w->x.input * channels;
    const uint8_t **taps = scratch, *image = images + line / w->y.output * w->y.input * line_bytes;
    const uint8_t *padding =
        memset(taps + tap_count, w->padding, outputs_inside(&w->y, y, 1) ? channels : line_bytes);
    Int8Depthwise d = {taps,    tap_count,     channels, 0, w->x.stride * channels,
                       weights, p->a_code.flip};
    size_t pixel_work = tap_count * divide_up(channels, 16), most = 4 + STOP_PERIOD / pixel_work;
    for (size_t x = 0; x < w->x.output && !stop_due(d.pixels * pixel_work); x += d.pixels) {
        for (size_t ky = 0; ky < w->y.taps; ky++)
            for (size_t kx = 0; kx < w->x.taps; kx++) {
                size_t from_y = tap_input(&w->y, y, ky), from_x = tap_input(&w->x, x, kx);
                taps[ky * w->x.taps + kx] = from_y < w->y.input && from_x < w->x.input
                                                ? image + from_y * line_bytes + from_x * channels
                                                : padding;
            }
        d.pixels = size_max(outputs_inside(&w->x, x, most), 1);
        d.row = line * w->x.output + x;
        int8_kernels()->depthwise(&d, &p->out);
    }
}
