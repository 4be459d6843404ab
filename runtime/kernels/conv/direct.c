/* Convolution as a matrix product whose rows are read in place: a table points at the pixel under
 * each tap, or at zeros.
 *
 * With few channels, a pixel is too short a run for the kernel, so a whole line of the window is
 * one tap. Lines that cross the edge of the image are then copied and padded. */
#include <string.h>

#include "runtime/cpu/cpu.h"
#include "runtime/kernels/conv/phase.h"

enum {
    FEW_CHANNELS = 32,
    BLOCK_TILES = 36,        /* that share a table, and each fetch of the weights */
    BLOCK_BYTES = 512 << 10, /* limits the table and the padded lines when windows are huge */
    MOST_PIECE_FLOATS = 40 << 10,
    PROGRAM_TILES = 4,
    TASKS_PER_WORKER = 4,
};

typedef struct Direct {
    const Phase *p;
    bool by_lines;
    size_t taps, depth; /* as the kernel sees them */
    size_t block_tiles;
    size_t zero_bytes, table_bytes, worker_bytes;
    size_t task_pixels, task_panels, across;
} Direct;

/* The tiles that a worker has in hand. */
typedef struct Tiles {
    size_t count;
    Block out[BLOCK_TILES];
    const float **table; /* [tile][tap][GEMM_ROWS] */
    const float *zeros;
    float *padded; /* free space for lines */
} Tiles;

/* One panel of the packed weights: [tap][in channel][width]. */
typedef struct Panel {
    const float *weights;
    size_t width;
    size_t column, columns; /* among all output channels */
    size_t channel;         /* the first of its group's input channels */
} Panel;

static size_t panel_count(const Phase *p)
{
    return p->groups * divide_up(p->out_channels, gemm_kernels()->panel);
}

static Panel panel_at(const Phase *p, size_t index)
{
    size_t panel = gemm_kernels()->panel, across = divide_up(p->out_channels, panel);
    size_t group = index / across, column = index % across * panel;
    size_t k = SLIDE_PRODUCT(p->axes, taps) * p->in_channels;
    return (Panel){
        .weights = p->packed + group * gemm_packed_count(k, p->out_channels) + column * k,
        .width = panel_width(p->out_channels, column),
        .column = group * p->out_channels + column,
        .columns = size_min(panel, p->out_channels - column),
        .channel = group * p->in_channels,
    };
}

static Direct direct_layout(const Phase *p)
{
    const Slide *across = &p->axes[SLIDE_WIDTH];
    Direct d = {p, .taps = SLIDE_PRODUCT(p->axes, taps), .depth = p->in_channels};
    d.by_lines =
        p->groups == 1 && d.depth < FEW_CHANNELS && across->dilation == 1 && across->taps > 1;
    if (d.by_lines) {
        d.taps /= across->taps;
        d.depth *= across->taps;
    }
    return d;
}

/* Of the weights in use, which share L2 with those being fetched. */
static size_t piece_floats(void)
{
    return size_min(l2_floats(0.3), MOST_PIECE_FLOATS);
}

/* No partial sums pass through the output. */
bool direct_writes_once(const Phase *p)
{
    size_t depth = SLIDE_PRODUCT(p->axes, taps) * p->in_channels;
    return depth <= size_min(GEMM_SHALLOW, piece_floats() / gemm_kernels()->panel);
}

/* Sizes only grow with the taps, so the largest phase's scratch memory serves the others. */
static void size_scratch(Direct *d)
{
    const Phase *p = d->p;
    size_t taps = size_max(SLIDE_PRODUCT(p->axes, taps), 1);
    size_t copied = d->by_lines ? p->in_channels * sizeof(float) : 0;
    size_t tile_bytes = taps * GEMM_ROWS * (copied + sizeof(float *));
    size_t bytes = size_max(size_min(BLOCK_TILES * tile_bytes, BLOCK_BYTES), tile_bytes);
    d->block_tiles = bytes / tile_bytes;
    d->zero_bytes = round_up(p->groups * d->depth * sizeof(float), 64);
    d->table_bytes = d->taps * GEMM_ROWS * sizeof(float *);
    d->worker_bytes = round_up(bytes, 64);
}

size_t direct_scratch_bytes(const Phase *p)
{
    Direct d = direct_layout(p);
    size_scratch(&d);
    return d.zero_bytes + d.worker_bytes;
}

static const float *padded_line(const Direct *d, Tiles *tiles, const float *line, size_t output)
{
    size_t channels = d->p->in_channels;
    TapRange range = slide_taps(&d->p->axes[SLIDE_WIDTH], output);
    float *copy = tiles->padded;
    tiles->padded += d->depth;
    memset(copy, 0, d->depth * sizeof *copy);
    memcpy(copy + range.first * channels, line + range.input * channels,
           range.count * channels * sizeof *copy);
    return copy;
}

