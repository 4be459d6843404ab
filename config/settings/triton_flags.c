#include "config/settings/triton_flags.h"

#include <string.h>

#include "config/settings/table.h"

#define HONOURED(name, placeholder, ...)                \
    {                                                   \
        name, placeholder, TRITON_HONOURED, __VA_ARGS__ \
    }
#define REFUSED(name, placeholder, ...)                \
    {                                                  \
        name, placeholder, TRITON_REFUSED, __VA_ARGS__ \
    }
#define IGNORED(name)                 \
    {                                 \
        name, "VALUE", TRITON_IGNORED \
    }

enum { HELP_WIDTH = 100 };

static const char no_restrictions[] =
    "only the whole API can be restricted, by INFERD_API_KEY_FILE";

const TritonFlag triton_flags[] = {
    HONOURED("model-repository", "DIR", "A model repository; repeatable", .section = "Models"),
    HONOURED("model-store", "DIR", "The same"),
    HONOURED("model-control-mode", "MODE", "none, poll or explicit", .fallback = "none"),
    HONOURED("repository-poll-secs", "N", "How often to poll", .fallback = "15"),
    HONOURED("load-model", "NAME", "Under explicit control, load this, or * for all; repeatable"),
    HONOURED("model-config-name", "NAME", "Prefer a model's configs/NAME.pbtxt to config.pbtxt"),
    HONOURED("exit-on-error", "BOOL", "Exit if a model fails at start-up", .fallback = "true"),
    HONOURED("strict-readiness", "BOOL", "Be ready only while no model has failed",
             .fallback = "true"),
    HONOURED("exit-timeout-secs", "N", "After SIGTERM, time for requests to finish",
             "drain-timeout", "30"),

    HONOURED("allow-http", "BOOL", "Serve HTTP", .fallback = "true", .section = "HTTP"),
    HONOURED("http-address", "ADDRESS", "Where it listens", .fallback = "0.0.0.0"),
    HONOURED("http-port", "PORT", "0 picks a free one", "port", "8000"),
    HONOURED("http-max-input-size", "BYTES", "One request, over gRPC too", "max-body"),

    HONOURED("allow-grpc", "BOOL", "Serve gRPC", .fallback = "true", .section = "gRPC"),
    HONOURED("grpc-address", "ADDRESS", "Where it listens", .fallback = "0.0.0.0"),
    HONOURED("grpc-port", "PORT", "0 picks a free one", "grpc-port", "8001"),
    HONOURED("grpc-use-ssl", "BOOL", "Speak only TLS", .fallback = "false"),
    HONOURED("grpc-use-ssl-mutual", "BOOL", "That, and demand a client's certificate",
             .fallback = "false"),
    HONOURED("grpc-server-cert", "FILE", "The server's PEM certificate chain"),
    HONOURED("grpc-server-key", "FILE", "Its PEM private key"),
    HONOURED("grpc-root-cert", "FILE", "The PEM certificates that may sign clients'"),

    HONOURED("allow-metrics", "BOOL", "Serve /metrics on a port of its own", .fallback = "true",
             .section = "Metrics"),
    HONOURED("metrics-address", "ADDRESS", "Where it listens, if not where HTTP does"),
    HONOURED("metrics-port", "PORT", "0 picks a free one", "metrics-port", "8002"),

    HONOURED("log-info", "BOOL", "Log what happens", .fallback = "true", .section = "Logs"),
    HONOURED("log-warning", "BOOL", "Without that, log warnings", .fallback = "true"),
    HONOURED("help", NULL, "Print this", .section = "Options"),

    REFUSED("http-restricted-api", "RULE", no_restrictions, .section = "Refused"),
    REFUSED("grpc-restricted-protocol", "RULE", no_restrictions),
    REFUSED("allow-client-shm", "BOOL", "tensors cannot be passed in shared memory"),
    REFUSED("allow-sagemaker", "BOOL", "SageMaker's mode is not supported"),
    REFUSED("allow-vertex-ai", "BOOL", "Vertex AI's mode is not supported"),

    IGNORED("allow-cpu-metrics"),
    IGNORED("allow-gpu-metrics"),
    IGNORED("backend-config"),
    IGNORED("backend-directory"),
    IGNORED("buffer-manager-thread-count"),
    IGNORED("cache-config"),
    IGNORED("cache-directory"),
    IGNORED("cuda-memory-pool-byte-size"),
    IGNORED("cuda-virtual-address-size"),
    {"disable-auto-complete-config", NULL, TRITON_IGNORED},
    IGNORED("enable-peer-access"),
    IGNORED("grpc-header-forward-pattern"),
    IGNORED("grpc-http2-max-ping-strikes"),
    IGNORED("grpc-http2-max-pings-without-data"),
    IGNORED("grpc-http2-min-recv-ping-interval-without-data"),
    IGNORED("grpc-infer-allocation-pool-size"),
    IGNORED("grpc-infer-response-compression-level"),
    IGNORED("grpc-infer-thread-count"),
    IGNORED("grpc-keepalive-permit-without-calls"),
    IGNORED("grpc-keepalive-time"),
    IGNORED("grpc-keepalive-timeout"),
    IGNORED("grpc-max-connection-age"),
    IGNORED("grpc-max-connection-age-grace"),
    IGNORED("grpc-max-response-pool-size"),
    IGNORED("host-policy"),
    IGNORED("http-header-forward-pattern"),
    IGNORED("http-thread-count"),
    IGNORED("id"),
    IGNORED("log-error"),
    IGNORED("log-file"),
    IGNORED("log-format"),
    IGNORED("log-verbose"),
    IGNORED("metrics-config"),
    IGNORED("metrics-interval-ms"),
    IGNORED("min-supported-compute-capability"),
    IGNORED("model-load-gpu-limit"),
    IGNORED("model-load-retry-count"),
    IGNORED("model-load-thread-count"),
    IGNORED("model-namespacing"),
    IGNORED("pinned-memory-pool-byte-size"),
    IGNORED("rate-limit"),
    IGNORED("rate-limit-resource"),
    IGNORED("repoagent-directory"),
    IGNORED("response-cache-byte-size"),
    IGNORED("reuse-grpc-port"),
    IGNORED("reuse-http-port"),
    IGNORED("sagemaker-port"),
    IGNORED("sagemaker-safe-port-range"),
    IGNORED("sagemaker-thread-count"),
    IGNORED("strict-model-config"),
    IGNORED("trace-config"),
    IGNORED("trace-count"),
    IGNORED("trace-file"),
    IGNORED("trace-level"),
    IGNORED("trace-log-frequency"),
    IGNORED("trace-rate"),
    IGNORED("vertex-ai-default-model"),
    IGNORED("vertex-ai-port"),
    IGNORED("vertex-ai-thread-count"),
};

const int triton_flag_count = COUNT_OF(triton_flags);

void triton_flags_print_help(FILE *out)
{
    const TritonFlag *end = triton_flags + triton_flag_count;
    for (const TritonFlag *flag = triton_flags; flag < end; flag++) {
        if (flag->section)
            fprintf(out, "\n%s:\n", flag->section);
        if (flag->fate == TRITON_IGNORED)
            continue;
        bool only_if_true = flag->fate == TRITON_REFUSED && strcmp(flag->placeholder, "BOOL") == 0;
        settings_print_flag(out, flag->name, only_if_true ? "true" : flag->placeholder);
        fprintf(out, flag->fallback ? "%s (default %s)\n" : "%s\n", flag->help, flag->fallback);
    }
    fputs("\nAccepted with one warning, as they only tune Triton:", out);
    size_t column = HELP_WIDTH;
    for (const TritonFlag *flag = triton_flags; flag < end; flag++) {
        if (flag->fate != TRITON_IGNORED)
            continue;
        if (column + strlen(" --") + strlen(flag->name) >= HELP_WIDTH) {
            fputs("\n ", out);
            column = 1;
        }
        column += (size_t)fprintf(out, " --%s", flag->name);
    }
    fputs("\n", out);
}
