/* The quantized matrix products and convolutions. Each is some parts of one size: the matrices of
 * a batch, or a convolution's groups. A constant B is packed once, and any other in each run. */
#include "ir/ops/quantized/integer_product.h"

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "runtime/kernels/conv/int8_depthwise.h"
#include "runtime/lower/epilogue.h"
#include "runtime/lower/images.h"
#include "runtime/lower/move.h"
#include "runtime/lower/panels.h"
#include "runtime/lower/quantized_operands.h"

typedef struct {
    const Int8Multiplier *multiplier;
    Factors b;
    size_t m, a_stride, y_stride;
    size_t a_step, y_pitch, parameter_step; /* from part to part, in elements */
    const Windows *windows;
    const int8_t *packed;             /* if B is constant */
    const int32_t *depthwise_weights; /* or NULL; the sum of each channel's follows them */
    Int8Target target;
    bool rounds_first;
    Tail *tail;

    CodeSlots a_code, y_code;
    bool varies[PRODUCT_ROLES]; /* from column to column */
    int slots[PRODUCT_ROLES], result, packing, tables, scratch;

    const size_t *scratch_stride;
} ByteProduct;

typedef struct {
    const ByteProduct *p;
    void *const *operands;
    const int8_t *packed;
    bool has_b_zero;
} Work;

static size_t part_bytes(const Factors *b)
{
    return int8_packed_bytes(b->factor.k, b->factor.n);
}

static void pack_part(const Factors *b, size_t part, const uint8_t *plain, int8_t *packed)
{
    int8_pack(&b->factor, plain + part * b->factor.k * b->factor.n, packed + part * part_bytes(b));
}

static void pack_factors(const void *params, const Tensor *original, void *packed)
{
    const Factors *b = params;
    for (size_t part = 0; part < b->parts; part++) {
        pack_part(b, part, original->data, packed);
        int8_order_cells((int8_t *)packed + part * part_bytes(b), b->factor.k, b->factor.n);
    }
}

static void unpack_factors(const void *params, const void *packed, Tensor *original)
{
    const Factors *b = params;
    for (size_t part = 0; part < b->parts; part++)
        panels_unpack(&b->factor, (const int8_t *)packed + part * part_bytes(b),
                      (uint8_t *)original->data + part * b->factor.k * b->factor.n);
}

static void pack_task(void *context, size_t part, size_t worker)
{
    (void)worker;
    const Work *work = context;
    pack_part(&work->p->b, part, work->operands[work->p->slots[PRODUCT_B]],
              work->operands[work->p->packing]);
}

/* The three tables of an Int8Output, for each part. */
typedef struct {
    int32_t *offset, *b_zero;
    float *multiplier;
} Tables;

static size_t table_length(const ByteProduct *p)
{
    return round_up(p->b.factor.n, gemm_kernels()->lanes);
}

static Tables tables_of(const Work *work, size_t part)
{
    size_t length = table_length(work->p);
    int32_t *first = (int32_t *)work->operands[work->p->tables] + 3 * part * length;
    return (Tables){first, first + length, (float *)(first + 2 * length)};
}

/* Folds the zero points and the bias into one offset for each column. */
static void fill_tables(Work *work, size_t part)
{
    const ByteProduct *p = work->p;
    const size_t k = p->b.factor.k, n = p->b.factor.n, first = part * p->parameter_step;
    const ByteCode a = code_at(&p->a_code, work->operands), y = code_at(&p->y_code, work->operands);
    const float *scales = work->operands[p->slots[PRODUCT_B_SCALE]];
    const uint8_t *zeros = p->depthwise_weights ? NULL : work->operands[p->slots[PRODUCT_B_ZERO]];
    const uint32_t *bias = work->operands[p->slots[PRODUCT_BIAS]];
    const size_t scale_step = p->varies[PRODUCT_B_SCALE], zero_step = p->varies[PRODUCT_B_ZERO],
                 bias_step = p->varies[PRODUCT_BIAS];
    const int32_t *sums = p->depthwise_weights
                              ? p->depthwise_weights + k * table_length(p)
                              : int8_column_sums(work->packed + part * part_bytes(&p->b), k, n);
    const uint32_t a_zero =
        (uint32_t)(p->depthwise_weights ? a.zero_point : int8_seen_zero(p->multiplier, a));
    const size_t flip = p->depthwise_weights ? 0 : p->b.factor.offset;
    Tables t = tables_of(work, part);
    int32_t any_zero = 0;
    for (size_t j = 0; j < n; j++) {
        int32_t zero = (int32_t)(int8_t)((zeros ? zeros[(first + j) * zero_step] : 0) ^ flip);
        uint32_t centred_sum = (uint32_t)sums[j] - (uint32_t)k * (uint32_t)zero;
        t.offset[j] = (int32_t)((bias ? bias[(first + j) * bias_step] : 0) - a_zero * centred_sum);
        t.multiplier[j] = scales ? a.scale * scales[(first + j) * scale_step] / y.scale : 1;
        any_zero |= t.b_zero[j] = zero;
    }
    for (size_t j = n; j < table_length(p); j++)
        t.multiplier[j] = 0;
    work->has_b_zero |= any_zero != 0;
}

