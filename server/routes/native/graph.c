/* /graph/...: a model's IR at any stage, its passes, its plan, and a run layer by layer. And
 * /models/M/example: what it takes to try a model. */
#include "server/service/graph.h"

#include "ir/graph/dot.h"
#include "server/codec/graph_json.h"
#include "server/codec/named_shapes.h"
#include "server/routes/native/infer.h"

typedef struct {
    Request *request;
    NodeFilter filter;
    GraphCall call;
} View;

static View *read_view(Request *request, const char *model)
{
    Names shapes = request_query_all(request, "shape");
    View *view = ARENA_NEW(&request->job.arena, View, 1);
    view->request = request;
    view->filter = (NodeFilter){request_query(request, "kind"), request_query(request, "op"),
                                request_query_int(request, "offset", 0),
                                request_query_int(request, "limit", INT64_MAX)};
    view->call =
        (GraphCall){model,
                    request_query(request, "version"),
                    {.shapes = named_shapes_parse(&request->job.arena, shapes), shapes.count}};
    return view;
}

static void look(Request *request, const char *usual_stage, bool wants_plan, Continuation reply)
{
    View *view = read_view(request, request_query(request, "model"));
    const char *stage = request_query(request, "stage");
    view->call.asked.stage = stage ? stage : usual_stage;
    view->call.form = request_query(request, "form");
    view->call.asked.wants_plan = wants_plan;
    graph_submit(&request->job, &view->call, reply, view);
}

static json_t *reply_about(const View *view)
{
    const ServedModel *served = view->call.served;
    return json_pack("{so so so}", "model", json_text(served->name), "version",
                     json_text(served->version), "stage", json_text(view->call.asked.stage));
}

static void reply_nodes(void *context)
{
    const View *view = context;
    json_t *reply = reply_about(view);
    nodes_to_json(reply, model_module(view->call.shown), view->call.inspection.function,
                  &view->filter);
    reply_json(view->request, reply);
}

static void reply_printed(const View *view, const char *content_type,
                          void (*print)(Text *out, const Module *module, Expr *function))
{
    Text text = {0};
    print(&text, model_module(view->call.shown), view->call.inspection.function);
    reply_text(view->request, content_type, &text);
}

static void reply_listing(void *view)
{
    reply_printed(view, "text/plain; charset=utf-8", print_function);
}

static void reply_dot(void *view)
{
    reply_printed(view, "text/vnd.graphviz; charset=utf-8", print_dot);
}

static void reply_passes(void *context)
{
    const View *view = context;
    json_t *reply = reply_about(view), *passes = json_array();
    for (int i = 0; i < view->call.inspection.passes.count; i++) {
        const PassRecord *pass = &view->call.inspection.passes.items[i];
        json_add(passes,
                 json_pack("{ss ss si sb sb sf si si}", "name", pass->name, "phase",
                           pass->phase == PHASE_LOAD ? "load" : "shape", "level", pass->level,
                           "ran", pass->ran, "changed", pass->changed, "ms", pass->ms,
                           "nodes_before", pass->nodes_before, "nodes_after", pass->nodes_after));
    }
    json_put(reply, "passes", passes);
    reply_json(view->request, reply);
}

static void reply_plan(void *context)
{
    const View *view = context;
    const Inspection *plan = &view->call.inspection;
    json_t *reply = reply_about(view);
    steps_to_json(reply, plan->steps, &view->filter);
    json_put(reply, "arena_bytes", json_integer((json_int_t)plan->arena_bytes));
    json_put(reply, "weight_bytes", json_integer((json_int_t)plan->weight_bytes));
    reply_json(view->request, reply);
}

static void get_nodes(Request *request)
{
    look(request, "imported", false, reply_nodes);
}

static void get_text(Request *request)
{
    look(request, "imported", false, reply_listing);
}

static void get_dot(Request *request)
{
    look(request, "imported", false, reply_dot);
}

static void get_passes(Request *request)
{
    look(request, "optimized", false, reply_passes);
}

static void get_plan(Request *request)
{
    look(request, "optimized", true, reply_plan);
}

