/* Every setting and command-line option. The table in table.c is behind the flags, the
 * INFERD_* variables, the --config file, --help and docs/configuration.md. */
#pragma once

#include <stdio.h>

#include "ir/support/containers.h"

/* The commands that take a setting. */
typedef enum {
    FOR_SERVE = 1,
    FOR_RUN = 2,
    FOR_CHECK = 4,
    FOR_GRAPH = 8,
    FOR_BENCH = 16,
    FOR_HEALTH = 32,
    FOR_TRITONSERVER = 64, /* has flags of its own, in triton_flags.c */
} CommandSet;

/* What --disable can switch off. */
typedef enum {
    FEATURE_CORE,
    FEATURE_GRAPH,
    FEATURE_GRADIENTS,
    FEATURE_SESSIONS,
    FEATURE_UI,
} Feature;

enum { MAX_IO_THREADS = 64 };

typedef struct {
    Names operands; /* the arguments that are not flags */

    const char *config, *host;
    int64_t port, grpc_port, grpc_port_if_free, metrics_port;
    Names model_repository;
    bool keep_going, model_control;
    double poll, drain_delay, drain_timeout;

    int64_t threads, io_threads, opt_level;
    const char *precision;
    Names disable_pass, require_pass;
    bool verify_ir;
    int64_t plan_cache, kv_cache;

    const char *api_key_file, *tls_cert, *tls_key;
    Names disable, allow_host, allow_origin;

    int64_t max_body, max_bodies, max_connections, max_queue, max_run_memory, max_memory;
    double idle_timeout, read_timeout, request_timeout;

    int64_t max_sessions, max_session_memory, max_sessions_memory, max_array_slots, max_arrays,
        max_tape_calls, max_waits;
    double session_ttl, max_session_ttl;

    const char *log_format, *log_level;
    bool log_requests;

    /* What only `inferd tritonserver` sets. */
    bool loads_by_name; /* a model is loaded only if it is in `load_model`, or by request */
    Names load_model;   /* "*" is all */
    const char *model_config_name; /* NAME/configs/THIS.pbtxt is preferred to NAME/config.pbtxt */
    bool strict_readiness;         /* the server is not ready while a model has failed to load */
    bool follows_triton; /* in a request's `timeout`, and in failing a load whose warm-up fails */

    /* Options of one command, which are flags only. */
    Names shape, text;
    const char *stage, *form, *format, *inputs, *prompt_name, *system;
    double seconds, threshold, iou, temperature;
    int64_t runs, warmup, top_k, max_tokens, prompt_tokens, seed;
    bool json, no_layers, live, find, help, help_markdown;
} Settings;

/* Filled before any thread starts, and constant from then on. Sizes are in bytes, times in
 * seconds, and a text that was not given is NULL. */
extern Settings settings;

/* Takes the defaults, then the file, the environment and the flags. Raises. */
void settings_load(Arena *arena, CommandSet command, int argc, char **argv);

/* Whether a member of `settings` was set by the user, and is not just its default. */
bool setting_was_given(const void *member);
bool is_setting_name(const char *name); /* as a key of the --config file */

bool feature_enabled(Feature feature);
/* Raises ERR_FORBIDDEN, saying that `what` is switched off. */
void feature_require(Feature feature, const char *what);

void settings_print_help(FILE *out, CommandSet command);
void settings_print_markdown(FILE *out);
