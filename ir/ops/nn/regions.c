/* Pooling over regions of interest. Each axis of a region is cut into bins, each bin has a list of
 * weighted taps, and an output sums or maximises over the products of a row's and a column's. */
#include <math.h>

#include "ir/ops/nn/blend.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"

enum { IMAGE, REGIONS, BATCH_INDICES, MOST_SAMPLES = 1 << 16, MOST_FIXED_SAMPLES = 64 };

typedef struct {
    int64_t index;
    double weight;
    double by_begin, by_end; /* the weight's slopes by the region's two edges */
} BinTap;

typedef struct {
    int first, end;  /* in the axis's taps */
    bool hangs_over; /* has samples outside the image, which read as 0 */
} Bin;

typedef struct {
    int64_t size, bin_count;
    Bin *bins;
    VEC(BinTap) taps;
} RegionAxis;

typedef struct {
    const Eval *call;
    const Tensor *image;
    bool aligned; /* RoiAlign, not MaxRoiPool */
    bool maximum, half_pixel;
    double scale;
    int64_t samples;    /* in a bin, or 0 for about one a pixel */
    RegionAxis axes[2]; /* rows, columns */
} Pooler;

static bool takes_maximum(const Attrs *attrs)
{
    return ATTR_CHOICE(attrs, "mode", "avg", "max") == 1;
}

static bool is_half_pixel(const Attrs *attrs)
{
    return ATTR_CHOICE(attrs, "coordinate_transformation_mode", "half_pixel",
                       "output_half_pixel") == 0;
}

static Pooler pooler_of(const Eval *call, const Shape *pooled)
{
    bool aligned = call->args[REGIONS]->shape.dims[1] == 4;
    Pooler p = {call,
                call->args[IMAGE],
                aligned,
                !aligned || takes_maximum(call->attrs),
                is_half_pixel(call->attrs),
                attr_float(call->attrs, "spatial_scale", 1),
                attr_int(call->attrs, "sampling_ratio", 0)};
    for (int i = 0; i < 2; i++)
        p.axes[i] = (RegionAxis){p.image->shape.dims[i + 2],
                                 pooled->dims[i + 2],
                                 EVAL_SCRATCH(call, Bin, pooled->dims[i + 2]),
                                 {.items = EVAL_SCRATCH(call, BinTap, 2), .capacity = 2}};
    return p;
}

/* The two taps of a sample at `at`, which lies the fraction `along` of the way between the edges.
 */
static void add_sample(Pooler *p, RegionAxis *axis, double at, double along, double share)
{
    double last = (double)axis->size - 1, slope = at > 0 && at < last ? share * p->scale : 0;
    at = MIN(MAX(at, 0), last);
    int64_t low = (int64_t)at;
    double fraction = at - (double)low;
    Arena *scratch = p->call->host->scratch;
    vec_push(scratch, &axis->taps,
             (BinTap){low, share * (1 - fraction), -slope * (1 - along), -slope * along});
    vec_push(scratch, &axis->taps,
             (BinTap){MIN(low + 1, axis->size - 1), share * fraction, slope * (1 - along),
                      slope * along});
}

static void cut_aligned(Pooler *p, RegionAxis *axis, double begin, double end)
{
    bool widened = !p->half_pixel && end - begin < 1;
    double length = widened ? 1 : end - begin, bins = (double)axis->bin_count;
    double wanted = p->samples > 0 ? (double)p->samples : ceilf((float)(length / bins));
    require(wanted <= MOST_SAMPLES, "a region of %g pixels needs more than %d samples a bin",
            length, MOST_SAMPLES);
    int samples = wanted > 0 ? (int)wanted : 0;
    for (int64_t i = 0; i < axis->bin_count; i++) {
        Bin bin = {axis->taps.count};
        for (int k = 0; k < samples; k++) {
            double along = ((double)i + (k + 0.5) / samples) / bins;
            double at = begin + along * length - (p->half_pixel ? 0.5 : 0);
            if (at >= -1 && at <= (double)axis->size && axis->size > 0)
                add_sample(p, axis, at, widened ? 0 : along, p->maximum ? 1 : 1.0 / samples);
            else
                bin.hangs_over = true;
        }
        bin.end = axis->taps.count;
        axis->bins[i] = bin;
        stop_check(1 + samples);
    }
}

static void cut_into_pixels(Pooler *p, RegionAxis *axis, double begin, double end)
{
    float first = roundf((float)begin), size = (float)axis->size;
    float width = fmaxf(roundf((float)end) - first + 1, 1) / (float)axis->bin_count;
    for (int64_t i = 0; i < axis->bin_count; i++) {
        int64_t low = (int64_t)fminf(fmaxf(floorf((float)i * width) + first, 0), size);
        int64_t high = (int64_t)fminf(fmaxf(ceilf((float)(i + 1) * width) + first, 0), size);
        axis->bins[i].first = axis->taps.count;
        for (int64_t at = low; at < MIN(high, axis->size); at++)
            vec_push(p->call->host->scratch, &axis->taps, (BinTap){at, 1});
        axis->bins[i].end = axis->taps.count;
    }
}

