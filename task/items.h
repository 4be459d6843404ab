/* Inputs as people have them, and what a task makes of each. */
#pragma once

#include "ir/support/containers.h"
#include "ir/support/string.h"

typedef enum { ITEM_TEXT, ITEM_IMAGE, ITEM_ROW, ITEM_KIND_COUNT } ItemKind;

typedef struct {
    const int64_t *items;
    int count;
} TokenIds;

typedef struct {
    String first, second; /* the second has NULL bytes unless it is a pair */
    const TokenIds *ids;  /* in place of both, or NULL */
} TextItem;

typedef struct {
    String bytes;
    const char *filename; /* or NULL */
} ImageItem;

typedef struct {
    ItemKind kind;
    int count;
    union {
        const TextItem *texts;
        const ImageItem *images;
        const struct Table *table;
    };
} Items;

typedef enum { NORM_OF_MODEL, NORM_UNIT, NORM_NONE } NormChoice;

/* Start from DEFAULT_ITEM_OPTIONS. */
typedef struct {
    bool truncates, cuts_left;
    const char *prompt_name; /* NULL for the model's default */
    NormChoice norm;
    int64_t dimensions; /* keeps the first so many of an embedding, or all if 0 */
    bool raw_scores, wants_offsets;
    double threshold, iou; /* negative for the model's own */
} ItemOptions;

#define DEFAULT_ITEM_OPTIONS ((ItemOptions){.truncates = true, .threshold = -1, .iou = -1})

typedef struct {
    const char *label;
    float score;
    int64_t start, end; /* in code points */
    String text;
} Entity;

typedef struct {
    int64_t class_id;
    float score, corners[4]; /* x0, y0, x1, y1 */
} Box;

typedef struct {
    const float *numbers; /* an embedding, or a score for each class */
    int64_t number_count;
    VEC(Entity) entities;
    VEC(Box) boxes; /* best first */
    int token_count;
    bool was_cut;
} ItemResult;
