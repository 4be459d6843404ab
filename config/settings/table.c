#include "config/settings/table.h"

#include <ctype.h>

#include "ir/passes/pass.h"
#include "runtime/cpu/pool.h"

#define SETTING(flag, member, kind, ...)                              \
    {                                                                 \
        flag, offsetof(Settings, member), SETTING_##kind, __VA_ARGS__ \
    }

enum {
    FOR_ENGINE = FOR_SERVE | FOR_RUN | FOR_CHECK | FOR_GRAPH | FOR_BENCH,
    FOR_ALL = FOR_ENGINE | FOR_HEALTH,
};

const Setting setting_table[] = {
    SETTING("config", config, TEXT, FOR_SERVE | FOR_HEALTH, "FILE", NULL, "A JSON file of settings",
            .section = "Serving"),
    SETTING("host", host, TEXT, FOR_SERVE | FOR_HEALTH, "ADDRESS", "127.0.0.1",
            "The address to listen on; 0.0.0.0 or :: for all"),
    SETTING("port", port, COUNT, FOR_SERVE | FOR_HEALTH, "PORT", "8000",
            "The port of every route; 0 picks a free one", .max = 65535),
    SETTING("model-repository", model_repository, TEXTS, FOR_SERVE, "SOURCE", NULL,
            "A SOURCE to serve, beside those given as arguments"),
    SETTING("keep-going", keep_going, SWITCH, FOR_SERVE, NULL, NULL,
            "Serve the other models when one fails at start-up"),
    SETTING("poll", poll, SECONDS, FOR_SERVE, "SECONDS", "0",
            "Look for new, changed and removed models this often; 0 for never"),
    SETTING("model-control", model_control, SWITCH, FOR_SERVE, NULL, NULL,
            "Allow the load and unload routes"),
    SETTING("drain-delay", drain_delay, SECONDS, FOR_SERVE, "SECONDS", "0",
            "After SIGTERM, take new connections for this long while readiness fails"),
    SETTING("drain-timeout", drain_timeout, SECONDS, FOR_SERVE, "SECONDS", "25",
            "After that, cancel the requests that take longer than this to finish"),

    SETTING("threads", threads, COUNT, FOR_ENGINE, "N", "0",
            "Compute threads; 0 for the cores that the process may use", .max = POOL_MAX_THREADS,
            .section = "Engine"),
    SETTING("io-threads", io_threads, COUNT, FOR_SERVE, "N", "0",
            "Threads that read requests and answer the small ones; 0 for one to every four cores",
            .max = MAX_IO_THREADS),
    SETTING("opt-level", opt_level, COUNT, FOR_ENGINE, "LEVEL", "3",
            "From 0, each operator on its reference, to 3", .max = MAX_OPT_LEVEL),
    SETTING("precision", precision, TEXT, FOR_ENGINE, "MODE", "exact",
            "Whether products may round to 16-bit integers", .choices = "exact, fast"),
    SETTING("disable-pass", disable_pass, LIST, FOR_ENGINE, "PASS", NULL, "Passes to leave out"),
    SETTING("require-pass", require_pass, LIST, FOR_ENGINE, "PASS", NULL,
            "Passes to run whatever the level"),
    SETTING("verify-ir", verify_ir, SWITCH, FOR_ENGINE, NULL, NULL,
            "Check the IR after every pass"),
    SETTING("plan-cache", plan_cache, SIZE, FOR_SERVE | FOR_BENCH, "SIZE", "128MiB",
            "Memory for each model's plans", .min = 1),
    SETTING("kv-cache", kv_cache, SIZE, FOR_SERVE | FOR_RUN | FOR_BENCH, "SIZE", "0",
            "Memory for each decoder's keys and values; 0 for 1GiB, or one whole context if more"),

    SETTING("api-key-file", api_key_file, TEXT, FOR_SERVE, "FILE", NULL,
            "Bearer keys, one a line; reread on SIGHUP", .section = "Access"),
    SETTING("tls-cert", tls_cert, TEXT, FOR_SERVE | FOR_HEALTH, "FILE", NULL,
            "Serve HTTPS with this PEM certificate chain"),
    SETTING("tls-key", tls_key, TEXT, FOR_SERVE, "FILE", NULL, "The certificate's PEM private key"),
    SETTING("disable", disable, LIST, FOR_SERVE, "FEATURE", NULL, "Features to switch off",
            .choices = "graph, gradients, sessions, ui"),
    SETTING("allow-host", allow_host, LIST, FOR_SERVE, "NAME", NULL,
            "Host names that the daemon goes by, beside localhost and addresses; * for any"),
    SETTING("allow-origin", allow_origin, LIST, FOR_SERVE, "ORIGIN", NULL,
            "Web origins whose pages may call the daemon, such as https://app.example"),

    SETTING("max-body", max_body, SIZE, FOR_SERVE, "SIZE", "256MiB",
            "One request body, after decompression", .min = 1, .section = "Limits"),
    SETTING("max-bodies", max_bodies, SIZE, FOR_SERVE, "SIZE", "0",
            "All request bodies held at once; 0 for four times max-body"),
    SETTING("max-connections", max_connections, COUNT, FOR_SERVE, "N", "4096",
            "Open connections; near the limit, the longest idle is closed", .min = 2,
            .max = 1000000),
    SETTING("max-queue", max_queue, COUNT, FOR_SERVE, "N", "256", "Requests waiting for one model",
            .min = 1, .max = 1000000),
    SETTING("max-run-memory", max_run_memory, SIZE, FOR_SERVE, "SIZE", "4GiB",
            "Memory of one request: its inputs, its run and its reply", .min = 1),
    SETTING("max-memory", max_memory, SIZE, FOR_SERVE, "SIZE", "0",
            "All but the models: requests, plans and sessions; 0 for what the cgroup has left"),
    SETTING("idle-timeout", idle_timeout, SECONDS, FOR_SERVE, "SECONDS", "120",
            "Close a connection that is silent for this long", .min = 1),
    SETTING("read-timeout", read_timeout, SECONDS, FOR_SERVE, "SECONDS", "120",
            "Time for a client to send one request, and again to take its reply", .min = 0.1),
    SETTING("request-timeout", request_timeout, SECONDS, FOR_SERVE, "SECONDS", "0",
            "The latest deadline of any request; 0 for none"),

    SETTING("max-sessions", max_sessions, COUNT, FOR_SERVE, "N", "10000", "Sessions at once",
            .section = "Sessions"),
    SETTING("max-session-memory", max_session_memory, SIZE, FOR_SERVE, "SIZE", "512MiB",
            "Memory of one session"),
    SETTING("max-sessions-memory", max_sessions_memory, SIZE, FOR_SERVE, "SIZE", "2GiB",
            "Memory of all sessions; by default at most half of max-memory"),
    SETTING("max-arrays", max_arrays, COUNT, FOR_SERVE, "N", "4096",
            "Arrays in one session, gradient arrays included"),
    SETTING("max-array-slots", max_array_slots, COUNT, FOR_SERVE, "N", "1000000",
            "Slots in one array"),
    SETTING("max-tape-calls", max_tape_calls, COUNT, FOR_SERVE, "N", "10000",
            "Recorded calls in one session"),
    SETTING("max-waits", max_waits, COUNT, FOR_SERVE, "N", "0",
            "Requests waiting for a flow; 0 for seven eighths of max-connections", .max = 1000000),
    SETTING("session-ttl", session_ttl, SECONDS, FOR_SERVE, "SECONDS", "600",
            "Idle time that ends a session which names no ttl_s", .min = 0.001),
    SETTING("max-session-ttl", max_session_ttl, SECONDS, FOR_SERVE, "SECONDS", "86400",
            "The longest ttl_s", .min = 0.001),

    SETTING("log-format", log_format, TEXT, FOR_SERVE, "FORMAT", "text", "One event a line, as",
            .choices = "text, json", .section = "Logs"),
    SETTING("log-level", log_level, TEXT, FOR_SERVE, "LEVEL", "info", "The least that is logged",
            .choices = "error, warning, info"),
    SETTING("log-requests", log_requests, SWITCH, FOR_SERVE, NULL, NULL, "Log every request"),

    SETTING("shape", shape, TEXTS, FOR_GRAPH | FOR_BENCH, "NAME:1x128", NULL,
            "The shape of an input with unknown dimensions", .flag_only = true,
            .section = "Options"),
    SETTING("stage", stage, TEXT, FOR_GRAPH, "STAGE", "imported",
            "imported, optimized or after:PASS", .flag_only = true),
    SETTING("form", form, TEXT, FOR_GRAPH, "FORM", "file", "Of a decoder",
            .choices = "file, cached", .flag_only = true),
    SETTING("format", format, TEXT, FOR_GRAPH, "FORMAT", "text", "What to print",
            .choices = "text, nodes, dot", .flag_only = true),
    SETTING("inputs", inputs, TEXT, FOR_BENCH, "FILE", NULL,
            "An /infer body, or a list of them to use in turn, in place of generated inputs",
            .flag_only = true),
    SETTING("seconds", seconds, SECONDS, FOR_BENCH, "SECONDS", "2", "How long to measure",
            .flag_only = true),
    SETTING("runs", runs, COUNT, FOR_BENCH, "N", "0",
            "Measure exactly this many runs; 0 to go by --seconds", .max = 1e8, .flag_only = true),
    SETTING("warmup", warmup, COUNT, FOR_BENCH, "N", "3", "Runs before those that are measured",
            .max = 1e8, .flag_only = true),
    SETTING("no-layers", no_layers, SWITCH, FOR_BENCH, NULL, NULL, "Leave out the layer table",
            .flag_only = true),
    SETTING("text", text, TEXTS, FOR_RUN, "STRING", NULL, "A text to run; repeatable",
            .flag_only = true),
    SETTING("prompt-name", prompt_name, TEXT, FOR_RUN, "NAME", NULL,
            "Which of the model's prompts goes before each text", .flag_only = true),
    SETTING("top-k", top_k, COUNT, FOR_RUN, "N", "5", "How many labels to print", .min = 1,
            .flag_only = true),
    SETTING("threshold", threshold, NUMBER, FOR_RUN, "SCORE", NULL,
            "The least score of a box, in place of the model's", .max = 1, .flag_only = true),
    SETTING("iou", iou, NUMBER, FOR_RUN, "RATIO", NULL,
            "The overlap at which the weaker of two boxes is dropped", .max = 1, .flag_only = true),
    SETTING("system", system, TEXT, FOR_RUN, "STRING", NULL, "A chat's system message",
            .flag_only = true),
    SETTING("prompt-tokens", prompt_tokens, COUNT, FOR_BENCH, "N", "128",
            "The length of a decoder's prompt", .min = 1, .max = 1e8, .flag_only = true),
    SETTING("max-tokens", max_tokens, COUNT, FOR_RUN | FOR_BENCH, "N", NULL,
            "The most tokens to generate: by default 512 in run, and 32 in bench", .min = 1,
            .max = 1e8, .flag_only = true),
    SETTING("temperature", temperature, NUMBER, FOR_RUN, "NUMBER", "0",
            "How freely a decoder picks its tokens; 0 for the likeliest", .max = 100,
            .flag_only = true),
    SETTING("seed", seed, COUNT, FOR_RUN, "N", NULL, "Of those picks, in place of a random one",
            .flag_only = true),
    SETTING("json", json, SWITCH, FOR_RUN | FOR_BENCH, NULL, NULL, "Print JSON", .flag_only = true),
    SETTING("live", live, SWITCH, FOR_HEALTH, NULL, NULL, "Ask for liveness, not readiness",
            .flag_only = true),
    SETTING("help-markdown", help_markdown, SWITCH, FOR_SERVE, NULL, NULL,
            "Print the reference of these settings as Markdown", .flag_only = true),
    SETTING("help", help, SWITCH, FOR_ALL, NULL, NULL, "Print this", .flag_only = true),
};

const size_t setting_count = COUNT_OF(setting_table);

VariableName setting_variable(const Setting *setting)
{
    VariableName name;
    snprintf(name.text, sizeof name.text, "INFERD_%s", setting->name);
    for (char *c = name.text; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
    return name;
}
