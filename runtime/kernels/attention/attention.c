/* Keys come a block at a time, and each query keeps the peak and the sum of its softmax so far.
 * A strip of scores is made, exponentiated and used while it is in cache. */
#include "runtime/kernels/attention/attention.h"

#include <math.h>
#include <string.h>

#include "ir/support/stop.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/sizes.h"
#include "runtime/kernels/product/gemm.h"
#include "runtime/kernels/rows/rows.h"

enum { LINE_FLOATS = 16, MAX_PREFETCH_FLOATS = 1024 };
enum { MAX_KEYS = 512, MAX_STRIP_ROWS = 8 * GEMM_ROWS };

typedef struct Scratch {
    size_t keys, strip_rows;
    size_t k, v, scores, end; /* offsets */
} Scratch;

static Scratch lay_out_scratch(const Attention *head)
{
    Scratch s = {.keys = even_block(head->keys, MAX_KEYS, head->keys > MAX_KEYS ? 64 : 16)};
    s.strip_rows = size_min(round_up(l1_floats(0.75) / s.keys, GEMM_ROWS), MAX_STRIP_ROWS);
    s.v = s.k + gemm_packed_count(head->depth, s.keys);
    s.scores = s.v + gemm_packed_count(s.keys, head->value_depth);
    s.end = s.scores + s.strip_rows * s.keys;
    return s;
}

size_t attention_scratch_floats(const Attention *head)
{
    return lay_out_scratch(head).end;
}

/* The masks as an epilogue whose column 0 is the first key of a block. */
typedef struct Masking {
    Epilogue epilogue;
    Program program;
    Operand operands[ATTENTION_MAX_MASKS];
} Masking;

static void append_mask(Program *program, const AttentionMask *mask, uint8_t operand)
{
    enum { VALUES = 2, FILL = 3 }; /* the scores take turns in registers 0 and 1 */
    Instruction *instructions = program->instructions;
    if (program->count == 0)
        instructions[program->count++] = (Instruction){OPCODE_RESULT, 0};
    uint8_t scores = instructions[program->count - 1].out, out = !scores;
    if (mask->kind == MASK_ADD) {
        instructions[program->count++] = (Instruction){OPCODE_LOAD, VALUES, {operand}};
        instructions[program->count++] = (Instruction){OPCODE_ADD, out, {scores, VALUES}};
        return;
    }
    bool keeps = mask->kind == MASK_KEEP;
    instructions[program->count++] = (Instruction){OPCODE_LOAD_BOOL, VALUES, {operand}};
    instructions[program->count++] = (Instruction){OPCODE_CONSTANT, FILL, .constant = mask->fill};
    instructions[program->count++] =
        (Instruction){OPCODE_SELECT, out, {VALUES, keeps ? scores : FILL, keeps ? FILL : scores}};
}

static void prepare_masking(Masking *m, const Attention *head, size_t key)
{
    m->epilogue = (Epilogue){.operands = m->operands};
    m->program.count = 0;
    for (size_t i = 0; i < head->mask_count; i++) {
        const AttentionMask *mask = &head->masks[i];
        Operand *values = &m->operands[i];
        *values = mask->values;
        size_t element = mask->kind == MASK_ADD ? sizeof(float) : 1;
        values->data = (const char *)values->data + key * values->column_stride * element;
        if (i == 0 && mask->kind == MASK_ADD && values->column_stride == 1) {
            *(values->row_stride ? &m->epilogue.residual : &m->epilogue.bias) = values->data;
            m->epilogue.residual_stride = values->row_stride;
        } else {
            append_mask(&m->program, mask, (uint8_t)i);
            m->epilogue.program = &m->program;
        }
    }
}

static bool is_hidden(const Attention *head, size_t query)
{
    return head->hidden.data &&
           ((const uint8_t *)head->hidden.data)[query * head->hidden.row_stride];
}

static void hide_rows(const Attention *head, size_t query, const Gemm *score)
{
    for (size_t r = 0; head->hidden.data && r < score->m; r++)
        if (is_hidden(head, query + r))
            for (size_t j = 0; j < score->n; j++)
                score->c[r * score->c_stride + j] = -INFINITY;
}

/* Turns a strip of scores into weights, and discounts what earlier keys gave if the peak rose. */
static void weigh(const Gemm *mix, float *scores, float *peaks, float *sums)
{
    const RowKernels *kernels = row_kernels();
    float raised[MAX_STRIP_ROWS], added[MAX_STRIP_ROWS];
    for (size_t r = 0; r < mix->m; r++)
        raised[r] = peaks[r];
    kernels->exponentiate(scores, mix->a_stride, mix->m, mix->k, raised, added);
    for (size_t r = 0; r < mix->m; r++) {
        if (mix->accumulate && raised[r] > peaks[r]) {
            float discount = expf(peaks[r] - raised[r]);
            kernels->scale_row(mix->c + r * mix->c_stride, mix->n, discount);
            sums[r] *= discount;
        }
        peaks[r] = raised[r];
        sums[r] += added[r];
    }
}

