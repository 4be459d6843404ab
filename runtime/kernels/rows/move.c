/* A prepared copy is any number of outer axes around a matrix, which is cut into tiles. */
#include "runtime/kernels/rows/move.h"

#include <stdint.h>
#include <string.h>

#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"

enum { TILE_ELEMENTS = 4096, TRANSPOSE_SIDE = 64, SHORT_ROW_BYTES = 32 };

void move_prepare(Move *copy)
{
    MoveAxis *axes = copy->axes;
    size_t rank = 0;
    for (size_t i = 0; i < copy->rank; i++) {
        MoveAxis axis = axes[i];
        ptrdiff_t length = (ptrdiff_t)axis.length;
        if (length == 1)
            continue;
        if (rank > 0 && axes[rank - 1].from == axis.from * length &&
            axes[rank - 1].to == axis.to * length)
            axis.length *= axes[--rank].length;
        axes[rank++] = axis;
    }
    for (; rank < 2; rank++) {
        axes[1] = rank ? axes[0] : (MoveAxis){1, 1, 1};
        axes[0] = (MoveAxis){1, 0, 0};
    }
    copy->rank = rank;
    /* If rows are gathered from afar, pair them with the axis along which `from` is dense. */
    for (size_t i = 0; i + 2 < rank && axes[rank - 1].from > 1; i++) {
        if (axes[i].from == 1) {
            MoveAxis dense = axes[i];
            axes[i] = axes[i + 1];
            axes[i + 1] = dense;
        }
    }
}

static inline __attribute__((always_inline)) void
copy_elements(char *to, const char *from, MoveAxis down, MoveAxis across, ptrdiff_t element)
{
    for (ptrdiff_t i = 0; i < (ptrdiff_t)down.length; i++)
        for (ptrdiff_t j = 0; j < (ptrdiff_t)across.length; j++)
            memcpy(to + (i * down.to + j * across.to) * element,
                   from + (i * down.from + j * across.from) * element, (size_t)element);
}

static bool transposes(MoveAxis down, MoveAxis across)
{
    return down.from == 1 && down.to > 0 && across.from > 1 && across.to == 1;
}

static void copy_tile(char *to, const char *from, MoveAxis down, MoveAxis across, ptrdiff_t element)
{
    size_t row_bytes = across.length * (size_t)element;
    if (across.from == 1 && across.to == 1 && row_bytes >= SHORT_ROW_BYTES) {
        for (ptrdiff_t i = 0; i < (ptrdiff_t)down.length; i++)
            memcpy(to + i * down.to * element, from + i * down.from * element, row_bytes);
    } else if (element == 4 && transposes(down, across)) {
        move_kernels()->transpose((float *)to, (size_t)down.to, (const float *)from,
                                  (size_t)across.from, across.length, down.length);
    } else if (element == 4 && across.from == 0 && across.to == 1 && row_bytes >= SHORT_ROW_BYTES) {
        for (ptrdiff_t i = 0; i < (ptrdiff_t)down.length; i++)
            move_kernels()->fill((float *)to + i * down.to, (const float *)from + i * down.from,
                                 across.length);
    } else if (element == 4) {
        copy_elements(to, from, down, across, 4);
    } else if (element == 8) {
        copy_elements(to, from, down, across, 8);
    } else if (element == 2) {
        copy_elements(to, from, down, across, 2);
    } else if (element == 1) {
        copy_elements(to, from, down, across, 1);
    } else {
        copy_elements(to, from, down, across, element);
    }
}

typedef struct MoveJob {
    const Move *copy;
    char *to;
    const char *from;
    size_t tile[MOVE_MAX_RANK]; /* the length of a tile along each axis */
} MoveJob;

static void copy_range(void *context, size_t begin, size_t end)
{
    const MoveJob *job = context;
    const MoveAxis *axes = job->copy->axes;
    size_t rank = job->copy->rank, at[MOVE_MAX_RANK] = {0};
    ptrdiff_t element = (ptrdiff_t)job->copy->element;
    for (size_t i = rank, index = begin; index > 0 && i-- > 0;) {
        size_t tiles = divide_up(axes[i].length, job->tile[i]);
        at[i] = index % tiles * job->tile[i];
        index /= tiles;
    }
    for (size_t index = begin; index < end; index++) {
        ptrdiff_t from = 0, to = 0;
        for (size_t i = 0; i < rank; i++) {
            from += (ptrdiff_t)at[i] * axes[i].from;
            to += (ptrdiff_t)at[i] * axes[i].to;
        }
        MoveAxis down = axes[rank - 2], across = axes[rank - 1];
        down.length = size_min(job->tile[rank - 2], down.length - at[rank - 2]);
        across.length = size_min(job->tile[rank - 1], across.length - at[rank - 1]);
        copy_tile(job->to + to * element, job->from + from * element, down, across, element);
        for (size_t i = rank; i-- > 0 && (at[i] += job->tile[i]) >= axes[i].length;)
            at[i] = 0;
    }
}

void move_elements(const Move *copy, void *to, const void *from)
{
    MoveJob job = {copy, to, from};
    size_t rank = copy->rank, count = 1;
    MoveAxis down = copy->axes[rank - 2], across = copy->axes[rank - 1];
    if (down.length == 0 || across.length == 0)
        return;
    size_t height = transposes(down, across) ? size_min(down.length, TRANSPOSE_SIDE) : 1;
    size_t width = size_min(across.length, (size_t)TILE_ELEMENTS / height / 16 * 16);
    height = size_min(down.length, width > TRANSPOSE_SIDE ? size_max(height, TILE_ELEMENTS / width)
                                                          : TILE_ELEMENTS / width / 16 * 16);
    for (size_t i = 0; i < rank; i++) {
        job.tile[i] = i + 2 < rank ? 1 : i + 1 < rank ? height : width;
        count *= divide_up(copy->axes[i].length, job.tile[i]);
    }
    parallel_ranges(count, height * width * copy->element / sizeof(float), copy_range, &job);
}
