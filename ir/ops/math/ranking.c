/* Operators that order elements: TopK, Unique and NonMaxSuppression. */
#include <math.h>

#include "ir/ops/shape/gather.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"

#define SIGN_BIT ((uint64_t)1 << 63)

/* A number that sorts as the element does, with NaN above all. The tensor is of a wide_type. */
static inline uint64_t order_key(const Tensor *tensor, int64_t index)
{
    if (tensor->dtype == DT_I64 || tensor->dtype == DT_U64)
        return ((uint64_t *)tensor->data)[index] ^ (tensor->dtype == DT_I64 ? SIGN_BIT : 0);
    double value = real_at(tensor, index) + 0.0; /* makes -0 the same as 0 */
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? UINT64_MAX : bits ^ (-(bits >> 63) | SIGN_BIT);
}

typedef struct {
    uint64_t key;
    int64_t index; /* breaks ties */
} Ranked;

static inline bool ranks_below(Ranked a, Ranked b)
{
    return (a.key < b.key) | ((a.key == b.key) & (a.index < b.index));
}

/* A heap has its lowest item first. This puts `item` in the hole at `at`, or further down. */
static void heap_sink(Ranked *heap, int64_t count, int64_t at, Ranked item)
{
    stop_check(16);
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && ranks_below(heap[child + 1], heap[child]);
        if (!ranks_below(heap[child], item))
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

static void heap_make(Ranked *heap, int64_t count)
{
    for (int64_t at = count / 2 - 1; at >= 0; at--)
        heap_sink(heap, count, at, heap[at]);
}

/* The heap then has count - 1 items. */
static Ranked heap_take(Ranked *heap, int64_t count)
{
    Ranked lowest = heap[0];
    heap_sink(heap, count - 1, 0, heap[count - 1]);
    return lowest;
}

static int top_k_axis(const Attrs *attrs, const Shape *x)
{
    return axis_in(attr_int(attrs, "axis", -1), x->rank);
}

static void top_k_infer(const Infer *call)
{
    Shape shape = call->args[0]->shape;
    infer_require_single(call, 1);
    if (shape.rank != UNKNOWN_RANK) {
        int64_t *length = &shape.dims[top_k_axis(call->attrs, &shape)], k = UNKNOWN_DIM;
        if (call->args[1]->value) {
            k = tensor_int(call->args[1]->value, 0);
            require(k >= 0 && (*length < 0 || k <= *length),
                    "cannot take the top %" PRId64 " on that axis of %s", k, SHAPE_TEXT(&shape));
        }
        *length = k;
    }
    call->results[0].shape = shape;
    call->results[1] = tensor_type(DT_I64, shape);
}

/* The first position from `i` on that may beat the one at `worst`, and at most `last`. */
static inline int64_t skip_no_better(const float *line, int64_t i, int64_t last, int64_t worst,
                                     float sign)
{
    float bar = sign * line[worst];
    while (i < last && sign * line[i] <= bar)
        i++;
    return i;
}

/* The heap holds the best k so far. Its indices are negated, so that the first of equals stays. */
static void top_k_eval(const Eval *call)
{
    const Tensor *x = call->args[0];
    const Tensor wide = tensor_as(call->host->scratch, x, wide_type(x->dtype));
    AxisSplit around = split_at_axis(&x->shape, top_k_axis(call->attrs, &x->shape));
    int64_t k = tensor_int(call->args[1], 0), *indices = call->results[1].data;
    uint64_t flip = attr_int(call->attrs, "largest", 1) ? 0 : UINT64_MAX;
    size_t size = dtype_size(x->dtype);
    Ranked *heap = EVAL_SCRATCH(call, Ranked, k);
    for (int64_t line = 0; line < around.outer * around.inner; line++) {
        int64_t outer = line / around.inner, inner = line % around.inner;
        int64_t from = outer * around.length * around.inner + inner;
        for (int64_t i = 0; i < k; i++)
            heap[i] = (Ranked){order_key(&wide, from + i * around.inner) ^ flip, -i};
        heap_make(heap, k);
        for (int64_t i = k; i < around.length; i++) {
            if (wide.dtype == DT_F32 && around.inner == 1)
                i = skip_no_better((float *)wide.data + from, i, around.length - 1, -heap[0].index,
                                   flip ? -1 : 1);
            stop_check(1);
            uint64_t key = order_key(&wide, from + i * around.inner) ^ flip;
            if (key > heap[0].key)
                heap_sink(heap, k, 0, (Ranked){key, -i});
        }
        for (int64_t left = k; left > 0; left--) {
            int64_t to = (outer * k + left - 1) * around.inner + inner;
            indices[to] = -heap_take(heap, left).index;
            copy_item(call->results[0].data, to, x->data, from + indices[to] * around.inner, size);
        }
    }
}

static void top_k_vjp(const Backward *call)
{
    Builder *b = call->b;
    const Type *x = &call->args[0]->type;
    const Attrs *attrs = ATTRS(b, INT_ATTR("axis", top_k_axis(call->attrs, &x->shape)));
    call->dx[0] = CALL_WITH(b, ScatterElements, attrs, ir_full(b, x->dtype, &x->shape, 0),
                            call->results[1], call->dy[0]);
}

DEFINE_OP(TopK, .args = ARGS({"X", NUMBER_TYPES}, {"K", INT64_ONLY}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"largest", ATTR_INT}, {"sorted", ATTR_INT}),
          .min_results = 2, .max_results = 2, .shape_args = ARG_BIT(1), .precision = EVAL_NATIVE,
          .infer = top_k_infer, .eval = top_k_eval, .vjp = top_k_vjp, .cost = COST_BOUNDED);