/* Regions end in x1, y1, x2, y2. This is where an axis's first edge is; the other is 2 further. */
static int64_t edge_offset(const Pooler *p, int64_t region, int axis)
{
    return (region + 1) * (p->aligned ? 4 : 5) - 3 - axis;
}

/* Cuts a region into bins, and returns the first plane of its image. */
static int64_t enter_region(Pooler *p, int64_t region)
{
    const Tensor *regions = p->call->args[REGIONS];
    int64_t batch = p->aligned ? tensor_int(p->call->args[BATCH_INDICES], region)
                               : tensor_int(regions, region * 5);
    require(batch >= 0 && batch < p->image->shape.dims[0],
            "batch index %" PRId64 " is out of range [0, %" PRId64 ")", batch,
            p->image->shape.dims[0]);
    for (int i = 0; i < 2; i++) {
        int64_t edge = edge_offset(p, region, i);
        p->axes[i].taps.count = 0;
        (p->aligned ? cut_aligned : cut_into_pixels)(p, &p->axes[i],
                                                     real_at(regions, edge) * p->scale,
                                                     real_at(regions, edge + 2) * p->scale);
    }
    return batch * p->image->shape.dims[1];
}

/* The taps of one output. */
typedef struct {
    int64_t origin; /* of its plane in the image */
    Bin row, column;
} PooledCell;

static void count_cell(const PooledCell *cell)
{
    stop_check(1 + (int64_t)(cell->row.end - cell->row.first) *
                       (cell->column.end - cell->column.first));
}

static inline int64_t tap_offset(const Pooler *p, const PooledCell *cell, int i, int j)
{
    return cell->origin + p->axes[0].taps.items[i].index * p->axes[1].size +
           p->axes[1].taps.items[j].index;
}

static inline double tap_weight(const Pooler *p, int i, int j)
{
    return p->axes[0].taps.items[i].weight * p->axes[1].taps.items[j].weight;
}

static inline double term(const Pooler *p, const PooledCell *cell, int i, int j)
{
    return tap_weight(p, i, j) * real_at(p->image, tap_offset(p, cell, i, j));
}

/* The cell of only the largest term, or of none if that is a sample outside the image. */
static PooledCell largest_term(const Pooler *p, const PooledCell *cell)
{
    PooledCell winner = {cell->origin};
    double best = cell->row.hangs_over || cell->column.hangs_over ? 0 : -INFINITY;
    for (int i = cell->row.first; i < cell->row.end; i++)
        for (int j = cell->column.first; j < cell->column.end; j++)
            if (term(p, cell, i, j) > best) {
                best = term(p, cell, i, j);
                winner = (PooledCell){cell->origin, {i, i + 1}, {j, j + 1}};
            }
    return winner;
}

static double value_of_winner(const Pooler *p, const PooledCell *winner)
{
    bool inside = winner->row.first < winner->row.end;
    return inside ? term(p, winner, winner->row.first, winner->column.first) : 0;
}

static void spread_cell(const Pooler *p, const PooledCell *cell, int64_t region, double dy)
{
    const Tensor *dregions = &p->call->results[REGIONS];
    for (int i = cell->row.first; i < cell->row.end; i++)
        for (int j = cell->column.first; j < cell->column.end; j++) {
            const BinTap *taps[] = {&p->axes[0].taps.items[i], &p->axes[1].taps.items[j]};
            int64_t offset = tap_offset(p, cell, i, j);
            add_real(&p->call->results[IMAGE], offset, dy * taps[0]->weight * taps[1]->weight);
            for (int axis = 0; axis < 2; axis++) {
                double rest = dy * real_at(p->image, offset) * taps[1 - axis]->weight;
                add_real(dregions, edge_offset(p, region, axis), rest * taps[axis]->by_begin);
                add_real(dregions, edge_offset(p, region, axis) + 2, rest * taps[axis]->by_end);
            }
        }
}

/* Takes the maxima, or with `dy` spreads that back in either mode. */
static void visit_cells(const Eval *call, const Shape *pooled, const Tensor *dy)
{
    Pooler p = pooler_of(call, pooled);
    int64_t output = 0, plane_size = p.axes[0].size * p.axes[1].size;
    for (int64_t region = 0; region < pooled->dims[0]; region++) {
        int64_t first_plane = enter_region(&p, region);
        for (int64_t plane = first_plane; plane < first_plane + pooled->dims[1]; plane++) {

            for (int64_t i = 0; i < pooled->dims[2]; i++)
                for (int64_t j = 0; j < pooled->dims[3]; j++, output++) {
                    PooledCell cell = {plane * plane_size, p.axes[0].bins[i], p.axes[1].bins[j]};
                    count_cell(&cell);
                    if (p.maximum)
                        cell = largest_term(&p, &cell);
                    if (dy)
                        spread_cell(&p, &cell, region, real_at(dy, output));
                    else
                        set_real(&call->results[0], output, value_of_winner(&p, &cell));
                }
        }
    }
}

