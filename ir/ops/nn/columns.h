/* A window's inputs as a matrix ("im2col"): a row for each channel and tap, and a column for each
 * output position. It is made and used a band of columns at a time, so that it stays small. */
#pragma once

#include "ir/ops/nn/window.h"

typedef struct {
    const Window *window;
    int64_t channels;
    DType dtype;
    int64_t first, count; /* the band's output positions */
    int64_t rows, capacity;
    void *data; /* [rows, count] */
    struct ColumnRun *runs;

} Columns;

/* No band yet: loop with columns_next, which starts over after it has returned false. */
Columns columns_new(const Eval *call, const Window *window, int64_t channels, DType dtype);
bool columns_next(Columns *columns);

/* `image` is [channels, spatial...]. Padding reads as zero bytes. */
void columns_gather(const Columns *columns, const void *image);
void columns_scatter_add(const Columns *columns, void *image); /* float32 or float64 */
