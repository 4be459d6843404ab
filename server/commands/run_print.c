#include "server/commands/run_print.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "server/codec/tensor_json.h"
#include "task/feeder.h"
#include "task/join.h"
#include "task/scores.h"

enum { SHOWN_ELEMENTS = 10, SHOWN_BYTES = 72 };

/* The second and third kinds end a line, or turn round the text that follows. */
static bool is_control(utf8proc_int32_t point)
{
    return utf8proc_category(point) == UTF8PROC_CATEGORY_CC ||
           (point >= 0x2028 && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
}

void print_plain(const char *bytes, size_t length)
{
    for (size_t at = 0; at < length;) {
        utf8proc_int32_t point;
        utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)bytes + at,
                                                 (utf8proc_ssize_t)(length - at), &point);
        if (size <= 0)
            fputs("\uFFFD", stdout);
        else if (is_control(point))
            printf("\\u%04x", (unsigned)point);
        else
            fwrite(bytes + at, 1, (size_t)size, stdout);
        at += (size_t)MAX(size, 1);
    }
}

static void print_string(const char *text)
{
    print_plain(text, strlen(text));
}

static void print_start(String text)
{
    size_t length = MIN(text.length, SHOWN_BYTES);
    while (length > 0 && length < text.length && (text.bytes[length] & 0xC0) == 0x80)
        length--;
    print_plain(text.bytes, length);
    fputs(length < text.length ? "..." : "", stdout);
}

static void print_tensor(const char *name, Tensor tensor)
{
    bool is_plain = dtype_in(tensor.dtype, TENSOR_TYPES);
    bool is_cut = is_plain && tensor_count(&tensor) > SHOWN_ELEMENTS;
    fputs("  ", stdout);
    print_string(name);
    if (is_plain)
        printf(" %s", SHAPE_TEXT(&tensor.shape));
    if (is_cut)
        tensor.shape = SHAPE(SHOWN_ELEMENTS);
    size_t length;
    const char *text = document_write(
        (is_plain ? tensor_data_to_json : tensor_to_json)(&tensor, ENCODING_DATA, name), 0,
        &length);
    fputs(" = ", stdout);
    print_plain(text, length - is_cut);
    puts(is_cut ? ",...]" : "");
}

static void print_score(float score, const char *label)
{
    printf("  %.4f  ", score);
    print_string(label);
}

static void print_result(const Task *task, const ItemResult *result, int64_t top_k)
{
    Arena *arena = json_arena();
    int64_t count = result->number_count;
    if (task->kind == TASK_EMBEDDING) {
        print_tensor("embedding", (Tensor){DT_F32, SHAPE(count), (void *)result->numbers});
    } else if (task->kind == TASK_CLASSIFICATION) {
        const int64_t *best = scores_best(arena, result->numbers, count, top_k);
        for (int64_t i = 0; i < MIN(top_k, count); i++) {
            print_score(result->numbers[best[i]], task_label(arena, task, best[i]));
            putchar('\n');
        }
    } else if (result->entities.count + result->boxes.count == 0) {
        puts("  nothing found");
    }
    for (int i = 0; i < result->entities.count; i++) {
        const Entity *entity = &result->entities.items[i];
        print_score(entity->score, entity->label);
        printf("  %" PRId64 "-%" PRId64 "  ", entity->start, entity->end);
        print_plain(entity->text.bytes, entity->text.length);
        putchar('\n');
    }
    for (int i = 0; i < result->boxes.count; i++) {
        const Box *box = &result->boxes.items[i];
        print_score(box->score, task_label(arena, task, box->class_id));
        printf("  (%.0f, %.0f) to (%.0f, %.0f)\n", box->corners[0], box->corners[1],
               box->corners[2], box->corners[3]);
    }
    if (result->was_cut)
        printf("  (only %d tokens were read)\n", result->token_count);
}

static void print_heading(const char *source, const Items *items, int place)
{
    if (items->kind == ITEM_TEXT) {
        print_start(items->texts[place].first);
        if (items->texts[place].second.bytes) {
            fputs(" | ", stdout);
            print_start(items->texts[place].second);
        }
    } else if (items->kind == ITEM_IMAGE && items->images[place].filename) {
        print_string(items->images[place].filename);
    } else {
        print_string(arena_printf(json_arena(), "%s: %s", source,
                                  feeder_of(items->kind)->describe(json_arena(), items, place)));
    }
    putchar('\n');
}

static bool has_row_for_each(const Tensor *tensor, const Items *items)
{
    return items && dtype_in(tensor->dtype, TENSOR_TYPES) && tensor->shape.rank > 0 &&
           tensor->shape.dims[0] == items->count;
}

void print_answer(const Task *task, const char *source, const Items *items, ItemsAnswer answer,
                  int64_t top_k)
{
    const NamedTensor *outputs = answer.answer.outputs;
    for (int place = 0; items && place < items->count; place++) {
        print_heading(source, items, place);
        if (answer.results)
            print_result(task, &answer.results[place], top_k);
        for (int i = 0; i < answer.answer.output_count; i++)
            if (has_row_for_each(&outputs[i].tensor, items))
                print_tensor(outputs[i].name, tensor_row(&outputs[i].tensor, place));
    }
    bool has_heading = !source;
    for (int i = 0; i < answer.answer.output_count; i++) {
        if (has_row_for_each(&outputs[i].tensor, items))
            continue;
        if (!has_heading) {
            print_string(source);
            putchar('\n');
        }
        has_heading = true;
        print_tensor(outputs[i].name, outputs[i].tensor);
    }
}