static Int8Product part_of(const Work *work, size_t part)
{
    const ByteProduct *p = work->p;
    size_t element = p->target == INT8_TO_BYTES ? 1 : sizeof(float);
    Tables t = tables_of(work, part);
    return (Int8Product){p->multiplier,
                         code_at(&p->a_code, work->operands),
                         {p->target, t.offset, work->has_b_zero ? t.b_zero : NULL, t.multiplier,
                          code_at(&p->y_code, work->operands),
                          (char *)work->operands[p->result] + part * p->y_pitch * element,
                          p->y_stride, p->rounds_first}};
}

static Windows padded_with_zero(Windows windows, ByteCode code)
{
    windows.padding = (uint8_t)(code.zero_point ^ code.flip);
    return windows;
}

/* Without its addresses. */
static Gemm product_of(const ByteProduct *p, const Int8Product *int8)
{
    return (Gemm){p->m,
                  p->b.factor.n,
                  p->b.factor.k,
                  .a_stride = p->a_stride,
                  .b = {.format = FORMAT_BYTES, .int8 = int8},
                  .c_stride = p->y_stride,
                  .windows = p->windows};
}

static void multiply_part(void *context, size_t part, GemmTask *task)
{
    const Work *work = context;
    const ByteProduct *p = work->p;
    Int8Product int8 = part_of(work, part);
    Windows windows = padded_with_zero(p->windows ? *p->windows : (Windows){0}, int8.a_code);
    BoundTail bound;
    Gemm g = product_of(p, &int8);
    g.a = (const uint8_t *)work->operands[p->slots[PRODUCT_A]] + part * p->a_step;
    g.b.cells = work->packed + part * part_bytes(&p->b);
    g.windows = p->windows ? &windows : NULL;
    g.epilogue = p->tail ? tail_bind(p->tail, work->operands, part, &bound) : NULL;
    g.scratch = work->operands[p->scratch];
    g.scratch_stride = *p->scratch_stride;
    gemm_task(&g, task);
}

static void depthwise_task(void *context, size_t line, size_t worker)
{
    const Work *work = context;
    const ByteProduct *p = work->p;
    Int8Product int8 = part_of(work, 0);
    Windows windows = padded_with_zero(*p->windows, int8.a_code);
    int8_depthwise_line(&int8, &windows, work->operands[p->slots[PRODUCT_A]], p->depthwise_weights,
                        line, (char *)work->operands[p->scratch] + worker * *p->scratch_stride);
}

static void run_depthwise(Work *work)
{
    const ByteProduct *p = work->p;
    size_t lines = p->m / p->windows->x.output;
    size_t vectors = table_length(p) / gemm_kernels()->lanes;
    if (pays_to_share((double)(p->m * vectors) * (double)(p->b.factor.k + 8)))
        parallel_for(lines, depthwise_task, work);
    else
        for (size_t line = 0; line < lines && !stop_due(64); line++)
            depthwise_task(work, line, 0);
}

static void run_product(const void *params, void *const *operands)
{
    const ByteProduct *p = params;
    Work work = {p, operands, p->packed};
    if (operands[p->packing]) {
        parallel_for_exact(p->b.parts, pack_task, &work);
        work.packed = operands[p->packing];
    }
    for (size_t part = 0; part < p->b.parts && !stop_due(p->b.factor.n); part++)
        fill_tables(&work, part);
    Gemm like = product_of(p, &(Int8Product){p->multiplier});
    if (p->depthwise_weights)
        run_depthwise(&work);
    else
        gemm_batch(&like, p->b.parts, multiply_part, &work);
}

/* The kernels take one zero point and scale for A, and one of each for B or for each column. */
static bool suits_kernels(const Expr *call, int64_t columns)
{
    for (ProductRole role = 0; role < PRODUCT_ROLES; role++) {
        const Expr *arg = product_arg(call, role);
        if (!arg)
            continue;
        const Shape *shape = &arg->type.shape;
        bool of_columns = role == PRODUCT_B_SCALE || role == PRODUCT_B_ZERO || role == PRODUCT_BIAS;
        bool fits = role <= PRODUCT_B
                        ? shape_count(shape) > 0
                        : is_single(arg) || (of_columns && shape_count(shape) == columns &&
                                             shape->dims[shape->rank - 1] == columns);
        if (!fits || dtype_in(arg->type.dtype, HALF_TYPES))
            return false;
    }
    return true;
}

