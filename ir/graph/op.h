/* An operator is one entry: signature, type rule, reference evaluation, gradient, fusion class.
 * It has its ONNX name and the newest opset's meaning. Every hook reports by raising. */
#pragma once

#include "ir/graph/expr.h"
#include "ir/support/stop.h"

typedef struct Builder Builder;

/* The type rule runs when a Call is built, on whatever is known: ranks, dimensions and values
 * may all be missing. It runs again once shapes are bound, and is the only check before `eval`,
 * so with static arguments it must refuse all that eval cannot take, and give static results
 * (given the values of `shape_args`, and unless OP_DYNAMIC). */
typedef struct {
    Arena *arena;
    const Op *op;
    const Attrs *attrs;
    int arg_count;
    const Type *const *args; /* NULL if omitted; can be indexed up to the signature's length */
    int result_count;
    Type *results; /* preset to the first argument's element type, with unknown rank */
} Infer;

/* What the place of an evaluation lends to it. */
typedef struct EvalHost {
    Arena *scratch; /* emptied after the call */
    Arena *lasting; /* lives as long as the run: for strings' bytes and containers' items */
    /* Runs a Function argument. Results are new tensors in `into`. */
    void (*call)(struct EvalHost *host, const Tensor *function, const Tensor *args, Tensor *results,
                 Arena *into);
} EvalHost;

/* Results have their type and uncleared data, apart from every argument's, and are not all empty:
 * such a call is skipped. With OP_DYNAMIC they have no data yet, and eval_result does the rest.
 * Loops that do more than copy their tensors count their work with stop_check. */
typedef struct {
    const Op *op;
    const Attrs *attrs;
    int arg_count;
    const Tensor *const *args; /* as in Infer */
    int result_count;
    Tensor *results;
    Arena *into; /* where eval_result allocates */
    EvalHost *host;
} Eval;

/* A composite operator has `expand` in place of `eval`: once its arguments' shapes, and the values
 * of its shape_args, are known it is replaced by other operators, which also give it fast kernels
 * and a gradient. Its type rule need only give element types and what it readily knows of shapes.
 * An operator with both is offered to `expand` at any shapes, which may leave the results NULL. */
typedef struct {
    Builder *b;
    const Op *op;
    const Attrs *attrs;
    int arg_count;
    Expr *const *args; /* as in Infer */
    int result_count;
    Expr **results; /* to fill */
} Expansion;

/* A gradient rule also runs once shapes are bound, so all shapes here are static. The value of
 * an argument (type.value) is still known only if it does not depend on data. */
typedef struct {
    Builder *b;
    const Op *op;
    const Attrs *attrs;
    int arg_count;
    Expr *const *args; /* as in Infer */
    int result_count;
    Expr *const *results;
    Expr *const *dy;    /* for each result; NULL means zero, and at least one is not */
    const bool *wanted; /* for each argument; only floats are ever wanted */
    Expr **dx;          /* to fill where wanted, with the argument's type; NULL means zero */
} Backward;

enum { ARG_OPTIONAL = 1, ARG_VARIADIC = 2 /* this and any number more; last only */ };

/* In place of a set of types: the element type of an earlier argument. */
#define LIKE_ARG(index) ((DTypeSet)1 << 63 | (index))

typedef struct {
    const char *name;
    DTypeSet types;
    unsigned flags;
} ArgSpec;

typedef struct {
    const char *name;
    AttrKind kind;
    bool required;
} AttrSpec;

#define ARGS(...) ((const ArgSpec[]){__VA_ARGS__, {0}})
#define ATTR_SPECS(...) ((const AttrSpec[]){__VA_ARGS__, {0}})
#define ARG_BIT(index) (1u << (index))

/* Which float types `eval` sees. Others are converted on the way in and out. */
typedef enum {
    EVAL_WIDE,   /* float32 and float64; 16-bit floats come as float32 */
    EVAL_DOUBLE, /* float64 only: one body, for operators that are rare or need the precision */
    EVAL_NATIVE, /* every type as it is: for moving data and for casts */
} EvalPrecision;

