/* Blocking and threading for Winograd convolution. A task transforms a block of tiles that fits
 * L2, and takes it through some of the output channels. */
#include "runtime/kernels/conv/winograd.h"

#include <assert.h>

#include "runtime/cpu/controls.h"
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/conv/phase.h"

enum {
    MIN_TILES = 16, /* in a block, as each block transforms all the weights */
    MAX_TILES = 36,
    PROGRAM_PIXELS = 24,
    CACHE_LINE_FLOATS = 16,
};

typedef struct Winograd {
    const Phase *p;
    const WinogradFunctions *functions;
    size_t size, lanes, pack_tiles;
    size_t down, across, tiles;
    size_t block_packs;
    size_t strip, group_strips; /* of output channels */
    size_t pack_pitch, pack_products, worker_floats;
    size_t blocks, parts; /* of the tiles and of the output channels, one task for each pair */
} Winograd;

typedef struct Tile {
    WinogradOutputs outputs;
    const float *products;
} Tile;

static Winograd winograd_layout(const Phase *p, size_t size)
{
    const WinogradKernels *kernels = winograd_kernels();
    Winograd w = {p, size == 4 ? &kernels->size_4 : &kernels->size_2, size, gemm_kernels()->lanes,
                  kernels->pack_tiles};
    size_t side = size + 2, channels = round_up(p->groups * p->in_channels, w.lanes);
    w.down = divide_up(p->axes[SLIDE_HEIGHT].output, size);
    w.across = divide_up(p->axes[SLIDE_WIDTH].output, size);
    w.tiles = p->batch * p->axes[SLIDE_DEPTH].output * w.down * w.across;
    w.strip = WINOGRAD_VECTORS * w.lanes;
    w.group_strips = divide_up(p->out_channels, w.strip);
    w.pack_pitch = side * side * channels * w.pack_tiles;
    w.block_packs = size_min(l2_floats(0.55) / w.pack_pitch, MAX_TILES / w.pack_tiles);
    w.block_packs = size_min(size_max(w.block_packs, divide_up(MIN_TILES, w.pack_tiles)),
                             divide_up(w.tiles, w.pack_tiles));
    w.pack_products = side * side * w.pack_tiles * w.strip;
    w.worker_floats = w.block_packs * (w.pack_pitch + w.pack_products);
    w.blocks = divide_up(w.tiles, w.block_packs * w.pack_tiles);
    return w;
}

/* The factors are times, measured in multiplications, of transforming one vector of one point. */
double winograd_cost(const Phase *p, size_t size)
{
    Winograd w = winograd_layout(p, size);
    double in_vectors = (double)divide_up(p->groups * p->in_channels, w.lanes);
    double out_vectors = (double)(p->groups * w.group_strips * WINOGRAD_VECTORS);
    double weights = (double)p->in_channels * out_vectors, tiles = (double)w.tiles;
    double per_weight = 1.05 * tiles + 4.5 * (double)w.blocks;
    return (double)((size + 2) * (size + 2)) *
           (weights * per_weight + tiles * (10 * in_vectors + 12 * out_vectors));
}

size_t winograd_scratch_bytes(const Phase *p, size_t size)
{
    return winograd_layout(p, size).worker_floats * sizeof(float);
}

/* Transforms one tile's inputs, and returns where its outputs go. */
static WinogradOutputs take_tile(const Winograd *w, size_t tile, float *inputs)
{
    const Phase *p = w->p;
    size_t line = tile / w->across, plane = line / w->down, depth = p->axes[SLIDE_DEPTH].output;
    size_t top = line % w->down * w->size, left = tile % w->across * w->size;
    Pixel corner = {plane / depth, {plane % depth, top, left}};
    Slide down = p->axes[SLIDE_HEIGHT], across = p->axes[SLIDE_WIDTH];
    down.taps = across.taps = w->size + 2;
    TapRange rows = slide_taps(&down, top), columns = slide_taps(&across, left);
    size_t channels = p->groups * p->in_channels;
    size_t first = input_line(p->axes, corner.image, plane % depth, rows.input) + columns.input;
    WinogradPatch patch = {.x = p->run.x + first * channels,
                           .channels = channels,
                           .line_pitch = across.input * channels,
                           .top = rows.first,
                           .rows = rows.count,
                           .left = columns.first,
                           .columns = columns.count};
    w->functions->input(&patch, inputs);
    return (WinogradOutputs){phase_outputs(p, &corner, size_min(w->size, across.output - left)),
                             size_min(w->size, down.output - top), across.output, p->run.epilogue};
}

