#include "server/codec/explain_json.h"

#include <math.h>
#include <string.h>

#include "server/codec/base64.h"
#include "server/codec/items_json.h"
#include "task/table.h"

typedef struct {
    const Question *question;
    Explanations found;
    Encoding encoding;
} Reply;

static void put_class(json_t *result, const Task *task, int64_t class_id)
{
    json_put(result, "label", json_text(task_label(json_arena(), task, class_id)));
    json_put(result, "target", json_integer(class_id));
}

static void put_delta(json_t *result, const Question *question, double delta)
{
    if (question->method == METHOD_INTEGRATED)
        json_put(result, "convergence_delta", float_to_json((float)delta));
}

/* As the model got it, or null if it is missing or was not read. */
static json_t *cell_to_json(const Column *column, const char *row)
{
    union {
        String string;
        int64_t number;
    } cell;
    size_t bytes = dtype_size(column->dtype);
    memcpy(&cell, row + column->offset, bytes);
    if (column->is_unused || (column->missing && memcmp(&cell, column->missing, bytes) == 0))
        return json_null();
    if (column->dtype == DT_STRING)
        return json_text_n(cell.string.bytes, cell.string.length);
    Tensor scalar = {column->dtype, SCALAR_SHAPE, &cell};
    if (column->dtype == DT_BOOL)
        return json_boolean(tensor_int(&scalar, 0));
    if (!dtype_in(column->dtype, FLOAT_TYPES))
        return json_integer(tensor_int(&scalar, 0));
    double number = tensor_double(&scalar, 0);
    return isnan(number)             ? json_null()
           : column->dtype == DT_F64 ? json_number(number)
                                     : float_to_json((float)number);
}

static json_t *row_to_json(const void *context, int place)
{
    const Reply *reply = context;
    const Question *question = reply->question;
    const RowExplanation *row = &reply->found.rows[place];
    const Table *table = question->items->table;
    json_t *result = json_object(), *features = json_array();
    if (question->task->margins)
        put_class(result, question->task, row->class_id);
    else if (row->class_id >= 0)
        json_put(result, "target", json_integer(row->class_id));
    json_put(result, "score", float_to_json(row->score));
    json_put(result, "base_value", json_number(row->base_value));
    put_delta(result, question, row->convergence_delta);
    for (int i = 0; i < table->columns->all.count; i++) {
        const Column *column = &table->columns->all.items[i];
        const char *name = column->name ? column->name : arena_printf(json_arena(), "%d", i);
        json_add(features, json_pack("{so so so}", "name", json_text(name), "value",
                                     cell_to_json(column, table->rows.items[place].cells),
                                     "attribution", json_number(row->attributions[i])));
    }
    json_put(result, "features", features);
    return result;
}

static void put_words(json_t *result, const Explanation *found, bool is_pair)
{
    json_t *tokens = json_array();
    for (int i = 0; i < found->words.count; i++) {
        const Word *word = &found->words.items[i];
        json_t *token =
            json_pack("{so sI sI so}", "text", json_text_n(word->text.bytes, word->text.length),
                      "start", (json_int_t)word->start, "end", (json_int_t)word->end, "attribution",
                      float_to_json(word->attribution));
        if (is_pair)
            json_put(token, "segment", json_integer(word->is_of_second));
        json_add(tokens, token);
    }
    json_put(result, "tokens", tokens);
    if (found->was_cut)
        json_put(result, "truncated", json_true());
}

static char *write_quoted_base64(char *out, const void *bytes)
{
    *out++ = '"';
    out = base64_write(out, *(const String *)bytes);
    *out++ = '"';
    return out;
}

static void put_heatmap(json_t *result, const Explanation *found, Encoding encoding)
{
    if (found->layer)
        json_put(result, "layer", json_text(found->layer));
    json_put(result, "box", floats_to_json(found->box, COUNT_OF(found->box)));
    json_put(result, "heatmap", tensor_to_json(&found->heatmap, encoding, "heatmap"));
    if (found->png.bytes)
        json_put(result, "png",
                 json_splice(write_quoted_base64, &found->png, base64_size(found->png.length) + 2));
}

static void put_attributions(json_t *result, const Explanation *found, Encoding encoding)
{
    json_t *by_input = json_object();
    for (int i = 0; i < found->attributions.count; i++) {
        const NamedTensor *input = &found->attributions.items[i];
        json_put(by_input, input->name, tensor_to_json(&input->tensor, encoding, input->name));
    }
    json_put(result, "targets", ints_to_json(found->targets, found->target_count));
    json_put(result, "attributions", by_input);
}

static json_t *item_to_json(const void *context, int place)
{
    const Reply *reply = context;
    const Question *question = reply->question;
    const Explanation *found = &reply->found.items[place];
    json_t *result = json_object();
    if (found->target_count == 1) {
        if (found->is_class)
            put_class(result, question->task, found->targets[0]);
        else
            json_put(result, "target", json_integer(found->targets[0]));
        json_put(result, "score", float_to_json(found->score));
    }
    put_delta(result, question, found->convergence_delta);
    if (!question->items)
        put_attributions(result, found, reply->encoding);
    else if (question->items->kind == ITEM_TEXT)
        put_words(result, found, question->items->texts[place].second.bytes);
    else
        put_heatmap(result, found, reply->encoding);
    return result;
}

json_t *explanations_to_json(const Question *question, Explanations found, Encoding encoding)
{
    return long_list_to_json(found.count, found.rows ? row_to_json : item_to_json,
                             &(Reply){question, found, encoding});
}
