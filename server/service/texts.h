/* What the clients of embedding and reranking servers ask for, on any transport. These raise. */
#pragma once

#include "server/service/infer.h"

typedef enum { USE_ANY, USE_EMBEDDING, USE_CLASSIFICATION, USE_RANKING, USE_GENERATION } TextUse;

/* What the model does with texts; USE_ANY if it is none of those. */
TextUse text_use_of(const Task *task);
bool some_model_is_for(TextUse use);
bool texts_are_served(void);

/* "OWNER/NAME" finds NAME, and "NAME:ADAPTER" also gives the adapter, which is otherwise NULL. With
 * no name it is the only model, or the only one for that use. */
ServedModel *text_model_find(Arena *arena, const char *name, TextUse use, const Adapter **adapter);
const char *text_model_name(Arena *arena, const ServedModel *served, const Adapter *adapter);
/* In place of inference_new. The adapter, unless it is NULL, comes before the name's. */
Inference *text_inference_new(Job *job, const char *name, const char *adapter, TextUse use);
/* In place of infer_open, for a model that must take texts and be good for that use. */
InferCall *texts_open(Job *job, const char *name, const char *adapter, TextUse use);
/* In place of infer_add_items. With a query, the items are its pairs with each text. */
void texts_add(InferCall *call, const String *query, Items texts, ItemOptions options);

/* The rest read the results of a call. */

int64_t texts_token_count(const InferCall *call);

typedef struct {
    const float *scores; /* by item */
    const int64_t *best; /* the items, best first */
    int count;
} Ranking;

Ranking texts_ranking(const InferCall *call);

/* The product of each embedding after the first with the first. */
const float *texts_similarities(const InferCall *call);
