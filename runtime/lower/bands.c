/* A chain of window operators as one step, which runs a band of lines at a time. Between two
 * layers, each worker keeps only the lines that the later one still needs, so they stay in L2. */
#include <string.h>

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "runtime/kernels/product/gemm.h"
#include "runtime/lower/images.h"

enum { LEAST_PIXELS = 96 }; /* in a band, as each one reads all the weights */
enum { OPERAND_X, OPERAND_Y, OPERAND_SCRATCH };

typedef enum { LAYER_ELEMENTWISE, LAYER_CONV, LAYER_POOLING } LayerKind;

typedef struct {
    LayerKind kind;
    Conv conv;
    Panels weights;
    Pooling pooling;
    Tail *tail;
    Slide down;
    size_t line_pixels, channels; /* of its output */
    size_t offset;                /* of the lines that it has made, in a worker's scratch memory */
} BandLayer;

typedef struct {
    BandLayer layers[MAX_BAND_LAYERS];
    int count;
    int axis; /* that the lines are counted along */
    size_t batch, input_line_floats;
    size_t height; /* of a band, in lines of the result */
    size_t kernel_offset, worker_floats;
    const size_t *scratch_stride;
    double flops;
} Bands;

typedef struct {
    size_t begin, end;
} Lines;

static size_t line_floats(const BandLayer *layer)
{
    return layer->line_pixels * layer->channels;
}

static size_t lines_under(const Slide *down, size_t outputs)
{
    return (outputs - 1) * down->stride + (down->taps - 1) * down->dilation + 1;
}

static size_t within_input(const Slide *down, ptrdiff_t line)
{
    return line < 0 ? 0 : size_min((size_t)line, down->input);
}

static Lines lines_read(const Slide *down, Lines made)
{
    ptrdiff_t start = slide_start(down, made.begin);
    size_t count = made.end > made.begin ? lines_under(down, made.end - made.begin) : 0;
    return (Lines){within_input(down, start), within_input(down, start + (ptrdiff_t)count)};
}

/* Makes some lines at `y`, from an `x` that starts with line `first_input`. */
static void run_layer(const Bands *bands, const BandLayer *layer, const Epilogue *epilogue,
                      const float *x, size_t first_input, float *y, Lines made, float *scratch)
{
    Slide down = layer->down;
    down.input = lines_read(&down, made).end - first_input;
    down.output = made.end - made.begin;
    down.pad = (ptrdiff_t)first_input - slide_start(&down, made.begin);
    Block out = {y,
                 layer->channels,
                 made.begin * layer->line_pixels,
                 0,
                 down.output * layer->line_pixels,
                 layer->channels};
    if (layer->kind == LAYER_CONV) {
        Conv conv = layer->conv;
        conv.batch = 1;
        conv.axes[bands->axis] = down;
        conv_run(&conv, &(ConvRun){x, layer->weights, y, epilogue, out.row, scratch});
        return;
    }
    if (layer->kind == LAYER_POOLING) {
        Pooling pooling = layer->pooling;
        pooling.batch = 1;
        pooling.axes[bands->axis] = down;
        pooling.pad_end[bands->axis] += (ptrdiff_t)(layer->down.input - first_input - down.input);
        pooling_run(&pooling, x, y, 1);
    }
    epilogue_apply(epilogue, &out);
}

/* One worker's way down one image. */
typedef struct {
    const Bands *bands;
    const float *x;
    float *y, *scratch;
    const Epilogue *epilogues[MAX_BAND_LAYERS];
    Lines held[MAX_BAND_LAYERS];
} Descent;