static void unique_infer(const Infer *call)
{
    Shape shape = call->args[0]->shape;
    int axis = axis_or_flatten(call->attrs, &shape);
    if (shape.rank != UNKNOWN_RANK)
        shape.dims[axis] = UNKNOWN_DIM;
    call->results[0].shape = shape;
    for (int i = 1; i < call->result_count; i++)
        call->results[i] = tensor_type(DT_I64, shape_of_rank(1));
}

typedef struct {
    Tensor elements; /* strings, or of a wide_type */
    AxisSplit around;
    bool keys_suffice;
} Slices;

static int compare_elements(const Tensor *tensor, int64_t i, int64_t j)
{
    if (tensor->dtype != DT_STRING) {
        uint64_t a = order_key(tensor, i), b = order_key(tensor, j);
        return (a > b) - (a < b);
    }
    String a = ((String *)tensor->data)[i], b = ((String *)tensor->data)[j];
    int order = a.length && b.length ? memcmp(a.bytes, b.bytes, MIN(a.length, b.length)) : 0;
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

static int compare_slices(const Slices *slices, int64_t i, int64_t j)
{
    AxisSplit around = slices->around;
    for (int64_t outer = 0; around.inner > 0 && outer < around.outer; outer++)
        for (int64_t inner = 0; inner < around.inner; inner++) {
            int64_t base = outer * around.length * around.inner + inner;
            stop_check(
                slices->elements.dtype == DT_STRING
                    ? 1 + (int64_t)((String *)slices->elements.data)[base + i * around.inner].length
                    : 1);
            int order = compare_elements(&slices->elements, base + i * around.inner,
                                         base + j * around.inner);
            if (order != 0)
                return order;
        }
    return 0;
}

/* The keys are those of the slices' first elements, and settle all if there are no others. */
static inline int compare_keyed(const Slices *slices, Ranked a, Ranked b)
{
    int order = (a.key > b.key) - (a.key < b.key);
    return slices->keys_suffice || order ? order : compare_slices(slices, a.index, b.index);
}

/* A stable merge sort. */
static const Ranked *sort_slices(const Eval *call, const Slices *slices)
{
    int64_t length = slices->around.length;
    Ranked *from = EVAL_SCRATCH(call, Ranked, length), *to = EVAL_SCRATCH(call, Ranked, length);
    bool keyed = slices->elements.dtype != DT_STRING && tensor_count(&slices->elements) > 0;
    for (int64_t i = 0; i < length; i++)
        from[i] = (Ranked){keyed ? order_key(&slices->elements, i * slices->around.inner) : 0, i};
    for (int64_t width = 1; width < length; width *= 2) {
        for (int64_t at = 0; at < length;) {
            int64_t left = at, middle = MIN(at + width, length), right = middle;
            for (int64_t end = MIN(middle + width, length); at < end; at++) {
                stop_check(1);
                bool takes_right =
                    left == middle ||
                    (right < end && compare_keyed(slices, from[right], from[left]) < 0);
                to[at] = from[takes_right ? right : left];
                right += takes_right;
                left += !takes_right;
            }
        }
        Ranked *merged = to;
        to = from;
        from = merged;
    }
    return from;
}

static void unique_eval(const Eval *call)
{
    Tensor x = *call->args[0];
    int axis = axis_or_flatten(call->attrs, &x.shape);
    Slices slices = {x.dtype == DT_STRING ? x
                                          : tensor_as(call->host->scratch, &x, wide_type(x.dtype)),
                     split_at_axis(&x.shape, axis)};
    int64_t length = slices.around.length, count = 0;
    slices.keys_suffice = x.dtype != DT_STRING && tensor_count(&x) == length;
    const Ranked *order = sort_slices(call, &slices);

    /* A slice's leader is the first one equal to it. Leaders come first in either order. */
    int64_t *leaders = EVAL_SCRATCH(call, int64_t, length);
    for (int64_t i = 0; i < length; i++) {
        stop_check(1);
        bool repeats = i > 0 && compare_keyed(&slices, order[i - 1], order[i]) == 0;
        leaders[order[i].index] = repeats ? leaders[order[i - 1].index] : order[i].index;
    }
    int64_t *firsts = EVAL_SCRATCH(call, int64_t, length);
    int64_t *inverse = EVAL_SCRATCH(call, int64_t, length);
    int64_t *counts = EVAL_SCRATCH(call, int64_t, length);
    bool sorted = attr_int(call->attrs, "sorted", 1) != 0;
    for (int64_t i = 0; i < length; i++) {
        stop_check(1);
        int64_t slice = sorted ? order[i].index : i;
        if (leaders[slice] == slice) {
            inverse[slice] = count;
            firsts[count++] = slice;
        }
        inverse[slice] = inverse[leaders[slice]];
        counts[inverse[slice]]++;
    }
    eval_take_slices(call, &x, axis, firsts, count);
    const int64_t *lists[] = {NULL, firsts, inverse, counts};
    for (int i = 1; i < call->result_count && i < (int)COUNT_OF(lists); i++) {
        int64_t size = i == 2 ? length : count;
        memcpy(eval_result(call, i, &SHAPE(size)), lists[i], (size_t)size * sizeof(int64_t));
    }
}

DEFINE_OP(Unique, .args = ARGS({"X", NUMBER_TYPES | DT_SET(DT_BOOL) | DT_SET(DT_STRING)}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"sorted", ATTR_INT}), .max_results = 4,
          .flags = OP_DYNAMIC, .precision = EVAL_NATIVE, .infer = unique_infer,
          .eval = unique_eval);

