/* OpenAI's POST /v1/embeddings, and POST /v1/rerank as Cohere and Jina have it. */
#include <string.h>

#include "server/codec/base64.h"
#include "server/codec/texts_json.h"
#include "server/routes/openai/errors.h"
#include "server/service/texts.h"

typedef struct {
    Request *request;
    InferCall *call;
    bool in_base64, returns_documents;
    int64_t top_n; /* 0 for all */
} Asked;

static Asked *open_call(Request *request, const Value *body, TextUse use)
{
    Asked *asked = ARENA_NEW(json_arena(), Asked, 1);
    *asked = (Asked){request, texts_open(&request->job, field_string(body, "model", NULL),
                                         field_string(body, "adapter", NULL), use)};
    return asked;
}

/* Adds the model and the usage. */
static void reply_with_usage(const Asked *asked, json_t *reply)
{
    json_int_t tokens = texts_token_count(asked->call);
    const Inference *inference = asked->call->inference;
    json_put(reply, "model",
             json_text(text_model_name(json_arena(), inference->served, inference->adapter)));
    json_put(reply, "usage", json_pack("{sI sI}", "prompt_tokens", tokens, "total_tokens", tokens));
    reply_json(asked->request, reply);
}

static String bytes_of(const ItemResult *result)
{
    return (String){(const char *)result->numbers, (size_t)result->number_count * sizeof(float)};
}

static char *write_base64(char *out, const void *result)
{
    *out = '"';
    out = base64_write(out + 1, bytes_of(result));
    *out = '"';
    return out + 1;
}

static void reply_embeddings(void *context)
{
    const Asked *asked = context;
    json_t *list = json_array();
    for (int i = 0; i < asked->call->items->count; i++) {
        const ItemResult *result = &asked->call->results[i];
        json_t *embedding =
            asked->in_base64
                ? json_splice(write_base64, result, base64_size(bytes_of(result).length) + 2)
                : floats_to_json(result->numbers, result->number_count);
        json_add(list, json_pack("{ss si so}", "object", "embedding", "index", i, "embedding",
                                 embedding));
    }
    reply_with_usage(asked, json_pack("{ss so}", "object", "list", "data", list));
}

static void post_embeddings(Request *request)
{
    const Value *body = request_json(request);
    Asked *asked = open_call(request, body, USE_EMBEDDING);
    const char *format = field_string(body, "encoding_format", "float");
    asked->in_base64 = strcmp(format, "base64") == 0;
    require(asked->in_base64 || strcmp(format, "float") == 0,
            "encoding_format: expected float or base64, got '%.40s'", format);
    ItemOptions options = text_options_from_json(body);
    options.norm = NORM_UNIT; /* OpenAI's clients take a dot product for the cosine */
    texts_add(asked->call, NULL, texts_or_ids_from_json(body, "input"), options);
    infer_submit(asked->call, reply_embeddings, asked);
}

static void reply_ranking(void *context)
{
    const Asked *asked = context;
    Ranking ranking = texts_ranking(asked->call);
    json_t *list = json_array();
    for (int i = 0; i < ranking.count && (asked->top_n == 0 || i < asked->top_n); i++) {
        int64_t place = ranking.best[i];
        String text = asked->call->items->texts[place].second;
        json_t *result = json_pack("{sI so}", "index", (json_int_t)place, "relevance_score",
                                   float_to_json(ranking.scores[place]));
        if (asked->returns_documents)
            json_put(result, "document",
                     json_pack("{so}", "text", json_text_n(text.bytes, text.length)));
        json_add(list, result);
    }
    reply_with_usage(asked,
                     json_pack("{so so}", "id", json_text(asked->request->id), "results", list));
}

static void post_rerank(Request *request)
{
    const Value *body = request_json(request);
    Asked *asked = open_call(request, body, USE_RANKING);
    asked->returns_documents = field_bool(body, "return_documents", false);
    asked->top_n = field_int(body, "top_n", 0);
    require(asked->top_n >= 0, "top_n: expected a whole number from 0");
    String query = value_bytes(field_required(body, "query", "the body"), "query");
    texts_add(asked->call, &query, documents_from_json(body, "documents"),
              text_options_from_json(body));
    infer_submit(asked->call, reply_ranking, asked);
}

static const Route routes[] = {
    {"POST", "/v1/embeddings", post_embeddings, ROUTE_SMALL_BODY, .lenient = true,
     .body = "model?:string input:any encoding_format?:string dimensions?:integer "
             "prompt_name?:string " TRUNCATION_BODY,
     .reply = "object:string data:[object] model:string usage:object", .summary = "Embed texts"},
    {"POST", "/v1/rerank", post_rerank, ROUTE_SMALL_BODY, .lenient = true,
     .body = "model?:string query:string documents:[any] top_n?:integer "
             "return_documents?:boolean " TRUNCATION_BODY,
     .reply = "id:string results:[object] model:string usage:object",
     .summary = "Rank documents by how well they answer a query"},
};

ROUTE_GROUP(routes, .tag = "openai", .errors = &openai_errors, .is_offered = texts_are_served)