static ByteProduct *product_new(Lowering *l, const Expr *call, Factors b)
{
    ByteProduct *p = ARENA_NEW(lower_arena(l), ByteProduct, 1);
    p->b = b;
    p->b.factor.format = FORMAT_BYTES;
    p->b.factor.source_bits = 8;
    p->b.factor.offset = sign_flip(product_arg(call, PRODUCT_B)) ^ INT8_SIGN;
    p->target = call->type.dtype == DT_I32   ? INT8_TO_INT32
                : call->type.dtype == DT_F32 ? INT8_TO_FLOAT
                                             : INT8_TO_BYTES;
    p->rounds_first = product_rounds_first(call->op, call->attrs);
    return p;
}

static void add_step(Lowering *l, const Expr *call, ByteProduct *p, const char *kernel, Buffer *a,
                     Buffer *y)
{
    static const ProductRole column_roles[] = {PRODUCT_B_SCALE, PRODUCT_B_ZERO, PRODUCT_BIAS};
    const Expr *b = product_arg(call, PRODUCT_B);
    size_t packed_bytes = p->b.parts * part_bytes(&p->b);
    if (is_constant(b) && !p->depthwise_weights)
        p->packed = lower_packed(
            l, b->weight,
            &(Packing){pack_factors, unpack_factors, &p->b, sizeof p->b, packed_bytes});
    /* The first part speaks for all: the choice is only of speed. */
    p->multiplier = int8_multiplier(p->packed, p->b.factor.k, p->b.factor.n);
    lower_step(l, kernel, run_product, p,
               2.0 * (double)shape_count(&call->type.shape) * (double)p->b.factor.k);
    p->slots[PRODUCT_A] = step_reads(l, a);
    p->slots[PRODUCT_B] = step_reads_optional(l, is_constant(b) ? NULL : b);
    for (size_t i = 0; i < COUNT_OF(column_roles); i++) {
        const Expr *arg = product_arg(call, column_roles[i]);
        p->slots[column_roles[i]] = step_reads_optional(l, arg);
        p->varies[column_roles[i]] = !is_single(arg);
    }
    p->a_code = step_reads_code(l, product_arg(call, PRODUCT_A), product_arg(call, PRODUCT_A_SCALE),
                                product_arg(call, PRODUCT_A_ZERO));
    p->y_code = step_reads_code(l, call, product_arg(call, PRODUCT_Y_SCALE),
                                product_arg(call, PRODUCT_Y_ZERO));
    p->result = step_writes(l, y);
    p->packing = is_constant(b) ? step_reads(l, NULL) : step_scratch(l, packed_bytes);
    p->tables = step_scratch(l, p->b.parts * 3 * table_length(p) * sizeof(int32_t));
    Gemm like = product_of(p, &(Int8Product){p->multiplier});
    p->scratch = step_workspace(
        l, p->depthwise_weights ? int8_depthwise_scratch(p->windows) : gemm_scratch_bytes(&like),
        &p->scratch_stride);
    if (p->tail)
        tail_attach(l, p->tail, y);
}

/* B is one matrix, or there is one for each of A's. */
static bool suits_matmul(const Expr *call)
{
    const Shape *a = &product_arg(call, PRODUCT_A)->type.shape, *y = &call->type.shape;
    const Shape *b = &product_arg(call, PRODUCT_B)->type.shape;
    if (b->rank < 2 || !suits_kernels(call, b->dims[b->rank - 1]))
        return false;
    int64_t count = shape_span(b, 0, b->rank - 2);
    return count == 1 || (a->rank >= 2 && count == shape_span(a, 0, a->rank - 2) &&
                          count == shape_span(y, 0, y->rank - 2));
}

static bool lower_matmul(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    if (!suits_matmul(call))
        return false;
    const Shape *b = &product_arg(call, PRODUCT_B)->type.shape, *y = &call->type.shape;
    size_t k = (size_t)b->dims[b->rank - 2], n = (size_t)b->dims[b->rank - 1];
    size_t parts = (size_t)shape_span(b, 0, b->rank - 2);
    ByteProduct *p = product_new(l, call, (Factors){parts, {k, n, k, n, 1}});
    if (group->tail_count &&
        !(p->tail = tail_compile(l, group, parts > 1 ? y->rank - 2 : 0, y->rank - 1)))
        return false;
    p->m = (size_t)shape_count(y) / n / parts;
    p->a_stride = k;
    p->y_stride = n;
    p->a_step = p->m * k;
    p->y_pitch = p->m * n;
    Buffer *a = lower_input(l, product_arg(call, PRODUCT_A));
    add_step(l, call, p, "int8-gemm", a, lower_result(l, 0));
    return true;
}

