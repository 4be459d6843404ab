/* One sweep over the steps, with a best-fit list of gaps: linear in the plan's length, and it
 * hands a step the memory that the last ones have just left warm. */
#include "runtime/lower/memory_plan.h"

#include <string.h>

enum {
    MOST_GAPS = 128,
    GUARD_BYTES = CHECKS_ADDRESSES ? TENSOR_ALIGNMENT : 0,
};

typedef struct {
    size_t begin, end;
} Gap;

typedef struct {
    Gap gaps[MOST_GAPS]; /* in order, and never adjacent */
    int gap_count;
    size_t top;
} Heap;

Buffer *buffer_root(Buffer *buffer)
{
    Buffer *root = buffer;
    uintptr_t offset = 0;
    for (; root->within; root = root->within)
        offset += root->offset;
    for (Buffer *next; buffer != root; buffer = next) {
        uintptr_t own = buffer->offset;
        next = buffer->within;
        buffer->within = root;
        buffer->offset = offset;
        offset -= own;
    }
    return root;
}

static size_t room_for(const Buffer *buffer)
{
    return align_up(buffer->bytes, TENSOR_ALIGNMENT) + GUARD_BYTES;
}

static void remove_gap(Heap *heap, int index)
{
    memmove(&heap->gaps[index], &heap->gaps[index + 1],
            (size_t)(--heap->gap_count - index) * sizeof(Gap));
}

static size_t heap_take(Heap *heap, size_t bytes)
{
    int best = -1;
    size_t best_size = SIZE_MAX;
    for (int i = 0; i < heap->gap_count; i++) {
        size_t size = heap->gaps[i].end - heap->gaps[i].begin;
        if (size >= bytes && size < best_size) {
            best = i;
            best_size = size;
        }
    }
    if (best < 0) {
        bool gap_on_top = heap->gap_count && heap->gaps[heap->gap_count - 1].end == heap->top;
        size_t begin = gap_on_top ? heap->gaps[--heap->gap_count].begin : heap->top;
        if (__builtin_add_overflow(begin, bytes, &heap->top) || heap->top > SIZE_MAX / 4)
            raise_error(ERR_TOO_LARGE, "the run would need more memory than any machine has");
        return begin;
    }
    size_t begin = heap->gaps[best].begin;
    heap->gaps[best].begin += bytes;
    if (best_size == bytes)
        remove_gap(heap, best);
    return begin;
}

static void heap_return(Heap *heap, size_t begin, size_t bytes)
{
    Gap gap = {begin, begin + bytes};
    int index = 0;
    while (index < heap->gap_count && heap->gaps[index].end < gap.begin)
        index++;
    while (index < heap->gap_count && heap->gaps[index].begin <= gap.end) {
        gap = (Gap){MIN(gap.begin, heap->gaps[index].begin), MAX(gap.end, heap->gaps[index].end)};
        remove_gap(heap, index);
    }
    if (!bytes && gap.begin == gap.end)
        return;
    if (heap->gap_count == MOST_GAPS)
        return; /* losing a gap wastes memory, but keeps the sweep linear */
    memmove(&heap->gaps[index + 1], &heap->gaps[index],
            (size_t)(heap->gap_count++ - index) * sizeof(Gap));
    heap->gaps[index] = gap;
}

static Buffer *planned_root(const StepOperand *operand)
{
    Buffer *root = operand->buffer ? buffer_root(operand->buffer) : NULL;
    return root && root->base == BASE_ACTIVATIONS ? root : NULL;
}

static void overwrite_if_possible(const Step *step, int index)
{
    Buffer *input = buffer_root(step->overwritable), *result = buffer_root(step->overwriter);
    if (input->base != BASE_ACTIVATIONS || result->base != BASE_ACTIVATIONS || !input->is_placed ||
        result->is_placed || input->last_step != index || input->bytes != result->bytes ||
        input->bytes != step->overwritable->bytes || result->bytes != step->overwriter->bytes)
        return;
    int reads = 0;
    for (int i = 0; i < step->operands.count; i++)
        reads += planned_root(&step->operands.items[i]) == input;
    if (reads != 1)
        return;
    result->offset = input->offset;
    result->is_placed = true;
    input->last_step = -1; /* its memory now goes back with the result */
}

static void resolve(StepOperand *operand)
{
    Buffer *buffer = operand->buffer;
    if (!buffer)
        return;
    const Buffer *root = buffer_root(buffer);
    *operand = (StepOperand){NULL, root->base, root->offset + (buffer == root ? 0 : buffer->offset),
                             buffer->bytes};
}

void plan_memory(Schedule *schedule)
{
    for (int i = 0; i < schedule->steps.count; i++) {
        const Step *step = schedule->steps.items[i];
        for (int k = 0; k < step->operands.count; k++) {
            Buffer *root = planned_root(&step->operands.items[k]);
            if (root)
                root->last_step = i;
        }
    }
    Heap heap = {.gap_count = 0};
    for (int i = 0; i < schedule->steps.count; i++) {
        Step *step = schedule->steps.items[i];
        if (step->overwritable)
            overwrite_if_possible(step, i);
        for (int k = 0; k < step->operands.count; k++) {
            Buffer *root = planned_root(&step->operands.items[k]);
            if (root && !root->is_placed) {
                root->offset = heap_take(&heap, room_for(root));
                root->is_placed = true;
            }
        }
        for (int k = 0; k < step->operands.count; k++) {
            Buffer *root = planned_root(&step->operands.items[k]);
            if (root && root->last_step == i) {
                heap_return(&heap, root->offset, room_for(root));
                root->last_step = -1;
            }
            resolve(&step->operands.items[k]);
        }
        for (int k = 0; step->results && k < result_count(step->call); k++)
            resolve(&step->results[k]);
        step->overwritable = step->overwriter = NULL;
        schedule->most_operands = MAX(schedule->most_operands, step->operands.count);
    }
    schedule->activation_bytes = heap.top;
}