static void run_program(const WinogradOutputs *outputs)
{
    for (size_t i = 0; i < outputs->lines; i++) {
        Block line = outputs->first_line;
        line.data += i * outputs->line_pixels * line.stride;
        line.row += i * outputs->line_pixels;
        epilogue_run_program(outputs->epilogue, &line);
    }
}

/* A strip of a tile is too scattered for the hardware to foresee. */
static void prefetch_outputs(const WinogradOutputs *tile, size_t column, size_t columns)
{
    const Block *line = &tile->first_line;
    const Epilogue *e = tile->epilogue;
    for (size_t i = 0; i < tile->lines; i++)
        for (size_t j = 0, pixel = i * tile->line_pixels; j < line->rows; j++, pixel++)
            for (size_t c = column; c < column + columns; c += CACHE_LINE_FLOATS) {
                cpu_prefetch_for_write(line->data + pixel * line->stride + c);
                if (e && e->residual)
                    __builtin_prefetch(e->residual + (line->row + pixel) * e->residual_stride + c);
            }
}

/* Turns the products of a strip of channels into outputs. Adjacent tiles share a program's run. */
static void finish_strip(const Winograd *w, const Tile *tiles, size_t count, size_t column,
                         size_t columns)
{
    WinogradOutputs pending = {0};
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count)
            prefetch_outputs(&tiles[i + 1].outputs, column, columns);
        WinogradOutputs tile = tiles[i].outputs;
        tile.first_line.data += column;
        tile.first_line.column = column;
        tile.first_line.columns = columns;
        w->functions->output(tiles[i].products, &tile);
        if (!tile.epilogue || !tile.epilogue->program)
            continue;
        Block *line = &pending.first_line;
        if (line->row + line->rows == tile.first_line.row && pending.lines == tile.lines &&
            line->rows < PROGRAM_PIXELS) {
            line->rows += tile.first_line.rows;
        } else {
            run_program(&pending);
            pending = tile;
        }
    }
    run_program(&pending);
}

static void winograd_task(void *context, size_t index, size_t worker)
{
    const Winograd *w = context;
    const Phase *p = w->p;
    size_t block = index / w->parts, part = index % w->parts;
    size_t first = block * w->tiles / w->blocks;
    float *inputs = phase_scratch(p, worker);
    float *products = inputs + w->block_packs * w->pack_pitch;
    size_t count = (block + 1) * w->tiles / w->blocks - first,
           packs = divide_up(count, w->pack_tiles);
    Tile tiles[MAX_TILES];
    size_t i = 0;
    for (size_t pack = 0; pack < packs; pack++) {
        for (size_t r = 0; r < count / packs + (pack < count % packs); r++, i++) {
            if (stop_due(p->groups * p->in_channels))
                return;
            tiles[i].outputs =
                take_tile(w, first + i, inputs + pack * w->pack_pitch + r * w->lanes);
            tiles[i].products = products + pack * w->pack_products + r * w->strip;
        }
    }
    assert(i == count);
    size_t strips = p->groups * w->group_strips, end = (part + 1) * strips / w->parts;
    for (size_t strip = part * strips / w->parts;
         strip < end && !stop_due(count * 16 * (p->in_channels + 16)); strip++) {
        size_t group = strip / w->group_strips, column = strip % w->group_strips * w->strip;
        WinogradProduct product = {.weights = p->packed + strip * p->in_channels * 9 * w->strip,
                                   .channels = p->in_channels,
                                   .inputs = inputs + group * (w->pack_pitch / p->groups),
                                   .pack_pitch = w->pack_pitch,
                                   .tiles = count,
                                   .packs = packs,
                                   .products = products};
        w->functions->multiply(&product);
        finish_strip(w, tiles, count, group * p->out_channels + column,
                     size_min(w->strip, p->out_channels - column));
    }
}

void winograd_run(const Phase *p, size_t size)
{
    Winograd w = winograd_layout(p, size);
    size_t workers = phase_workers(p, winograd_cost(p, size));
    /* Tasks that split the channels each transform the same inputs, so split tiles first. */
    w.blocks = size_max(w.blocks, size_min(round_up(w.blocks, workers), w.tiles / w.pack_tiles));
    w.parts = size_min(divide_up(workers, w.blocks), p->groups * w.group_strips);
    phase_for(workers, w.blocks * w.parts, winograd_task, &w);
}