static void average_regions(const Eval *call)
{
    const Tensor *y = &call->results[0];
    Pooler p = pooler_of(call, &y->shape);
    const RegionAxis *rows = &p.axes[0], *columns = &p.axes[1];
    int64_t channels = y->shape.dims[1], cells = rows->bin_count * columns->bin_count;
    int64_t *ends = EVAL_SCRATCH(call, int64_t, cells), plane_size = rows->size * columns->size;
    VEC(Tap) taps = {.items = EVAL_SCRATCH(call, Tap, 1), .capacity = 1};
    for (int64_t region = 0; region < y->shape.dims[0]; region++) {
        Planes from = {element_at(p.image, enter_region(&p, region) * plane_size), plane_size};
        taps.count = 0;
        for (int64_t i = 0; i < cells; i++) {
            PooledCell cell = {0, rows->bins[i / columns->bin_count],
                               columns->bins[i % columns->bin_count]};
            count_cell(&cell);
            for (int r = cell.row.first; r < cell.row.end; r++)
                for (int c = cell.column.first; c < cell.column.end; c++)
                    vec_push(call->host->scratch, &taps,
                             (Tap){tap_offset(&p, &cell, r, c), tap_weight(&p, r, c)});
            ends[i] = taps.count;
        }
        blend_planes(&(Blends){taps.items, ends, cells}, y->dtype, channels,
                     (Planes){element_at(y, region * channels * cells), cells}, from);
    }
}

static void regions_eval(const Eval *call)
{
    if (call->op == OP(RoiAlign) && !takes_maximum(call->attrs))
        average_regions(call);
    else
        visit_cells(call, &call->results[0].shape, NULL);
}

static void regions_vjp(const Backward *call)
{
    Expr *batches = call->op == OP(RoiAlign) ? call->args[BATCH_INDICES] : NULL;
    Expr *both = ir_call(call->b, OP(RegionPoolGrad), call->attrs,
                         EXPRS(call->args[IMAGE], call->args[REGIONS], batches, call->dy[0]), 2);
    for (int i = IMAGE; i <= REGIONS; i++)
        call->dx[i] = ir_result(call->b, both, i);
}

static void infer_pooled(const Infer *call, int columns, int64_t height, int64_t width)
{
    require(height > 0 && width > 0, "cannot pool to %" PRId64 " x %" PRId64, height, width);
    infer_require_shape(call, REGIONS, SHAPE(UNKNOWN_DIM, columns));
    call->results[0].shape = SHAPE(infer_shape_of_rank(call, REGIONS, 2).dims[0],
                                   infer_shape_of_rank(call, IMAGE, 4).dims[1], height, width);
}

static void roi_align_infer(const Infer *call)
{
    takes_maximum(call->attrs);
    is_half_pixel(call->attrs);
    int64_t samples = attr_int(call->attrs, "sampling_ratio", 0);
    require(samples <= MOST_FIXED_SAMPLES, "'sampling_ratio' is more than %d", MOST_FIXED_SAMPLES);
    infer_pooled(call, 4, attr_int(call->attrs, "output_height", 1),
                 attr_int(call->attrs, "output_width", 1));
    infer_require_shape(call, BATCH_INDICES, SHAPE(call->results[0].shape.dims[0]));
}

#define ROI_ALIGN_ATTRS                                                                     \
    {"spatial_scale", ATTR_FLOAT}, {"output_height", ATTR_INT}, {"output_width", ATTR_INT}, \
        {"sampling_ratio", ATTR_INT}, {"mode", ATTR_STRING},                                \
    {                                                                                       \
        "coordinate_transformation_mode", ATTR_STRING                                       \
    }

DEFINE_OP(RoiAlign,
          .args = ARGS({"X", FLOAT_TYPES}, {"rois", LIKE_ARG(0)}, {"batch_indices", INT64_ONLY}),
          .attrs = ATTR_SPECS(ROI_ALIGN_ATTRS), .infer = roi_align_infer, .eval = regions_eval,
          .vjp = regions_vjp);

static void max_roi_pool_infer(const Infer *call)
{
    Ints shape = attr_ints(call->attrs, "pooled_shape");
    require(shape.count == 2, "'pooled_shape' has %" PRId64 " entries, expected 2", shape.count);
    infer_pooled(call, 5, shape.items[0], shape.items[1]);
}

DEFINE_OP(MaxRoiPool, .args = ARGS({"X", FLOAT_TYPES}, {"rois", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS({"spatial_scale", ATTR_FLOAT}, {"pooled_shape", ATTR_INTS, true}),
          .infer = max_roi_pool_infer, .eval = regions_eval, .vjp = regions_vjp);

static void regions_grad_eval(const Eval *call)
{
    const Tensor *dy = call->args[3];
    clear_tensor(&call->results[IMAGE]);
    clear_tensor(&call->results[REGIONS]);
    visit_cells(call, &dy->shape, dy);
}

DEFINE_OP(RegionPoolGrad, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"X", FLOAT_TYPES}, {"rois", LIKE_ARG(0)},
                       {"batch_indices", INT64_ONLY, ARG_OPTIONAL}, {"dY", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS(ROI_ALIGN_ATTRS, {"pooled_shape", ATTR_INTS}), .min_results = 2,
          .max_results = 2, .infer = infer_like_leading_args, .eval = regions_grad_eval);
