/* Boxes from DETR's family, which scores a fixed set of queries, and from Ultralytics' YOLO. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/support/stop.h"
#include "task/images.h"
#include "task/ports.h"
#include "task/scores.h"

#define BOX_OUTPUTS "pred_boxes boxes"

enum {
    CORNERS = 4,
    FINISHED_COLUMNS = 6, /* the corners, the score and the class */
    /* Ultralytics' limits, before and after overlapping boxes are dropped. */
    MOST_CANDIDATES = 30000,
    MOST_YOLO_BOXES = 300,
};

static const double detr_threshold = 0.5, yolo_threshold = 0.25, yolo_iou = 0.7;

typedef VEC(Box) Boxes;

static Box box_around(int64_t class_id, float score, const float *centre_and_size, int64_t step)
{
    float x = centre_and_size[0], y = centre_and_size[step];
    float half_width = centre_and_size[2 * step] / 2, half_height = centre_and_size[3 * step] / 2;
    return (Box){
        class_id, score, {x - half_width, y - half_height, x + half_width, y + half_height}};
}

static Boxes best_boxes(Arena *arena, Boxes boxes, int64_t most)
{
    float *scores = ARENA_NEW(arena, float, boxes.count);
    for (int i = 0; i < boxes.count; i++)
        scores[i] = boxes.items[i].score;
    const int64_t *order = scores_best(arena, scores, boxes.count, most);
    Boxes best = {0};
    for (int i = 0; i < MIN(boxes.count, most); i++)
        vec_push(arena, &best, boxes.items[order[i]]);
    return best;
}

/* The first DETR and its like have a last class for "no object", and take a softmax. The later
 * ones score each class by itself. */
static bool has_empty_class(const Task *task, int64_t columns)
{
    static const char *const names[] = {"DetrFor", "YolosFor", "TableTransformerFor"};
    if (!architecture_has(task, "ForObjectDetection"))
        return task->labels.count != columns;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strncmp(task->spec.architecture, names[i], strlen(names[i])) == 0)
            return true;
    return false;
}

/* Their boxes are in parts of the input's sides. */
static Boxes query_boxes(Arena *arena, const Task *task, const Tensor *values, double threshold)
{
    const Shape *shape = &values[0].shape;
    require(shape->rank == 2 && shape->dims[1] > 0 &&
                shape_equal(&values[1].shape, &SHAPE(shape->dims[0], CORNERS)),
            "its logits for an image are %s, and do not fit its boxes, which are %s",
            SHAPE_TEXT(shape), SHAPE_TEXT(&values[1].shape));
    int64_t queries = shape->dims[0], columns = shape->dims[1];
    bool has_empty = has_empty_class(task, columns);
    float *scores = arena_copy(arena, values[0].data, (size_t)(queries * columns), sizeof *scores);
    Boxes boxes = {0};
    for (int64_t query = 0; query < queries; query++, scores += columns) {
        stop_check(16 * columns);
        (has_empty ? scores_softmax : scores_sigmoid)(scores, columns);
        int64_t best = 0;
        for (int64_t c = 0; c < columns - has_empty; c++)
            best = scores[c] > scores[best] ? c : best;
        for (int64_t c = 0; c < columns - has_empty; c++)
            if (scores[c] > threshold && (c == best || !has_empty))
                vec_push(arena, &boxes,
                         box_around(c, scores[c], element_at(&values[1], query * CORNERS), 1));
    }
    return best_boxes(arena, boxes, queries);
}

static float area(const float *corners)
{
    return fmaxf(corners[2] - corners[0], 0) * fmaxf(corners[3] - corners[1], 0);
}

static float intersection_over_union(const float *a, const float *b)
{
    float shared =
        area((float[]){fmaxf(a[0], b[0]), fmaxf(a[1], b[1]), fminf(a[2], b[2]), fminf(a[3], b[3])});
    return shared / (area(a) + area(b) - shared);
}

/* Drops each box that overlaps a better one of its class. They come best first. */
static Boxes without_overlaps(Boxes boxes, double iou)
{
    int kept = 0;
    for (int i = 0; i < boxes.count && kept < MOST_YOLO_BOXES; i++) {
        stop_check(kept);
        const Box *box = &boxes.items[i];
        bool overlaps = false;
        for (int k = 0; k < kept && !overlaps; k++)
            overlaps = boxes.items[k].class_id == box->class_id &&
                       intersection_over_union(boxes.items[k].corners, box->corners) > iou;
        if (!overlaps)
            boxes.items[kept++] = *box;
    }
    boxes.count = kept;
    return boxes;
}

/* [4 + classes, anchors] */
static Boxes anchor_boxes(Arena *arena, const Tensor *values, double threshold, double iou)
{
    int64_t classes = values->shape.dims[0] - CORNERS, anchors = values->shape.dims[1];
    const float *data = values->data, *scores = data + CORNERS * anchors;
    float *highest = ARENA_NEW(arena, float, anchors);
    int64_t *best = ARENA_NEW(arena, int64_t, anchors);
    for (int64_t c = 0; c < classes; c++, scores += anchors) {
        stop_check(anchors);
        for (int64_t i = 0; i < anchors; i++)
            if (scores[i] > threshold && scores[i] > highest[i])
                highest[i] = scores[i], best[i] = c;
    }
    Boxes boxes = {0};
    for (int64_t i = 0; i < anchors; i++)
        if (highest[i] > threshold)
            vec_push(arena, &boxes, box_around(best[i], highest[i], data + i, anchors));
    return without_overlaps(best_boxes(arena, boxes, MOST_CANDIDATES), iou);
}

