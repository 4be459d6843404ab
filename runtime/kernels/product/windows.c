#include "runtime/kernels/product/windows.h"

#include <string.h>

#include "ir/support/stop.h"
#include "runtime/kernels/product/int8.h"

/* Gathers the windows of neighbouring pixels whose taps meet the padding alike. */
static void gather_pixels(const Windows *w, const uint8_t *images, size_t line, size_t x,
                          size_t count, bool inside, uint8_t *to, size_t stride)
{
    const uint8_t *image = images + line / w->y.output * w->y.input * w->x.input * w->pixel_bytes;
    size_t joined = inside && w->x.dilation == 1 && w->run_bytes == w->pixel_bytes ? w->x.taps : 1;
    size_t bytes = joined * w->run_bytes, y = line % w->y.output;
    for (size_t ky = 0; ky < w->y.taps && !stop_due(count * w->x.taps * w->run_bytes); ky++)
        for (size_t kx = 0; kx < w->x.taps; kx += joined, to += bytes) {
            size_t from_y = tap_input(&w->y, y, ky), from_x = tap_input(&w->x, x, kx);
            if (from_y < w->y.input && from_x < w->x.input)
                int8_kernels()->copy_runs(to, stride,
                                          image + (from_y * w->x.input + from_x) * w->pixel_bytes,
                                          w->x.stride * w->pixel_bytes, bytes, count);
            else
                for (size_t i = 0; i < count; i++)
                    memset(to + i * stride, w->padding, bytes);
        }
}

void gather_windows(const Windows *w, const void *images, size_t first, size_t count, char *to,
                    size_t stride)
{
    for (size_t done = 0, pixels; done < count; done += pixels) {
        size_t line = (first + done) / w->x.output, x = (first + done) % w->x.output;
        size_t inside = outputs_inside(&w->x, x, count - done);
        pixels = size_max(inside, 1);
        gather_pixels(w, images, line, x, pixels, inside > 0, (uint8_t *)to + done * stride,
                      stride);
    }
}
