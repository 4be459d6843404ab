/* Items and their results in JSON, in the ambient arena. Everything here raises. */
#pragma once

#include "server/codec/tensor_json.h"
#include "task/task.h"

/* The fields that go with items, and all of them, as Route.body has them. */
#define ITEM_OPTIONS \
    "truncate?:boolean prompt_name?:string top_k?:integer threshold?:number iou?:number"
#define ITEMS_BODY "text?:any images?:any rows?:any " ITEM_OPTIONS

/* Whether the body has `text`, `images` or `rows`, and then those. */
bool items_from_json(const Value *body, const Task *task, Items *items);
ItemOptions item_options_from_json(const Value *body);
int64_t top_k_from_json(const Value *body);

/* A string, or a list of strings and pairs. */
Items texts_from_json(const Value *value, const char *what);
/* From base64, or a data: URL. */
String image_bytes(String text, const char *what);

json_t *results_to_json(const Task *task, const ItemResult *results, int count, int64_t top_k);
json_t *best_labels_to_json(const Task *task, const ItemResult *result, int64_t top_k);
/* Each item is written out as soon as it is made, as its tree takes many times its text. */
json_t *long_list_to_json(int count, json_t *(*item)(const void *context, int index),
                          const void *context);

/* In float32's shortest digits. The numbers must live until the reply is written. */
json_t *floats_to_json(const float *numbers, int64_t count);
json_t *float_to_json(float number);

/* Puts `task`, `accepts` and `metadata` in the object. */
void task_to_json(json_t *object, const Task *task);
