/* TEI's routes that run a model. */
#include <string.h>

#include "server/routes/tei/tei.h"
#include "task/scores.h"

typedef struct {
    Request *request;
    const Value *body;
    InferCall *call;

    bool returns_text, is_batch;
    int64_t top_k;
    void (*function)(float *scores, int64_t count); /* in place of the model's own, or NULL */
} Asked;

static Asked *open_call(Request *request, const Value *body, TextUse use)
{
    Asked *asked = ARENA_NEW(json_arena(), Asked, 1);
    *asked =
        (Asked){request, body, texts_open(&request->job, tei_model_name(request, body), NULL, use)};
    return asked;
}

static void reply_embeddings(void *context)
{
    const Asked *asked = context;
    const ItemResult *results = asked->call->results;
    json_t *list = json_array();
    for (int i = 0; i < asked->call->items->count; i++)
        json_add(list, floats_to_json(results[i].numbers, results[i].number_count));
    reply_json(asked->request, list);
}

static void embed(Request *request, const Value *body)
{
    Asked *asked = open_call(request, body, USE_EMBEDDING);
    ItemOptions options = text_options_from_json(body);
    options.norm = field_bool(body, "normalize", true) ? NORM_UNIT : NORM_NONE;
    texts_add(asked->call, NULL, texts_or_ids_from_json(body, "inputs"), options);
    infer_submit(asked->call, reply_embeddings, asked);
}

static void reply_similarities(void *context)
{
    const Asked *asked = context;
    reply_json(asked->request,
               floats_to_json(texts_similarities(asked->call), asked->call->items->count - 1));
}

static void compare(Request *request, const Value *body)
{
    Asked *asked = open_call(request, body, USE_EMBEDDING);
    const Value *inputs = value_object(field_required(body, "inputs", "the body"), "inputs");
    Values others = field_items(inputs, "sentences");
    TextItem *texts = ARENA_NEW(json_arena(), TextItem, (size_t)others.count + 1);
    texts[0].first =
        value_bytes(field_required(inputs, "source_sentence", "inputs"), "source_sentence");
    for (int i = 0; i < others.count; i++)
        texts[i + 1].first = value_bytes(&others.items[i], "sentences");
    ItemOptions options = text_options_from_json(field(body, "parameters"));
    options.norm = NORM_UNIT;
    texts_add(asked->call, NULL, (Items){ITEM_TEXT, others.count + 1, .texts = texts}, options);
    infer_submit(asked->call, reply_similarities, asked);
}

static void reply_ranking(void *context)
{
    const Asked *asked = context;
    Ranking ranking = texts_ranking(asked->call);
    json_t *list = json_array();
    for (int i = 0; i < ranking.count; i++) {
        int64_t place = ranking.best[i];
        String text = asked->call->items->texts[place].second;
        json_t *rank = json_pack("{sI so}", "index", (json_int_t)place, "score",
                                 float_to_json(ranking.scores[place]));
        if (asked->returns_text)
            json_put(rank, "text", json_text_n(text.bytes, text.length));
        json_add(list, rank);
    }
    reply_json(asked->request, list);
}

static void rerank(Request *request, const Value *body)
{
    Asked *asked = open_call(request, body, USE_RANKING);
    asked->returns_text = field_bool(body, "return_text", false);
    String query = value_bytes(field_required(body, "query", "the body"), "query");
    texts_add(asked->call, &query, documents_from_json(body, "texts"),
              text_options_from_json(body));
    infer_submit(asked->call, reply_ranking, asked);
}

static json_t *prediction_to_json(const void *context, int index)
{
    const Asked *asked = context;
    ItemResult result = asked->call->results[index];
    if (asked->function) {
        float *scores =
            arena_copy(json_arena(), result.numbers, (size_t)result.number_count, sizeof(float));
        asked->function(scores, result.number_count);
        result.numbers = scores;
    }
    return best_labels_to_json(asked->call->inference->served->task, &result,
                               MIN(asked->top_k, result.number_count));
}

static void reply_predictions(void *context)
{
    const Asked *asked = context;
    reply_json(asked->request, asked->is_batch ? long_list_to_json(asked->call->items->count,
                                                                   prediction_to_json, asked)
                                               : prediction_to_json(asked, 0));
}