DEFINE_LOWERING(MatMulInteger, .lower = lower_matmul);
DEFINE_LOWERING(MatMulIntegerToFloat, .lower = lower_matmul, .can_fuse = suits_matmul);
DEFINE_LOWERING(QLinearMatMul, .lower = lower_matmul);
DEFINE_LOWERING(QGemm, .lower = lower_matmul);

static const int32_t *depthwise_weights(Lowering *l, const Expr *call, const ByteProduct *p)
{
    const Expr *zero = product_arg(call, PRODUCT_B_ZERO);
    const Tensor *w = lower_peek(l, product_arg(call, PRODUCT_B)),
                 *zeros = zero ? lower_peek(l, zero) : NULL;
    size_t taps = p->b.factor.k, width = table_length(p);
    int32_t *weights = ARENA_NEW(lower_arena(l), int32_t, (taps + 1) * width);
    uint32_t *sums = (uint32_t *)weights + taps * width;
    for (size_t channel = 0; channel < p->b.factor.n; channel++) {
        int64_t centre = zeros ? tensor_int(zeros, is_single(zero) ? 0 : (int64_t)channel) : 0;
        for (size_t tap = 0; tap < taps; tap++) {
            uint8_t byte = ((const uint8_t *)w->data)[channel * taps + tap];
            int64_t weight = (w->dtype == DT_I8 ? (int8_t)byte : byte) - centre;
            weights[tap * width + channel] = (uint16_t)weight;
            sums[channel] += (uint32_t)weight;
        }
    }
    return weights;
}

/* From [batch, rows, columns] to [batch, columns, rows]. */
static void transpose_images(Lowering *l, size_t element, int64_t batch, int64_t rows,
                             int64_t columns, Buffer *from, Buffer *to)
{
    Move move = {element,
                 3,
                 {{(size_t)batch, rows * columns, rows * columns},
                  {(size_t)columns, 1, rows},
                  {(size_t)rows, columns, 1}}};
    lower_move(l, &move, from, 0, to, 0);
}

static bool lower_conv(Lowering *l, const Group *group)
{
    const Expr *call = group->call, *x = product_arg(call, PRODUCT_A);
    const Expr *b_zero = product_arg(call, PRODUCT_B_ZERO);
    Window window = product_window(call);
    if (window.rank > 2 || !suits_kernels(call, window.out_channels))
        return false;
    size_t groups = (size_t)window.groups, channels = (size_t)window.in_channels,
           run = channels / groups;
    size_t taps = (size_t)window_tap_count(&window), filters = (size_t)window.out_channels;
    bool depthwise = groups > 1 && run == 1 && filters == groups &&
                     is_constant(product_arg(call, PRODUCT_B)) && (!b_zero || is_constant(b_zero));
    size_t parts = depthwise ? 1 : groups, n = filters / parts;
    ByteProduct *p = product_new(l, call, (Factors){parts, {taps * run, n, run, taps, taps * run}});
    Slide slides[SLIDE_AXES];
    window_slides(&window, slides);
    Windows windows = {slides[SLIDE_HEIGHT], slides[SLIDE_WIDTH], channels, run};
    if (depthwise || !slide_is_identity(&windows.y) || !slide_is_identity(&windows.x))
        p->windows = arena_copy(lower_arena(l), &windows, 1, sizeof windows);
    if (depthwise)
        p->depthwise_weights = depthwise_weights(l, call, p);
    p->m = (size_t)shape_count(&call->type.shape) / filters;
    p->a_stride = channels;
    p->y_stride = filters;
    p->a_step = run;
    p->y_pitch = p->parameter_step = n;

    const char *kernel = depthwise ? "int8-depthwise" : "int8-conv";
    Buffer *input = lower_input(l, x), *result = lower_result(l, 0);
    if (attr_int(call->attrs, "channels_last", 0)) {
        add_step(l, call, p, kernel, input, result);
        return true;
    }
    size_t element = dtype_size(call->type.dtype);
    Buffer *from = lower_temporary(l, (size_t)shape_count(&x->type.shape));
    Buffer *to = lower_temporary(l, p->m * filters * element);
    transpose_images(l, 1, window.batch, window.in_channels, window_input_size(&window), input,
                     from);
    add_step(l, call, p, kernel, from, to);
    transpose_images(l, element, window.batch, window_output_size(&window), window.out_channels, to,
                     result);
    return true;
}

DEFINE_LOWERING(ConvInteger, .lower = lower_conv);
DEFINE_LOWERING(QLinearConv, .lower = lower_conv);
