#include "ir/ops/quantized/bnb4.h"

#include "ir/ops/shared/algebra.h"
#include "ir/ops/shared/elements.h"

enum { CODES = 16, FORMATS = 2 };

/* FP4, then NF4. */
static const float levels[FORMATS][CODES] = {
    {0, 1.F / 192, 2.F / 3, 1, 1.F / 3, 1.F / 2, 1.F / 6, 1.F / 4, 0, -1.F / 192, -2.F / 3, -1,
     -1.F / 3, -1.F / 2, -1.F / 6, -1.F / 4},
    {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
     0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
};

/* Blocks run on from one row into the next, so unless they divide a row, all is one row. */
Coding bnb4_coding(const Attrs *attrs)
{
    int64_t k = attr_int(attrs, "K", 0), n = attr_int(attrs, "N", 0);
    int64_t block = attr_int(attrs, "block_size", 0), format = attr_int(attrs, "quant_type", 0);
    require(k > 0 && n > 0 && shape_fits(&SHAPE(n, k)), "attributes 'K' and 'N' must be sizes");
    require(block > 0 && block % 2 == 0, "attribute 'block_size' must be positive and even");
    require(format >= 0 && format < FORMATS, "attribute 'quant_type' must be 0 or 1");
    int64_t rows = k % block == 0 ? n : 1, columns = n * k / rows;
    return (Coding){.rows = (size_t)rows,
                    .columns = (size_t)columns,
                    .row_block = 1,
                    .column_block = (size_t)MIN(block, columns),
                    .levels = levels[format]};
}

static void require_count(const Infer *call, int arg, size_t wanted)
{
    const Shape *shape = &call->args[arg]->shape;
    require(shape_count(shape) == (int64_t)wanted, "%s has shape %s, expected %zu elements",
            call->op->args[arg].name, SHAPE_TEXT(shape), wanted);
}

static void bnb4_infer(const Infer *call)
{
    Coding coding = bnb4_coding(call->attrs);
    size_t count = coding.rows * coding.columns;
    require_count(call, CODING_CODES, (count + 1) / 2);
    require_count(call, CODING_SCALES, (count - 1) / coding.column_block + 1);
    call->results[0] =
        tensor_type(DT_F32, SHAPE(attr_int(call->attrs, "N", 0), attr_int(call->attrs, "K", 0)));
}

static void bnb4_eval(const Eval *call)
{
    Coding coding = bnb4_coding(call->attrs);
    coding_decode(&coding, (const Tensor *[]){call->args[0], call->args[1], NULL},
                  call->results[0].data);
    stop_check(1);
}

static void bnb4_vjp(const Backward *call)
{
    Builder *b = call->b;
    Coding coding = bnb4_coding(call->attrs);
    const Shape *scales = &call->args[CODING_SCALES]->type.shape;
    int64_t count = (int64_t)(coding.rows * coding.columns), block = (int64_t)coding.column_block;
    int64_t blocks = shape_count(scales);
    Expr *unscaled = CALL_WITH(b, DequantizeBnb4, call->attrs, call->args[CODING_CODES],
                               ir_full(b, DT_F32, scales, 1));
    Expr *terms = CALL(b, Pad, IR_RESHAPE(b, ir_mul(b, call->dy[0], unscaled), count),
                       IR_INTS(b, 0, blocks * block - count));
    Expr *sums = CALL(b, ReduceSum, IR_RESHAPE(b, terms, blocks, block), IR_INTS(b, 1));
    call->dx[CODING_SCALES] = ir_reshape(b, sums, scales);
}

DEFINE_OP(DequantizeBnb4, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"B", DT_SET(DT_U8)}, {"absmax", DT_SET(DT_F32)}),
          .attrs = ATTR_SPECS({"K", ATTR_INT, true}, {"N", ATTR_INT, true},
                              {"block_size", ATTR_INT, true}, {"quant_type", ATTR_INT, true}),
          .precision = EVAL_NATIVE, .infer = bnb4_infer, .eval = bnb4_eval, .vjp = bnb4_vjp,
          .cost = COST_BY_SHAPES);