enum { BOXES, SCORES, MOST_PER_CLASS, IOU_THRESHOLD, SCORE_THRESHOLD };

static void suppression_infer(const Infer *call)
{
    int64_t centered = attr_int(call->attrs, "center_point_box", 0);
    require(centered == 0 || centered == 1, "'center_point_box' is %" PRId64, centered);
    infer_require_shape(call, BOXES, SHAPE(UNKNOWN_DIM, UNKNOWN_DIM, 4));
    Shape boxes = infer_shape_of_rank(call, BOXES, 3);
    infer_require_shape(call, SCORES, SHAPE(boxes.dims[0], UNKNOWN_DIM, boxes.dims[1]));
    for (int i = MOST_PER_CLASS; i <= SCORE_THRESHOLD; i++)
        infer_require_single(call, i);
    call->results[0] = tensor_type(DT_I64, SHAPE(UNKNOWN_DIM, 3));
}

typedef struct {
    float low[2], high[2], area;
} Box;

static Box box_from(const float *numbers, bool centered)
{
    Box box;
    for (int i = 0; i < 2; i++) {
        float a = numbers[i], b = numbers[i + 2];
        box.low[i] = centered ? a - b / 2 : MIN(a, b);
        box.high[i] = centered ? a + b / 2 : MAX(a, b);
    }
    box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
    return box;
}

