/* What a model's side files and metadata say of its task. A zeroed field says nothing. */
#pragma once

#include "generate/sampling.h"
#include "ir/value/tensor.h"
#include "task/items.h"
#include "text/template/template.h"
#include "text/tokenizer.h"

typedef enum {
    TASK_NONE,
    TASK_EMBEDDING,
    TASK_CLASSIFICATION,
    TASK_TOKEN_CLASSIFICATION,
    TASK_DETECTION,
    TASK_GENERATION,
    TASK_KIND_COUNT
} TaskKind;

/* Several are joined end to end, in this order. */
typedef enum {
    POOL_CLS,
    POOL_MAX,
    POOL_MEAN,
    POOL_MEAN_SQRT_LENGTH,
    POOL_WEIGHTED_MEAN,
    POOL_LAST,
    POOLING_COUNT
} PoolingMode;

typedef struct {
    Tensor weight, bias; /* [out, in] and [out]; the bias may have no data */
    enum { DENSE_LINEAR, DENSE_TANH, DENSE_RELU, DENSE_SIGMOID, DENSE_GELU } activation;
} DenseLayer;

typedef struct {
    const char *name, *text;
} Prompt;

typedef struct {
    int key_heads, head_size;
    VEC(int32_t) end_ids;
    Sampling sampling;        /* where a request says nothing */
    VEC(Prompt) named_tokens; /* bos_token and the like, for the template */
    const Template *template;
    const char *template_problem; /* why the one that is there cannot be used */
} GenerationSpec;

/* The parts of a task. Each can fail without the others. The first ones are ItemKinds. */
enum { PART_HEAD = ITEM_KIND_COUNT, PART_GENERATION, PART_COUNT };

typedef struct {
    TaskKind kind;            /* said outright */
    const char *architecture; /* "BertForSequenceClassification" */
    Names labels;
    bool is_multi_label;

    unsigned pooling; /* a bit for each PoolingMode */
    VEC(DenseLayer) dense;
    NormChoice norm;

    const Tokenizer *tokenizer;
    int max_length;
    int32_t pad_id, first_position;
    bool lowers_case, pools_without_prompt;
    VEC(Prompt) prompts;
    const char *default_prompt;

    GenerationSpec generation;
    const struct ImageRecipe *image;
    Names features;
    bool rounds_products; /* "precision": "fast" */

    /* Why a file that the part needs cannot be used. */
    const char *problems[PART_COUNT];
    /* inferd.json spoke of the part, so a model that it does not fit is not loaded. */
    bool is_demanded[PART_COUNT];
} TaskSpec;