typedef enum {
    FUSE_OPAQUE,
    FUSE_ELEMENTWISE, /* each result element comes from the broadcast arguments' same element */
    FUSE_VIEW,        /* the first argument's bytes under another shape */
    FUSE_ANCHOR,      /* can apply element-wise consumers to its result as it writes it */
} FusionClass;

/* What the time of a call follows from. See op_cost. */
typedef enum {
    COST_BY_VALUES, /* or from anything else: it is never known to be quick */
    COST_BY_SHAPES,
    COST_BOUNDED, /* some values take many times longer than others, up to a microsecond each */
} CostClass;

enum {
    OP_DYNAMIC = 1,    /* only evaluating it tells its results' shapes */
    OP_RANDOM = 2,     /* never folded or merged */
    OP_SHAPE_ONLY = 4, /* reads no argument's data; its type rule sets results[0].value */
};

#define DOMAIN_ML "ai.onnx.ml"
#define DOMAIN_MICROSOFT "com.microsoft"
#define DOMAIN_INTERNAL "inferd" /* made by import and passes; no file can name these */
#define ANY_RESULT_COUNT (1 << 20)

struct Op {
    const char *name;
    const char *domain;           /* NULL for ONNX's default */
    const char *onnx_name;        /* if not `name`, which is unique across domains */
    const ArgSpec *args;          /* arity and element types, checked before the type rule */
    const AttrSpec *attrs;        /* names and kinds, likewise */
    int min_results, max_results; /* 0 means 1 */
    unsigned shape_args;          /* ARG_BITs of those whose values decide the results' shapes */
    unsigned flags;
    EvalPrecision precision;
    FusionClass fusion;
    CostClass cost;
    const void *data; /* for hooks that serve several operators */

    /* Optional: checks large attributes and compiles them, once, into attrs->prepared. */
    const void *(*prepare)(Arena *arena, const Op *op, const Attrs *attrs);
    void (*infer)(const Infer *call);
    void (*eval)(const Eval *call);
    void (*expand)(const Expansion *call);
    void (*vjp)(const Backward *call);
};

static inline bool is_shape_arg(const Op *op, int index)
{
    return index < 32 && op->shape_args & ARG_BIT(index);
}

/* An operator that fuses has promised plain loops over its shapes, unless it says otherwise. */
static inline CostClass op_cost(const Op *op)
{
    return op->cost == COST_BY_VALUES && op->fusion != FUSE_OPAQUE ? COST_BY_SHAPES : op->cost;
}

/* Puts a pointer in a table that the linker gathers from all files. */
#define REGISTER(table, type, object) \
    static const type *const table##_##object __attribute__((used, section(#table))) = &object

/* DEFINE_OP(Sigmoid, .args = ARGS({"X", FLOAT_TYPES}), .infer = infer_like_first, ...); */
#define DEFINE_OP(id, ...)                         \
    extern const Op op_##id;                       \
    const Op op_##id = {.name = #id, __VA_ARGS__}; \
    REGISTER(inferd_ops, Op, op_##id)

/* An operator defined in any file. */
#define OP(id)                   \
    (__extension__({             \
        extern const Op op_##id; \
        &op_##id;                \
    }))

#define IS_ONE_OF(op, ...) \
    is_among(op, (const Op *[]){__VA_ARGS__}, COUNT_OF(((const Op *[]){__VA_ARGS__})))

static inline bool is_among(const Op *op, const Op *const *ops, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ops[i] == op)
            return true;
    return false;
}

/* The table, in no particular order. */
int op_count(void);
const Op *op_at(int index);
const Op *op_find(const char *domain, const char *onnx_name); /* NULL if there is none */
const Op *op_named(const char *name);

/* Pieces for type rules. */
void infer_like_first(const Infer *call); /* the first argument's type */
bool infer_ranks_known(const Infer *call);
void infer_require_rank(const Infer *call, int arg, int rank); /* passes if omitted or unknown */

/* Pieces for evaluation. */
void eval_copy_first(const Eval *call);                             /* for views */
void *eval_result(const Eval *call, int index, const Shape *shape); /* with OP_DYNAMIC */
#define EVAL_SCRATCH(call, type, count) ARENA_NEW((call)->host->scratch, type, count) /* zeroed */