static void run_band(Descent *d, Lines band)
{
    const Bands *bands = d->bands;
    int last = bands->count - 1;
    /* What each layer must hold, and from which line on that is new. */
    Lines wanted[MAX_BAND_LAYERS], fresh[MAX_BAND_LAYERS];
    wanted[last] = fresh[last] = band;
    int first = last;
    for (; first > 0 && fresh[first].begin < fresh[first].end; first--) {
        Lines read = wanted[first - 1] = lines_read(&bands->layers[first].down, fresh[first]);
        fresh[first - 1] = (Lines){size_max(read.begin, d->held[first - 1].end), read.end};
    }
    for (int i = first; i <= last; i++) {
        const BandLayer *layer = &bands->layers[i];
        size_t floats = line_floats(layer), kept = fresh[i].begin - wanted[i].begin;
        float *y = i == last ? d->y + band.begin * floats : d->scratch + layer->offset;
        if (kept > 0)
            memmove(y, y + (wanted[i].begin - d->held[i].begin) * floats,
                    kept * floats * sizeof *y);
        d->held[i] = (Lines){wanted[i].begin, wanted[i].begin + kept};
        if (fresh[i].begin >= fresh[i].end)
            continue;
        d->held[i].end = fresh[i].end;
        size_t input = lines_read(&layer->down, fresh[i]).begin;
        const float *x = i > 0  ? d->scratch + layer[-1].offset
                         : d->x ? d->x + input * bands->input_line_floats
                                : NULL;
        run_layer(bands, layer, d->epilogues[i], x, input, y + kept * floats, fresh[i],
                  d->scratch + bands->kernel_offset);
    }
}

typedef struct {
    const Bands *bands;
    void *const *operands;
    size_t tasks;
} BandJob;

/* A task is an even share of the lines of all images. */
static void band_task(void *context, size_t index, size_t worker)
{
    const BandJob *job = context;
    const Bands *bands = job->bands;
    const BandLayer *last = &bands->layers[bands->count - 1];
    size_t lines = last->down.output, total = bands->batch * lines;
    size_t end = (index + 1) * total / job->tasks;
    for (size_t next = index * total / job->tasks; next < end && !stop_due(1);) {
        size_t image = next / lines, line = next % lines, left = size_min(end - next, lines - line);
        Descent d = {bands, job->operands[OPERAND_X],
                     (float *)job->operands[OPERAND_Y] + image * lines * line_floats(last),
                     (float *)job->operands[OPERAND_SCRATCH] +
                         worker * *bands->scratch_stride / sizeof(float)};
        if (d.x)
            d.x += image * bands->layers[0].down.input * bands->input_line_floats;
        BoundTail bound[MAX_BAND_LAYERS];
        for (int i = 0; i < bands->count; i++)
            d.epilogues[i] = tail_bind(bands->layers[i].tail, job->operands, image, &bound[i]);
        next += left;
        for (size_t height; left > 0 && !stop_due(line_floats(last));
             left -= height, line += height) {
            height = even_block(left, bands->height, 1);
            run_band(&d, (Lines){line, line + height});
        }
    }
}

static void bands_step(const void *params, void *const *operands)
{
    const Bands *bands = params;
    BandJob job = {bands, operands, pool_shares(bands->flops / 2 / (double)gemm_kernels()->lanes)};
    parallel_for(job.tasks, band_task, &job);
}

/* Gives each layer room for bands of this height, and returns the floats that it takes. */
static size_t lay_out(Bands *bands, size_t height)
{
    size_t floats = 0;
    for (int i = bands->count - 1; i > 0; i--) {
        height = size_min(lines_under(&bands->layers[i].down, height), bands->layers[i].down.input);
        bands->layers[i - 1].offset = floats;
        floats +=
            round_up(height * line_floats(&bands->layers[i - 1]), TENSOR_ALIGNMENT / sizeof(float));
    }
    return floats;
}

static void plan_bands(Bands *bands)
{
    const BandLayer *last = &bands->layers[bands->count - 1];
    size_t limit = l2_floats(0.4), kernel_bytes = 0;
    size_t height = size_min(divide_up(LEAST_PIXELS, last->line_pixels), last->down.output);
    for (size_t step = last->down.output; step > 0; step /= 2)
        while (height + step <= last->down.output && lay_out(bands, height + step) <= limit)
            height += step;
    for (int i = 0; i < bands->count; i++)
        if (bands->layers[i].kind == LAYER_CONV)
            kernel_bytes = size_max(kernel_bytes, conv_scratch_bytes(&bands->layers[i].conv,
                                                                     &bands->layers[i].weights));
    bands->height = height;
    bands->kernel_offset = lay_out(bands, height);
    bands->worker_floats = bands->kernel_offset + kernel_bytes / sizeof(float);
}

