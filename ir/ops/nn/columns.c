#include "ir/ops/nn/columns.h"

#include "ir/ops/shared/elements.h"

/* Consecutive columns whose inputs lie a stride apart along the last axis. */
typedef struct ColumnRun {
    int64_t column, pixel, length;
} ColumnRun;

enum { BAND_BYTES = 1 << 20, MIN_BAND_COLUMNS = 64 };

Columns columns_new(const Eval *call, const Window *window, int64_t channels, DType dtype)
{
    Columns columns = {window, channels, dtype};
    size_t size = dtype_size(dtype);
    columns.rows = checked_mul(channels, window_tap_count(window));
    int64_t fitting = (int64_t)(BAND_BYTES / size) / MAX(columns.rows, 1);
    columns.capacity = MIN(window_output_size(window), MAX(fitting, MIN_BAND_COLUMNS));
    columns.data = arena_buffer(call->host->scratch,
                                (size_t)checked_mul(columns.rows, columns.capacity), size);
    int64_t width = MAX(window->axes[window->rank - 1].output, 1);
    columns.runs = EVAL_SCRATCH(call, ColumnRun, columns.capacity / width + 2);
    return columns;
}

bool columns_next(Columns *columns)
{

    columns->first += columns->count;
    columns->count = MIN(columns->capacity, window_output_size(columns->window) - columns->first);
    if (columns->count == 0)
        columns->first = 0;
    return columns->count > 0;
}

/* Where in the input an output row's tap reads, or -1 if that is padding. */
static int64_t input_row(const Window *window, const int64_t *tap, int64_t row)
{
    int64_t offset = 0, pitch = window->axes[window->rank - 1].input;
    for (int i = window->rank - 2; i >= 0; i--) {
        const WindowAxis *axis = &window->axes[i];
        int64_t at = row % axis->output * axis->stride - axis->pad_begin + tap[i] * axis->dilation;
        if (at < 0 || at >= axis->input)
            return -1;
        offset += at * pitch;
        pitch *= axis->input;
        row /= axis->output;
    }
    return offset;
}

static int64_t find_runs(const Columns *columns, const int64_t *tap)
{
    const Window *window = columns->window;
    const WindowAxis *last = &window->axes[window->rank - 1];
    IndexRange inside = window_outputs_inside(last, tap[window->rank - 1]);
    int64_t shift = tap[window->rank - 1] * last->dilation - last->pad_begin;
    int64_t end = columns->first + columns->count, count = 0;
    for (int64_t row = columns->first / last->output; row * last->output < end; row++) {
        int64_t start = row * last->output, pixel = input_row(window, tap, row);
        int64_t from = MAX(inside.begin, columns->first - start), to = MIN(inside.end, end - start);
        if (pixel >= 0 && from < to)
            columns->runs[count++] = (ColumnRun){start + from - columns->first,
                                                 pixel + from * last->stride + shift, to - from};
    }
    return count;
}

static void move_runs(const Columns *columns, char *image, bool scatter)
{
    const Window *window = columns->window;
    Shape kernel = window_kernel_shape(window);
    size_t size = dtype_size(columns->dtype), taps = (size_t)shape_count(&kernel);
    size_t plane = (size_t)window_input_size(window) * size, pitch = (size_t)columns->count * size;
    int64_t stride = window->axes[window->rank - 1].stride, tap[MAX_RANK] = {0};
    for (size_t t = 0; t < taps; t++, next_index(tap, kernel.dims, kernel.rank)) {
        const ColumnRun *end = columns->runs + find_runs(columns, tap);
        for (size_t channel = 0; channel < (size_t)columns->channels; channel++) {
            stop_check(columns->count);
            char *row = (char *)columns->data + (channel * taps + t) * pitch;
            for (const ColumnRun *run = columns->runs; run < end; run++) {
                char *cells = row + (size_t)run->column * size;
                char *pixels = image + channel * plane + (size_t)run->pixel * size;
                if (scatter)
                    add_elements(columns->dtype, pixels, stride, cells, run->length);
                else if (stride == 1)
                    memcpy(cells, pixels, (size_t)run->length * size);
                else
                    for (int64_t i = 0; i < run->length; i++)
                        copy_item(cells, i, pixels, i * stride, size);
            }
        }
    }
}

void columns_gather(const Columns *columns, const void *image)
{
    fill_elements(columns->data, NULL, dtype_size(columns->dtype), columns->rows * columns->count);
    move_runs(columns, (char *)image, false);
}

void columns_scatter_add(const Columns *columns, void *image)
{
    move_runs(columns, image, true);
}