/* Fills the entries for one line of the windows of `count` adjacent outputs. Returns the next. */
static inline __attribute__((always_inline)) const float **
point_along(const Direct *d, Tiles *tiles, const float **entries, const float *line, size_t output,
            size_t count, bool is_vast)
{
    const Slide s = d->p->axes[SLIDE_WIDTH];
    const float *zeros = tiles->zeros;
    size_t channels = d->p->groups * d->p->in_channels;
    size_t taps = d->by_lines ? 1 : s.taps, reach = s.taps - taps;
    size_t limit = line && s.input > reach ? s.input - reach : 0;
    for (size_t t = 0; t < taps && !(is_vast && stop_due(GEMM_ROWS)); t++, entries += GEMM_ROWS) {
        size_t at = (size_t)slide_start(&s, output) + t * s.dilation; /* wraps if negative */
        for (size_t r = 0; r < count; r++, at += s.stride) {
            if (at < limit)
                entries[r] = line + at * channels;
            else
                entries[r] = line && reach ? padded_line(d, tiles, line, output + r) : zeros;
        }
    }
    return entries;
}

static inline __attribute__((always_inline)) void point_at_lines(const Direct *d, Tiles *tiles,
                                                                 const float **entries,
                                                                 const Pixel *first, size_t count,
                                                                 bool is_vast)
{
    const Phase *p = d->p;
    const Slide *deep = &p->axes[SLIDE_DEPTH], *down = &p->axes[SLIDE_HEIGHT];
    size_t z = (size_t)slide_start(deep, first->at[SLIDE_DEPTH]);
    for (size_t i = 0; i < deep->taps; i++, z += deep->dilation) {
        size_t y = (size_t)slide_start(down, first->at[SLIDE_HEIGHT]);
        for (size_t j = 0; j < down->taps; j++, y += down->dilation) {

            const float *line = NULL;
            if (z < deep->input && y < down->input)
                line =
                    p->run.x + input_line(p->axes, first->image, z, y) * p->groups * p->in_channels;
            entries = point_along(d, tiles, entries, line, first->at[SLIDE_WIDTH], count, is_vast);
        }
    }
}

/* A stop may be due within a window so vast that its tile is the only one in hand. No other then
 * copies half a table, and multiply_panel sees the stop before it reads any. */
static void point_at_windows(const Direct *d, Tiles *tiles, const float **entries,
                             const Pixel *first, size_t count)
{
    if (d->block_tiles == 1)
        point_at_lines(d, tiles, entries, first, count, true);
    else
        point_at_lines(d, tiles, entries, first, count, false);
}

/* How many outputs from `first` along its line have windows that miss all padding. */
static size_t inner_outputs(const Phase *p, const Pixel *first)
{
    for (int i = 0; i < SLIDE_AXES; i++)
        if (p->axes[i].taps == 0 || slide_taps(&p->axes[i], first->at[i]).count < p->axes[i].taps)
            return 0;
    return slide_whole_windows(&p->axes[SLIDE_WIDTH], first->at[SLIDE_WIDTH]);
}

/* Adds the last tile again, moved along its line. */
static void repeat_tile(const Direct *d, Tiles *tiles)
{
    const Phase *p = d->p;
    const size_t entries = d->taps * GEMM_ROWS;
    const size_t pitch = GEMM_ROWS * p->axes[SLIDE_WIDTH].stride * p->groups * p->in_channels;
    const float **to = tiles->table + tiles->count * entries, **from = to - entries;
    for (size_t i = 0; i < entries; i++)
        to[i] = from[i] + pitch;
    Block *out = &tiles->out[tiles->count++];
    *out = out[-1];
    out->data += GEMM_ROWS * out->stride;
    out->row += GEMM_ROWS;
}

/* Takes as many of the next `left` outputs as a block holds, and returns how many. They are dealt
 * evenly, since a short tile is a slow one. */
static size_t take_tiles(const Direct *d, Tiles *tiles, Pixel *next, size_t left)
{
    const Phase *p = d->p;
    size_t width = p->axes[SLIDE_WIDTH].output, taken = 0;
    left = size_min(left, even_block(left, d->block_tiles * GEMM_ROWS, GEMM_ROWS));
    for (tiles->count = 0; tiles->count < d->block_tiles && taken < left;) {
        size_t run =
            p->dense ? left - taken : size_min(left - taken, width - next->at[SLIDE_WIDTH]);
        size_t rows = run > GEMM_ROWS * GEMM_ROWS ? GEMM_ROWS : even_block(run, GEMM_ROWS, 1);
        const float **entries = tiles->table + tiles->count * d->taps * GEMM_ROWS;
        size_t inner = rows == GEMM_ROWS ? inner_outputs(p, next) : 0;
        tiles->out[tiles->count++] = phase_outputs(p, next, rows);
        for (size_t r = 0, count; r < rows; r += count) {
            count = size_min(rows - r, width - next->at[SLIDE_WIDTH]);
            point_at_windows(d, tiles, entries + r, next, count);
            pixel_advance(next, p->axes, count);
        }
        taken += rows;
        for (size_t end = 2 * rows; end <= size_min(inner, run) && tiles->count < d->block_tiles;
             end += rows) {
            repeat_tile(d, tiles);
            pixel_advance(next, p->axes, rows);
            taken += rows;
        }
    }
    return taken;
}

