/* TEI's errors, GET /health and GET /info. */
#include <string.h>

#include "ir/support/utf8.h"
#include "runtime/cpu/pool.h"
#include "server/core/version.h"
#include "server/routes/tei/tei.h"
#include "server/service/catalog.h"
#include "task/run.h"
#include "task/texts.h"

/* The first row that fits counts. What TEI has no word for keeps our status. */
static const struct {
    int status, tei_status;
    const char *code; /* or NULL for any */
    const char *type;
} faults[] = {
    {400, 400, "empty", "Empty"},     {400, 424, "wrong_task", "Backend"},
    {400, 424, "no_task", "Backend"}, {400, 424, "not_accepted", "Backend"},
    {400, 422, NULL, "Validation"},   {503, 503, "not_ready", "Unhealthy"},
    {503, 429, NULL, "Overloaded"},
};

static int write_error(Text *body, const Request *request, int status)
{
    const char *type = status < 500 ? "Validation" : "Backend";
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        if (faults[i].status == status &&
            (!faults[i].code || strcmp(faults[i].code, error_code(&request->job.error)) == 0)) {
            status = faults[i].tei_status;
            type = faults[i].type;
            break;
        }
    }
    text_puts(body, "{\"error\":");
    utf8_quote(body, request->job.error.message);
    text_printf(body, ",\"error_type\":\"%s\"}\n", type);
    return status;
}

const ErrorForm tei_errors = {write_error, "error:string error_type:string"};

const char *tei_model_name(const Request *request, const Value *body)
{
    return field_string(body, "model", request_query(request, "model"));
}

static void get_health(Request *request)
{
    require_server_ready();
    reply_bytes(request, NULL, "", 0);
}

static json_t *model_type(const Task *task)
{
    static const char *const poolings[POOLING_COUNT] = {
        "cls", "max", "mean", "mean_sqrt_length", "weighted_mean", "last_token"};
    if (task->kind == TASK_EMBEDDING)
        return json_pack(
            "{s{ss}}", "embedding", "pooling",
            poolings[task->spec.pooling ? __builtin_ctz(task->spec.pooling) : POOL_MEAN]);
    json_t *labels = json_object(), *ids = json_object();
    for (int i = 0; i < task->labels.count; i++) {
        json_put(labels, arena_printf(json_arena(), "%d", i), json_text(task->labels.items[i]));
        json_put(ids, task->labels.items[i], json_integer(i));
    }
    return json_pack("{s{so so}}", text_use_of(task) == USE_RANKING ? "reranker" : "classifier",
                     "id2label", labels, "label2id", ids);
}

static void get_info(Request *request)
{
    const ServedModel *served = text_model_find(json_arena(), tei_model_name(request, NULL),
                                                USE_ANY, &(const Adapter *){NULL});
    const Task *task = served->task;
    task_require_items(task, ITEM_TEXT);
    if (task->kind != TASK_EMBEDDING && task->kind != TASK_TOKEN_CLASSIFICATION)
        task_require_kind(task, TASK_CLASSIFICATION);
    json_int_t length = task_max_length(task), most = MAX_TEXTS_OR_IMAGES;
    reply_json(request,
               json_pack("{so so sn ss so sI sI sI sn sI sb sI ss sn sn}", "model_id",
                         json_text(served->name), "served_model_name", json_text(served->name),
                         "model_sha", "model_dtype", "float32", "model_type", model_type(task),
                         "max_concurrent_requests", (json_int_t)served_queue_limit(served->config),
                         "max_input_length", length, "max_batch_tokens", length * most,
                         "max_batch_requests", "max_client_batch_size", most, "auto_truncate", true,
                         "tokenization_workers", (json_int_t)pool_size(), "version", INFERD_VERSION,
                         "sha", "docker_label"));
}

static const Route routes[] = {
    {"GET", "/health", get_health, ROUTE_IMMEDIATE, .open = true, .lenient = true,
     .empty_reply = true, .summary = "200 from when the models have loaded to SIGTERM"},
    {"GET", "/info", get_info, ROUTE_MONITOR, .lenient = true, .query = "model?:string",
     .reply = "model_id:string served_model_name:string model_sha:any model_dtype:string "
              "model_type:object max_concurrent_requests:integer max_input_length:integer "
              "max_batch_tokens:integer max_batch_requests:any max_client_batch_size:integer "
              "auto_truncate:boolean tokenization_workers:integer version:string sha:any "
              "docker_label:any",
     .summary = "What a model is for, and its limits"},
};

TEI_GROUP(routes)