/* Lists the element-wise Calls that lead to `e`, and returns the window operator before them. */
static const Expr *list_tail(Arena *arena, Expr *e, ExprList *tail)
{
    if (!e || e->kind != EXPR_CALL)
        return NULL;
    if (channels_last_op(e->op))
        return e;
    for (int i = 0; i < tail->count; i++)
        if (tail->items[i] == e)
            return NULL;
    const Expr *window = NULL;
    for (int i = 0; i < e->arg_count; i++) {
        const Expr *found = list_tail(arena, e->args[i], tail);
        window = found ? found : window;
    }
    vec_push(arena, tail, e);
    return window;
}

/* An element-wise layer has its own result for an anchor, which its program never reads. */
static bool compile_layer(Lowering *l, BandLayer *layer, const Group *group, int axis)
{
    const Expr *call = group->call;
    const Shape *shape = &call->type.shape;
    size_t lines = (size_t)shape->dims[1];
    *layer = (BandLayer){.tail = tail_compile(l, group, 1, shape->rank - 1),
                         .down = {lines, lines, 1, 1, 1, 0},
                         .line_pixels = (size_t)shape_span(shape, 2, shape->rank - 1),
                         .channels = (size_t)shape->dims[shape->rank - 1]};
    if (call->op == OP(ConvChannelsLast)) {
        layer->kind = LAYER_CONV;
        layer->conv = conv_of_call(call, lower_opt_level(l));
        layer->down = layer->conv.axes[axis];
        layer->weights = lower_conv_weights(l, call, &layer->conv);
    } else if (channels_last_op(call->op)) {
        layer->kind = LAYER_POOLING;
        layer->pooling = pooling_of_call(call);
        layer->down = layer->pooling.axes[axis];
    }
    return layer->tail && !tail_needs_own_step(layer->tail);
}

bool is_band_chain(const Group *group)
{
    for (int i = 0; i < group->tail_count; i++)
        if (group->tail[i] == group->call->args[0] || channels_last_op(group->tail[i]->op))
            return true;
    return false;
}

bool lower_bands(Lowering *l, const Group *chain)
{
    Bands *bands = ARENA_NEW(lower_arena(l), Bands, 1);
    Group groups[MAX_BAND_LAYERS]; /* last first */
    Expr *e = chain->tail[chain->tail_count - 1];
    if (e == chain->call->args[0])
        e = (Expr *)chain->call;
    const Shape *shape = &e->type.shape;
    bands->batch = (size_t)shape->dims[0];
    bands->axis = SLIDE_AXES - (shape->rank - 2);
    while (e && e->kind == EXPR_CALL) {
        ExprList tail = {0};
        const Expr *window = list_tail(lower_arena(l), e, &tail);
        groups[bands->count++] = (Group){window ? window : e, tail.items, tail.count};
        e = window ? window->args[0] : NULL;
    }

    for (int i = 0; i < bands->count; i++) {
        BandLayer *layer = &bands->layers[i];
        if (!compile_layer(l, layer, &groups[bands->count - 1 - i], bands->axis))
            return false;
        bands->flops += layer->kind == LAYER_CONV ? conv_flops(&layer->conv) : 0;
    }
    if (e)
        bands->input_line_floats = (size_t)shape_span(&e->type.shape, 2, shape->rank);
    plan_bands(bands);

    Buffer *result = lower_result(l, 0);
    lower_step(l, "conv_bands", bands_step, bands, bands->flops);
    step_reads(l, e ? lower_input(l, e) : NULL);
    step_writes(l, result);
    step_workspace(l, bands->worker_floats * sizeof(float), &bands->scratch_stride);
    for (int i = 0; i < bands->count; i++)
        tail_attach(l, bands->layers[i].tail, result);
    return true;
}