/* [boxes, 6], from a model that has dropped the overlaps itself. */
static Boxes finished_boxes(Arena *arena, const Tensor *values, double threshold)
{
    Boxes boxes = {0};
    for (int64_t i = 0; i < values->shape.dims[0]; i++) {
        const float *row = element_at(values, i * FINISHED_COLUMNS);
        if (!(row[4] > threshold))
            continue;
        require(row[5] >= 0 && row[5] < (float)INT32_MAX && row[5] == floorf(row[5]),
                "its rows are not x0, y0, x1, y1, score and class: one has the class %g", row[5]);
        vec_push(arena, &boxes, (Box){(int64_t)row[5], row[4], {row[0], row[1], row[2], row[3]}});
    }
    return best_boxes(arena, boxes, boxes.count);
}

/* Either may be unknown. YOLOv5's [anchors, 5 + classes] must not pass for the first form. */
static void require_yolo_shape(const Task *task, int64_t rows, int64_t columns)
{
    if (columns == FINISHED_COLUMNS || rows < 0 || columns < 0)
        return;
    bool fits = task->labels.count ? rows == CORNERS + task->labels.count
                                   : rows > CORNERS && rows < columns;
    require(fits,
            "YOLOv8 and later give [batch, 4 + classes, anchors] or [batch, boxes, 6], but it has "
            "%d labels and gives %s for each image",
            task->labels.count, SHAPE_TEXT(&SHAPE(rows, columns)));
}

static Boxes yolo_boxes(Arena *arena, const Feed *feed, const Tensor *values)
{
    const ItemOptions *options = feed->options;
    const Shape *shape = &values->shape;
    require(shape->rank == 2, "its output for an image is %s, which holds no boxes",
            SHAPE_TEXT(shape));
    require_yolo_shape(feed->task, shape->dims[0], shape->dims[1]);
    double threshold = options->threshold < 0 ? yolo_threshold : options->threshold;
    return shape->dims[1] == FINISHED_COLUMNS
               ? finished_boxes(arena, values, threshold)
               : anchor_boxes(arena, values, threshold, options->iou < 0 ? yolo_iou : options->iou);
}

static bool has_rank_three(const Port *port)
{
    return port && (port->type.shape.rank == 3 || port->type.shape.rank == UNKNOWN_RANK);
}

static bool has_queries(const Task *task)
{
    return has_rank_three(float_output_named(task, "logits")) &&
           has_rank_three(float_output_named(task, BOX_OUTPUTS));
}

/* Ultralytics' metadata says the task outright. */
static bool recognises_detection(const Task *task)
{
    return has_queries(task) && (task->spec.image || task_accepts(task, ITEM_IMAGE));
}

static const void *bind_detection(Arena *arena, Task *task)
{
    const Port *port = sole_float_output(task);
    if (has_queries(task)) {
        port = float_output_named(task, "logits");
        const char *names[] = {port->name, float_output_named(task, BOX_OUTPUTS)->name};
        task->values = (Names){arena_copy(arena, names, 2, sizeof *names), 2};
        int64_t columns = port_dim(port, 2);
        require(columns < 0 || task->labels.count <= columns,
                "there are %d labels, but the model scores %" PRId64 " classes", task->labels.count,
                columns);
        return port;
    }
    require(
        has_rank_three(port),
        "boxes come from DETR's logits and pred_boxes, or from YOLO's one output, and it has %s",
        outputs_text(arena, task));
    require_yolo_shape(task, port_dim(port, 1), port_dim(port, 2));
    task_read_from(arena, task, port->name);
    return port;
}

/* From the canvas, where `unit` is what 1 stands for, to the original. */
static void move_to_original(Box *box, const Placement *at, Extent unit, bool clips)
{
    for (int i = 0; i < CORNERS; i++) {
        bool is_x = i % 2 == 0;
        double side = is_x ? at->original.width : at->original.height;
        double place = is_x
                           ? ((double)box->corners[i] * unit.width - at->left) / at->resized.width
                           : ((double)box->corners[i] * unit.height - at->top) / at->resized.height;
        box->corners[i] = (float)(side * (clips ? fmin(fmax(place, 0), 1) : place));
    }
}

/* Ultralytics clips boxes to the image, and transformers does not. */
static void read_detection(Arena *arena, const Feed *feed, int place, const Tensor *values,
                           ItemResult *result)
{
    require(feed->items->kind == ITEM_IMAGE, "boxes are found only in images");
    const Task *task = feed->task;
    const Placement *placement = feed_placement(feed, place);
    Arena *scratch = arena_child(arena);
    bool is_yolo = task->values.count == 1;
    double threshold = feed->options->threshold < 0 ? detr_threshold : feed->options->threshold;
    Boxes boxes =
        is_yolo ? yolo_boxes(scratch, feed, values) : query_boxes(scratch, task, values, threshold);
    bool is_masked = task_image_inputs(task)->recipe.anchor == ANCHOR_CORNER;
    Extent unit = is_yolo ? (Extent){1, 1} : is_masked ? placement->resized : placement->canvas;
    for (int i = 0; i < boxes.count; i++) {
        move_to_original(&boxes.items[i], placement, unit, is_yolo);
        vec_push(arena, &result->boxes, boxes.items[i]);
    }
    arena_free(scratch);
}

const Head detection_head = {recognises_detection, bind_detection, read_detection};