static TextItem text_or_pair(Values parts)
{
    require(parts.count == 1 || parts.count == 2,
            "inputs: a list of %d strings is neither a text nor a pair; a batch is a list of such "
            "lists",
            parts.count);
    return (TextItem){value_bytes(&parts.items[0], "inputs"),
                      parts.count == 2 ? value_bytes(&parts.items[1], "inputs") : (String){0}};
}

static Items read_predict_inputs(Asked *asked)
{
    Values given = field_items(asked->body, "inputs");
    asked->is_batch |= given.items[0].kind == VALUE_LIST;
    int count = asked->is_batch ? given.count : 1;
    TextItem *texts = ARENA_NEW(json_arena(), TextItem, count);
    for (int i = 0; i < count; i++) {
        const Value *item = &given.items[i];
        texts[i] = text_or_pair(!asked->is_batch           ? given
                                : item->kind == VALUE_LIST ? value_list(item, "inputs")
                                                           : (Values){item, 1});
    }
    return (Items){ITEM_TEXT, count, .texts = texts};
}

/* Those of Hugging Face's own API, which huggingface_hub always sends. There a list of strings is a
 * batch, and the reply always is one. */
static void read_parameters(Asked *asked, const Value *parameters, ItemOptions *options)
{
    asked->is_batch = true;
    if (field(value_object(parameters, "parameters"), "top_k"))
        asked->top_k = top_k_from_json(parameters);
    const char *function = field_string(parameters, "function_to_apply", NULL);
    if (!function)
        return;
    options->raw_scores = true;
    asked->function = strcmp(function, "softmax") == 0   ? scores_softmax
                      : strcmp(function, "sigmoid") == 0 ? scores_sigmoid
                                                         : NULL;
    require(asked->function || strcmp(function, "none") == 0,
            "function_to_apply: expected softmax, sigmoid or none, got '%.40s'", function);
}

static void predict(Request *request, const Value *body)
{
    Asked *asked = open_call(request, body, USE_CLASSIFICATION);
    ItemOptions options = text_options_from_json(body);
    asked->top_k = INT64_MAX;
    if (field(body, "parameters"))
        read_parameters(asked, field(body, "parameters"), &options);
    texts_add(asked->call, NULL, read_predict_inputs(asked), options);
    infer_submit(asked->call, reply_predictions, asked);
}

static void post_embed(Request *request)
{
    embed(request, request_json(request));
}

static void post_similarity(Request *request)
{
    compare(request, request_json(request));
}

static void post_rerank(Request *request)
{
    rerank(request, request_json(request));
}

static void post_predict(Request *request)
{
    predict(request, request_json(request));
}

/* The model says what is meant; or where none is named and there are several, the body does. */
static void post_root(Request *request)
{
    const Value *body = request_json(request), *inputs = field(body, "inputs");
    if (field(body, "query")) {
        rerank(request, body);
    } else if (inputs && inputs->kind == VALUE_OBJECT) {
        compare(request, body);
    } else {
        const ServedModel *served =
            text_model_find(json_arena(), tei_model_name(request, body),
                            field(body, "parameters") ? USE_CLASSIFICATION : USE_EMBEDDING,
                            &(const Adapter *){NULL});
        (served->task->kind == TASK_CLASSIFICATION ? predict : embed)(request, body);
    }
}

static const Route routes[] = {
    TEI_POST(
        "/embed", post_embed,
        "inputs:any normalize?:boolean dimensions?:integer prompt_name?:string " TRUNCATION_BODY,
        .reply = "[[number]]", .summary = "Embed texts"),
    TEI_POST("/similarity", post_similarity, "inputs:object parameters?:object",
             .reply = "[number]", .summary = "The cosine of a source_sentence with sentences"),
    TEI_POST(
        "/rerank", post_rerank,
        "query:string texts:[string] raw_scores?:boolean return_text?:boolean " TRUNCATION_BODY,
        .reply = "[]index:integer score:number text?:string",
        .summary = "Rank texts by how well they answer a query"),
    TEI_POST("/predict", post_predict,
             "inputs:any raw_scores?:boolean parameters?:object " TRUNCATION_BODY, .reply = "[any]",
             .summary = "The labels and scores of a text or a pair, or of each of a batch"),
    TEI_POST("/", post_root, "inputs?:any parameters?:object query?:string texts?:[string]",
             .reply = "[any]",
             .summary = "/embed, /similarity, /rerank or /predict, as the body and the model suit"),
};

TEI_GROUP(routes)