static bool overlaps_any(const Box *box, const Box *others, int64_t count, float threshold)
{
    for (const Box *other = others; other < others + count; other++) {
        float height = MIN(box->high[0], other->high[0]) - MAX(box->low[0], other->low[0]);
        float width = MIN(box->high[1], other->high[1]) - MAX(box->low[1], other->low[1]);
        float shared = height * width;
        if (((height > 0) & (width > 0)) && shared / (box->area + other->area - shared) > threshold)
            return true;
    }
    return false;
}

/* A heap of one class's boxes that pass the threshold, with the best first. */
static int64_t rank_candidates(const Eval *call, int64_t row, Ranked *heap)
{
    const Tensor *scores = call->args[SCORES], *threshold = call->args[SCORE_THRESHOLD];
    int64_t length = scores->shape.dims[2], count = 0;
    stop_check(length);
    double least = threshold ? real_at(threshold, 0) : 0;
    for (int64_t i = 0; i < length; i++)
        if (!threshold || real_at(scores, row * length + i) > least)
            heap[count++] = (Ranked){~order_key(scores, row * length + i), i};
    heap_make(heap, count);
    return count;
}

static void suppression_eval(const Eval *call)
{
    const Tensor *scores = call->args[SCORES], *iou = call->args[IOU_THRESHOLD];
    int64_t classes = scores->shape.dims[1], length = scores->shape.dims[2];
    int64_t most = call->args[MOST_PER_CLASS] ? tensor_int(call->args[MOST_PER_CLASS], 0) : 0;
    float threshold = iou ? (float)real_at(iou, 0) : 0;
    require(threshold >= 0 && threshold <= 1, "'iou_threshold' is %g, outside [0, 1]",
            (double)threshold);
    bool centered = attr_int(call->attrs, "center_point_box", 0) != 0;
    most = tensor_count(scores) > 0 ? MIN(most, length) : 0;
    Ranked *heap = EVAL_SCRATCH(call, Ranked, most > 0 ? length : 0);
    Box *kept = EVAL_SCRATCH(call, Box, MAX(most, 0));
    VEC(int64_t) chosen = {0}; /* as offsets in the scores */

    for (int64_t row = 0; most > 0 && row < scores->shape.dims[0] * classes; row++) {
        const float *boxes = element_at(call->args[BOXES], row / classes * length * 4);
        int64_t count = 0;
        for (int64_t left = rank_candidates(call, row, heap); left > 0 && count < most; left--) {
            int64_t index = heap_take(heap, left).index;
            kept[count] = box_from(boxes + index * 4, centered);
            if (!overlaps_any(&kept[count], kept, count, threshold)) {
                vec_push(call->host->scratch, &chosen, row * length + index);
                count++;
            }
            stop_check(count);
        }
    }
    int64_t *triples = eval_result(call, 0, &SHAPE(chosen.count, 3));
    for (int i = 0; i < chosen.count; i++) {
        *triples++ = chosen.items[i] / length / classes;
        *triples++ = chosen.items[i] / length % classes;
        *triples++ = chosen.items[i] % length;
    }
}

#define SCORE_TYPES (DT_SET(DT_F32) | HALF_TYPES)

DEFINE_OP(NonMaxSuppression,
          .args = ARGS({"boxes", SCORE_TYPES}, {"scores", SCORE_TYPES},
                       {"max_output_boxes_per_class", INT64_ONLY, ARG_OPTIONAL},
                       {"iou_threshold", SCORE_TYPES, ARG_OPTIONAL},
                       {"score_threshold", SCORE_TYPES, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"center_point_box", ATTR_INT}), .flags = OP_DYNAMIC,
          .infer = suppression_infer, .eval = suppression_eval);