/* Runs `tile`, which has its weights, on every tile in hand. */
static void sweep(const Direct *d, const Tiles *tiles, const Panel *panel, GemmTile *tile,
                  size_t first_tap)
{
    void (*run)(const GemmTile *) = gemm_kernels()->tile;
    size_t weights = tile->taps * tile->depth;
    tile->prefetch = (uintptr_t)tile->b + weights * panel->width * sizeof(float);
    tile->prefetch_pitch = divide_up(panel->width * sizeof(float), size_max(tiles->count, 2));
    Block pending = {0};
    for (size_t t = 0; t < tiles->count; t++) {
        tile->out = tiles->out[t];
        tile->out.data += panel->column;
        tile->out.column = panel->column;
        tile->out.columns = panel->columns;
        tile->a = tiles->table + (t * d->taps + first_tap) * GEMM_ROWS;
        run(tile);
        tile->prefetch += tile->prefetch_pitch * weights;
        if (!tile->epilogue || !tile->epilogue->program)
            continue;
        if (t % PROGRAM_TILES == 0)
            pending = tile->out;
        else
            pending.rows += tile->out.rows;
        if ((t + 1) % PROGRAM_TILES == 0 || t + 1 == tiles->count)
            epilogue_run_program(tile->epilogue, &pending);
    }
}

/* Goes through a panel in pieces that fit L2: several whole taps, or a part of one. False if a stop
 * is due. */
static bool multiply_panel(const Direct *d, const Tiles *tiles, const Panel *panel)
{
    size_t limit = piece_floats() / panel->width;
    size_t depth = even_block(d->depth, limit, 1), taps = even_block(d->taps, limit / d->depth, 1);
    for (size_t tap = 0; tap == 0 || tap < d->taps; tap += taps) {
        for (size_t k = 0; k < d->depth; k += depth) {
            bool last = tap + taps >= d->taps && k + depth >= d->depth;
            GemmTile tile = {
                .taps = size_min(taps, d->taps - tap),
                .depth = size_min(depth, d->depth - k),
                .b = d->taps ? panel->weights + (tap * d->depth + k) * panel->width : NULL,
                .b_stride = panel->width,
                .accumulate = tap + k > 0,
                .epilogue = last ? d->p->run.epilogue : NULL,
                .a_offset = panel->channel + k,
            };
            if (stop_due(tiles->count * GEMM_ROWS * (tile.taps * tile.depth + 16)))
                return false;
            sweep(d, tiles, panel, &tile, tap);
        }
    }
    return true;
}

static void direct_task(void *context, size_t index, size_t worker)
{
    const Direct *d = context;
    const Phase *p = d->p;
    size_t first = index / d->across * d->task_pixels;
    size_t left = size_min(d->task_pixels, phase_pixels(p) - first);
    size_t first_panel = index % d->across * d->task_panels;
    size_t end_panel = size_min(first_panel + d->task_panels, panel_count(p));
    char *scratch = phase_scratch(p, worker);
    Tiles tiles;
    tiles.zeros = memset(scratch, 0, d->zero_bytes);
    scratch += d->zero_bytes;
    tiles.table = (const float **)scratch;
    for (Pixel next = output_pixel(p->axes, first); left > 0;) {
        tiles.padded = (float *)(scratch + d->block_tiles * d->table_bytes);
        left -= take_tiles(d, &tiles, &next, left);
        for (size_t i = first_panel; i < end_panel; i++) {
            Panel panel = panel_at(p, i);
            if (!multiply_panel(d, &tiles, &panel))
                return;
        }
    }
}

void direct_run(const Phase *p)
{
    Direct d = direct_layout(p);
    size_scratch(&d);
    size_t pixels = phase_pixels(p), panels = panel_count(p);
    size_t vectors = p->groups * divide_up(p->out_channels, gemm_kernels()->lanes);
    size_t workers = phase_workers(p, (double)pixels * (double)(d.taps * d.depth * vectors));
    size_t tasks = workers > 1 ? workers * TASKS_PER_WORKER : 1;
    /* Split the weights where they outweigh the image, so that each is fetched by one core. */
    d.task_panels = pixels < 2 * p->out_channels ? divide_up(panels, tasks) : panels;
    d.across = divide_up(panels, d.task_panels);
    size_t down = size_min(tasks / d.across, round_up(divide_up(pixels, 96), workers));
    if (d.across > 1 && d.across % workers == 0)
        down = 1;
    d.task_pixels = round_up(divide_up(pixels, down), GEMM_ROWS);
    phase_for(workers, divide_up(pixels, d.task_pixels) * d.across, direct_task, &d);
}