static void reply_layers(void *context)
{
    const InferRequest *infer = context;
    const Profile *profile = &infer->call->profile;
    json_t *reply = infer_reply(infer);
    json_put(reply, "layers", layers_to_json(profile));
    json_put(reply, "first_non_finite", json_text(profile->first_non_finite));
    if (field_bool(infer->body, "trace", false))
        json_put(reply, "traceEvents", trace_to_json(profile));
    reply_json(infer->request, reply);
}

static void post_debug(Request *request)
{
    const Value *body = request_json(request);
    int64_t level = field_int(body, "opt_level", 0);
    require(level >= 0 && level <= MAX_OPT_LEVEL, "opt_level is %lld, expected 0 to %d",
            (long long)level, MAX_OPT_LEVEL);
    InferRequest *infer = infer_read(request, body);
    infer_layer_by_layer(infer->call, field(body, "opt_level") ? (int)level : -1);
    infer_submit(infer->call, reply_layers, infer);
}

static json_t *example_to_json(const Example *example)
{
    return json_pack("{so so so so sb}", "name", json_text(example->port->name), "shape",
                     shape_to_json(&example->shape, NULL), "low", json_number(example->low), "high",
                     json_number(example->high), "counts", example->counts);
}

static void reply_example(void *context)
{
    const View *view = context;
    const ServedModel *served = view->call.served;
    json_t *inputs = json_array(), *labels = json_object();
    for (int i = 0; i < view->call.examples.count; i++)
        json_add(inputs, example_to_json(&view->call.examples.items[i]));
    for (int i = 0; i < served->outputs.count; i++) {
        const WirePort *output = &served->outputs.items[i];
        if (output->config && output->config->labels.count)
            json_put(labels, output->port->name, names_to_json(output->config->labels));
    }
    reply_json(view->request,
               json_pack("{so so so so}", "model", json_text(served->name), "version",
                         json_text(served->version), "inputs", inputs, "labels", labels));
}

static void get_example(Request *request)
{
    View *view = read_view(request, request_parameter(request, "model"));
    graph_submit(&request->job, &view->call, reply_example, view);
}

#define GRAPH_QUERY                                                                        \
    "model?:string version?:string stage?:string shape?:[string] kind?:string op?:string " \
    "offset?:integer limit?:integer form?:string"
#define GRAPH_REPLY "model:string version:string stage:string "

static const Route routes[] = {
    {"GET", "/graph/nodes", get_nodes, ROUTE_WORKER, FEATURE_GRAPH, .query = GRAPH_QUERY,
     .reply = GRAPH_REPLY "total:integer counts:{integer} matched:integer nodes:[object]",
     .summary = "List a model's IR in post order"},
    {"GET", "/graph/text", get_text, ROUTE_WORKER, FEATURE_GRAPH, .query = GRAPH_QUERY,
     .reply_type = "text/plain", .summary = "A model's IR as text"},
    {"GET", "/graph/dot", get_dot, ROUTE_WORKER, FEATURE_GRAPH, .query = GRAPH_QUERY,
     .reply_type = "text/vnd.graphviz", .summary = "A model's IR for Graphviz"},
    {"GET", "/graph/passes", get_passes, ROUTE_WORKER, FEATURE_GRAPH, .query = GRAPH_QUERY,
     .reply = GRAPH_REPLY "passes:[object]", .summary = "What each pass did to a model"},
    {"GET", "/graph/plan", get_plan, ROUTE_WORKER, FEATURE_GRAPH, .query = GRAPH_QUERY,
     .reply = GRAPH_REPLY "total:integer matched:integer steps:[object] "
                          "arena_bytes:integer weight_bytes:integer",
     .summary = "The steps that run a model, and their memory"},
    {"POST", "/graph/debug", post_debug, ROUTE_WORKER, FEATURE_GRAPH,
     .body = SESSION_INFER_BODY " opt_level?:integer trace?:boolean",
     .reply = INFER_REPLY " layers:[object] first_non_finite:any traceEvents?:[object]",
     .summary = "Run a model layer by layer, with times and value statistics"},
};

ROUTE_GROUP(routes, .tag = "graph")

static const Route example_routes[] = {
    {"GET", "/models/{model}/example", get_example, ROUTE_WORKER,
     .query = "version?:string shape?:[string]",
     .reply = "model:string version:string inputs:[object] labels:{any}",
     .summary = "Plausible shapes and values for a model's inputs, and its outputs' labels"},
};

ROUTE_GROUP(example_routes, .tag = "inference")
