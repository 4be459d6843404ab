/* /graph/...: a model's IR at any stage, its passes, its plan, and a run layer by layer. */
#include "ir/graph/dot.h"
#include "server/codec/graph_json.h"
#include "server/codec/named_shapes.h"
#include "server/http/route.h"
#include "server/models/registry.h"
#include "server/routes/native/infer.h"

/* How long /graph/debug may spend on timing more runs than one. */
static const double timing_seconds = 0.25;

typedef struct {
    ServedModel *served;
    const Module *module;
    const char *stage;
    Inspection inspection;
} View;

static const char *stage_asked(const Request *request, const char *fallback)
{
    const char *stage = request_query(request, "stage");
    return stage ? stage : fallback;
}

static View view_at(Request *request, const char *stage, bool wants_plan)
{
    Arena *arena = &request->arena;
    View view = {
        registry_find(arena, request_query(request, "model"), request_query(request, "version"))};
    view.module = model_module(view.served->model);
    view.stage = stage;
    Names shapes = request_query_all(request, "shape");
    InspectRequest asked = {stage, named_shapes_parse(arena, shapes), shapes.count, wants_plan};
    Error err;
    if (!model_try_inspect(view.served->model, &asked, arena, &view.inspection, &err))
        raise_again(&err);
    return view;
}

static json_t *reply_about(const View *view)
{
    return json_pack("{so so so}", "model", json_text(view->served->name), "version",
                     json_text(view->served->version), "stage", json_text(view->stage));
}

static NodeFilter filter_asked(const Request *request)
{
    return (NodeFilter){request_query(request, "kind"), request_query(request, "op"),
                        request_query_int(request, "offset", 0),
                        request_query_int(request, "limit", INT64_MAX)};
}

static void get_nodes(Request *request)
{
    NodeFilter filter = filter_asked(request);
    View view = view_at(request, stage_asked(request, "imported"), false);
    json_t *reply = reply_about(&view);
    nodes_to_json(reply, view.module, view.inspection.function, &filter);
    reply_json(request, reply);
}

static void reply_printed(Request *request, const char *content_type,
                          void (*print)(Text *out, const Module *module, Expr *function))
{
    View view = view_at(request, stage_asked(request, "imported"), false);
    Text text = {0};
    print(&text, view.module, view.inspection.function);
    reply_text(request, content_type, &text);
}

static void get_text(Request *request)
{
    reply_printed(request, "text/plain; charset=utf-8", print_function);
}

static void get_dot(Request *request)
{
    reply_printed(request, "text/vnd.graphviz; charset=utf-8", print_dot);
}

static void get_passes(Request *request)
{
    View view = view_at(request, stage_asked(request, "optimized"), false);
    json_t *reply = reply_about(&view), *passes = json_array();
    for (int i = 0; i < view.inspection.passes.count; i++) {
        const PassRecord *pass = &view.inspection.passes.items[i];
        json_add(passes,
                 json_pack("{ss ss si sb sb sf si si}", "name", pass->name, "phase",
                           pass->phase == PHASE_LOAD ? "load" : "shape", "level", pass->level,
                           "ran", pass->ran, "changed", pass->changed, "ms", pass->ms,
                           "nodes_before", pass->nodes_before, "nodes_after", pass->nodes_after));
    }
    json_put(reply, "passes", passes);
    reply_json(request, reply);
}

static void get_plan(Request *request)
{
    NodeFilter filter = filter_asked(request);
    View view = view_at(request, stage_asked(request, "optimized"), true);
    const Inspection *plan = &view.inspection;
    json_t *reply = reply_about(&view);
    steps_to_json(reply, plan->steps, &filter);
    json_put(reply, "arena_bytes", json_integer((json_int_t)plan->arena_bytes));
    json_put(reply, "weight_bytes", json_integer((json_int_t)plan->weight_bytes));
    reply_json(request, reply);
}

static void run_layer_by_layer(Inference *inference)
{
    bool wants_trace = field_bool(inference->body, "trace", false);
    Profile profile =
        model_profile(inference->served->model, &inference->query, &inference->run, timing_seconds);
    inference->answer = profile.answer;
    json_t *findings = inference->findings = json_object();
    json_put(findings, "layers", layers_to_json(&profile));
    json_put(findings, "first_non_finite", json_text(profile.first_non_finite));
    if (wants_trace)
        json_put(findings, "traceEvents", trace_to_json(&profile));
}

static void post_debug(Request *request)
{
    json_t *body = request_json(request);
    int64_t level = field_int(body, "opt_level", 0);
    require(level >= 0 && level <= MAX_OPT_LEVEL, "opt_level is %lld, expected 0 to %d",
            (long long)level, MAX_OPT_LEVEL);
    Inference *inference = inference_read(request, body);
    inference->query.has_opt_level = field(body, "opt_level");
    inference->query.opt_level = (int)level;
    inference->compute = run_layer_by_layer;
    infer_and_reply(inference);
}

#define GRAPH_QUERY                                                                        \
    "model?:string version?:string stage?:string shape?:[string] kind?:string op?:string " \
    "offset?:integer limit?:integer"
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
