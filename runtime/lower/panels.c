#include "runtime/lower/panels.h"

#include "runtime/kernels/product/rounded.h"

enum { LEAST_TURNED = 1 << 15 }; /* numbers; a second copy of fewer costs less than turning them */

static size_t source_bytes(const Factor *f)
{
    return f->k * f->n * f->source_bits / 8;
}

static size_t packed_bytes(const Factor *f)
{
    return panels_bytes((Format)f->format, f->k, f->n);
}

static void pack(const void *params, const Tensor *original, void *packed)
{
    const Factors *b = params;
    for (size_t part = 0; part < b->parts; part++)
        panels_pack(&b->factor, (const char *)original->data + part * source_bytes(&b->factor),
                    (char *)packed + part * packed_bytes(&b->factor));
}

static void unpack(const void *params, const void *packed, Tensor *original)
{
    const Factors *b = params;
    for (size_t part = 0; part < b->parts; part++)
        panels_unpack(&b->factor, (const char *)packed + part * packed_bytes(&b->factor),
                      (char *)original->data + part * source_bytes(&b->factor));
}

Packing factors_packing(const Factors *b)
{
    return (Packing){pack, unpack, b, sizeof *b, b->parts * packed_bytes(&b->factor)};
}

Panels lower_factors(Lowering *l, Weight *weight, Factors factors)
{
    Packing packing = factors_packing(&factors);
    return (Panels){lower_packed(l, weight, &packing), (Format)factors.factor.format};
}

Factor factor_of_type(Factor f, DType dtype)
{
    int bits = dtype_bits(dtype);
    f.format = dtype == DT_F32    ? FORMAT_FLOAT32
               : dtype == DT_F16  ? FORMAT_FLOAT16
               : dtype == DT_BF16 ? FORMAT_BFLOAT16
               : bits == 8        ? FORMAT_CODES_8
               : bits == 4        ? FORMAT_CODES_4
                                  : FORMAT_CODES_2;
    f.source_bits = 8 * dtype_size(dtype);
    f.offset = dtype == DT_I8 || dtype == DT_I4 || dtype == DT_I2 ? 1U << (bits - 1) : 0;
    return f;
}

Weight *stored_weight(const Expr *constant)
{
    const Coding *coding = weight_coding(constant->weight);
    return coding && !coding->parts[CODING_SCALES] ? coding->parts[CODING_CODES] : constant->weight;
}

/* How a weight's numbers are packed. The coding is NULL unless they are codes with scales. */
typedef struct {
    Weight *weight;
    Factor factor;
    bool is_turned;
    const Coding *coding;
    Factor scales;
    size_t block;
} Storage;

/* The kernels want one scale for all the rows of a cell, and for each column or for all. */
static bool find_scales(Storage *s)
{
    const Coding *c = s->coding;
    const Factor *f = &s->factor;
    size_t blocks_in_row = divide_up(c->columns, c->column_block), across, down;
    if (c->row_block >= c->rows && blocks_in_row == 1) {
        across = f->n;
        down = f->k;
    } else if (f->n == c->rows && f->n_stride == c->columns) {
        across = c->row_block;
        down = c->column_block;
        s->scales = (Factor){.k_stride = 1, .n_stride = blocks_in_row};
    } else if (f->n == c->columns && f->n_stride == 1) {
        across = c->column_block;
        down = c->row_block;
        s->scales = (Factor){.k_stride = blocks_in_row, .n_stride = 1};
    } else {
        return false;
    }
    s->block = down >= f->k ? round_up(f->k, 16) : down;
    s->scales.k = s->scales.run = divide_up(f->k, s->block);
    s->scales.n = f->n;
    s->scales.n_stride *= across == 1;
    return (across == 1 || across >= f->n) &&
           (down >= f->k || (f->run == f->k && down % (1U << formats[f->format].shift) == 0));
}

/* False if it cannot be packed that way round. */
static bool store(Storage *s, Weight *weight, const Coding *coding, Factor f, bool is_turned)
{
    if (is_turned && f.run != f.k)
        return false;
    if (is_turned)
        f = (Factor){f.n, f.k, f.n, f.n_stride, f.k_stride};
    *s = (Storage){weight, factor_of_type(f, weight_dtype(weight)), is_turned, coding};
    if (coding && coding->levels) {
        s->factor.format = FORMAT_LEVELS;
        s->factor.source_bits = 4;
        s->factor.is_swapped = true;
    }
    return !coding || find_scales(s);
}

static bool exists(const Storage *s)
{
    Factors factors = {1, s->factor};
    Packing packing = factors_packing(&factors);
    return weight_has_form(s->weight, &packing);
}

static Storage storage_of(const Expr *constant, Factor layout)
{
    Weight *weight = stored_weight(constant);
    const Coding *coding = weight_coding(weight);
    Storage straight, turned;
    Weight *numbers = coding ? coding->parts[CODING_CODES] : weight;
    bool can_be_straight = store(&straight, numbers, coding, layout, false);
    bool can_be_turned = store(&turned, numbers, coding, layout, true);
    if (!can_be_straight && !can_be_turned) {
        can_be_straight = store(&straight, weight, NULL, layout, false);
        can_be_turned = store(&turned, weight, NULL, layout, true);
    }
    bool saves_a_copy = can_be_straight && can_be_turned && layout.k * layout.n >= LEAST_TURNED &&
                        !exists(&straight) && exists(&turned);
    return can_be_straight && !saves_a_copy ? straight : turned;
}

bool stays_narrow(const Expr *constant, Factor layout)
{
    return storage_of(constant, layout).weight != constant->weight;
}

bool is_packed_already(const Expr *constant, Factor layout)
{
    Storage storage = storage_of(constant, layout);
    return exists(&storage);
}

static Panels lower_part(Lowering *l, const Storage *s, CodingPart part)
{
    Weight *weight = s->coding->parts[part];
    if (!weight)
        return (Panels){0};
    return lower_factors(l, weight, (Factors){1, factor_of_type(s->scales, weight_dtype(weight))});
}

Panels lower_exact_panels(Lowering *l, const Expr *constant, Factor layout)
{
    Storage s = storage_of(constant, layout);
    Panels b = lower_factors(l, s.weight, (Factors){1, s.factor});
    b.is_turned = s.is_turned;
    if (s.coding) {
        Scaling scaling = {lower_part(l, &s, CODING_SCALES), lower_part(l, &s, CODING_ZERO_POINTS),
                           (float)s.factor.offset, s.block, s.coding->levels};
        b.scaling = arena_copy(lower_arena(l), &scaling, 1, sizeof scaling);
    }
    return b;
}

static void pack_rounded(const void *params, const Tensor *original, void *packed)
{
    rounded_pack(params, original->data, packed);
}

/* Codes are left as they are, since they are narrower already. */
Panels lower_panels(Lowering *l, const Expr *constant, Factor layout, size_t m)
{
    if (!lower_may_round(l) || weight_coding(stored_weight(constant)) ||
        !rounding_pays(m, layout.n, layout.k, layout.run != layout.k))
        return lower_exact_panels(l, constant, layout);
    const void *cells = lower_packed(
        l, constant->weight,
        &(Packing){pack_rounded, NULL, &layout, sizeof layout, rounded_bytes(layout.k, layout.n)});
    Panels exact = lower_exact_panels(l, constant, layout);
    return rounded_panels(cells, layout.k, layout.n,
                          arena_copy(lower_arena(l), &exact, 1, sizeof exact));
}