/* Not simply zeros: a value that is not finite still gives NaN. */
static void mix_with_zero_weights(const Attention *head, float *out)
{
    const float *v = head->v.data;
    memset(out, 0, head->value_depth * sizeof(float));
    for (size_t key = 0; key < head->keys && !stop_due(head->value_depth); key++)
        for (size_t j = 0; j < head->value_depth; j++)
            out[j] += 0 * v[key * head->v.row_stride + j * head->v.column_stride];
}

/* A sum of 0 means that every score was -inf, so that `out` was mixed with weights of 0. */
static void conclude(const Attention *head, size_t query, float *out, float sum)
{
    if (sum > 0)
        row_kernels()->scale_row(out, head->value_depth, 1 / sum);
    else if (!head->zeroes_nan && !is_hidden(head, query))
        row_kernels()->scale_row(out, head->value_depth, NAN);
    else if (isnan(sum))
        mix_with_zero_weights(head, out);
}

/* A head's rows are short and far apart, so no hardware prefetcher follows them. */
static void prefetch_rows(const float *matrix, size_t stride, size_t begin, size_t end,
                          size_t length)
{
    for (size_t r = begin; r < end; r++)
        for (size_t j = 0; j < size_min(length, MAX_PREFETCH_FLOATS); j += LINE_FLOATS)
            __builtin_prefetch(matrix + r * stride + j, 0, 2);
}

/* The keys and values from `begin` to `end`, if each is a row of its own. */
static void prefetch_keys(const Attention *head, size_t begin, size_t end)
{
    end = size_min(end, head->keys);
    if (head->k.row_stride == 1)
        prefetch_rows(head->k.data, head->k.column_stride, begin, end, head->depth);
    if (head->v.column_stride == 1)
        prefetch_rows(head->v.data, head->v.row_stride, begin, end, head->value_depth);
}

void attention_rows(const Attention *head, size_t row, size_t rows, float *scratch)
{
    const Scratch s = lay_out_scratch(head);
    const Operand q = head->q, k = head->k, v = head->v;
    float peaks[ATTENTION_MAX_ROWS], sums[ATTENTION_MAX_ROWS];
    for (size_t r = 0; r < rows; r++) {
        peaks[r] = -INFINITY;
        sums[r] = 0;
    }

    for (size_t key = 0; key < head->keys; key += s.keys) {
        size_t keys = size_min(s.keys, head->keys - key);
        gemm_pack(scratch + s.k, (const float *)k.data + key * k.column_stride, k.row_stride,
                  k.column_stride, head->depth, keys);
        gemm_pack(scratch + s.v, (const float *)v.data + key * v.row_stride, v.row_stride,
                  v.column_stride, keys, head->value_depth);
        row_kernels()->scale_row(scratch + s.k, gemm_packed_count(head->depth, keys), head->scale);
        Masking masking;
        prepare_masking(&masking, head, key);
        for (size_t r = 0; r < rows; r += s.strip_rows) {
            size_t height = size_min(s.strip_rows, rows - r);
            if (stop_due(height * keys))
                return;
            Gemm score = {height,
                          keys,
                          head->depth,
                          (const float *)q.data + (row + r) * q.row_stride,
                          q.row_stride,
                          {scratch + s.k},
                          scratch + s.scores,
                          s.keys,
                          head->mask_count ? &masking.epilogue : NULL,
                          row + r,
                          .cached = true};
            Gemm mix = {height,
                        head->value_depth,
                        keys,
                        scratch + s.scores,
                        s.keys,
                        {scratch + s.v},
                        head->out + (row + r) * head->out_stride,
                        head->out_stride,
                        .accumulate = key > 0,
                        .cached = true};
            prefetch_rows(mix.c, mix.c_stride, 0, height, mix.n);
            gemm_part(&score, 0, height, 0, keys);
            prefetch_rows(score.a, q.row_stride, height, size_min(2 * height, rows - r),
                          head->depth);
            hide_rows(head, row + r, &score);
            weigh(&mix, scratch + s.scores, peaks + r, sums + r);
            /* Each strip fetches its share of the next block. */
            size_t next = key + keys + r * s.keys / rows;
            prefetch_keys(head, next,
                          next + size_min(divide_up(height * s.keys, rows), 2 * height));
            gemm_part(&mix, 0, height, 0, head->value_depth);
            for (size_t i = 0; key + keys == head->keys && i < height; i++)
                conclude(head, row + r + i, mix.c + i * mix.c_stride, sums[r + i]);
        }
    }
}
