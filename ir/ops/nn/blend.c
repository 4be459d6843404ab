#include "ir/ops/nn/blend.h"

#include "ir/support/stop.h"

/* Four channels share each tap that is loaded, and their sums do not wait for one another. The
 * last four may name one channel several times. */
#define DEFINE_BLEND(T)                                                                   \
    static void blend_##T(const Blends *blends, int64_t channels, Planes to, Planes from) \
    {                                                                                     \
        for (int64_t first = 0; first < channels; first += 4) {                           \
            const T *x[4];                                                                \
            T *y[4];                                                                      \
            for (int k = 0; k < 4; k++) {                                                 \
                x[k] = (T *)from.first + MIN(first + k, channels - 1) * from.pitch;       \
                y[k] = (T *)to.first + MIN(first + k, channels - 1) * to.pitch;           \
            }                                                                             \
            const Tap *tap = blends->taps;                                                \
            for (int64_t i = 0; i < blends->count; i++) {                                 \
                stop_check(1 + (blends->taps + blends->ends[i] - tap));                   \
                T a = 0, b = 0, c = 0, d = 0;                                             \
                for (const Tap *end = blends->taps + blends->ends[i]; tap < end; tap++) { \
                    T weight = (T)tap->weight;                                            \
                    a += weight * x[0][tap->offset];                                      \
                    b += weight * x[1][tap->offset];                                      \
                    c += weight * x[2][tap->offset];                                      \
                    d += weight * x[3][tap->offset];                                      \
                }                                                                         \
                y[0][i] = a;                                                              \
                y[1][i] = b;                                                              \
                y[2][i] = c;                                                              \
                y[3][i] = d;                                                              \
            }                                                                             \
        }                                                                                 \
    }

DEFINE_BLEND(float)
DEFINE_BLEND(double)

void blend_planes(const Blends *blends, DType dtype, int64_t channels, Planes to, Planes from)
{
    (dtype == DT_F32 ? blend_float : blend_double)(blends, channels, to, from);
}
