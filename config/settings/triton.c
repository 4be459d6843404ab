#include "config/settings/triton.h"

#include <assert.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "config/settings/table.h"
#include "config/settings/triton_flags.h"
#include "ir/support/suggest.h"

enum { FIRST_CODE = 256 }; /* above those that getopt_long has a use for */

typedef VEC(const char *) Texts;

typedef struct {
    Arena *arena;
    Texts *values; /* by flag */
    Texts ignored;
} Line;

static Names names_of(Texts texts)
{
    return (Names){texts.items, texts.count};
}

static void add_once(Arena *arena, Texts *texts, const char *text)
{
    if (names_find(names_of(*texts), text) < 0)
        vec_push(arena, texts, text);
}

static int index_of(const char *name)
{
    int i = 0;
    while (i < triton_flag_count && strcmp(triton_flags[i].name, name) != 0)
        i++;
    assert(i < triton_flag_count);
    return i;
}

static const char *dashed(const Line *line, const char *name)
{
    return arena_printf(line->arena, "--%s", name);
}

/* The last one wins. NULL if there is none. */
static const char *given(const Line *line, const char *name)
{
    Texts values = line->values[index_of(name)];
    return values.count ? values.items[values.count - 1] : NULL;
}

static const char *given_or_default(const Line *line, const char *name)
{
    return given(line, name) ? given(line, name) : triton_flags[index_of(name)].fallback;
}

static bool is_on(const Line *line, const char *name)
{
    const char *value = given_or_default(line, name);
    return value && setting_parse_switch(value, dashed(line, name));
}

/* Gives one of our settings the flag's value, or else Triton's default. */
static void pass_on(const Line *line, const char *name, const char *setting)
{
    const char *value = given_or_default(line, name);
    if (value)
        setting_assign(line->arena, setting, value, given(line, name) ? FROM_FLAG : FROM_COMMAND,
                       dashed(line, name));
}

/* An argument's value is never quoted, as it may be a secret. */
static const char *flag_in(Arena *arena, const char *argument)
{
    argument += strspn(argument, "-");
    return arena_string(arena, argument, strcspn(argument, "="));
}

static void refuse_our_own(const char *name)
{
    const Setting *setting = setting_named(name);
    require(!setting || setting->flag_only, "--%s is a flag of 'inferd serve'; here, set %s", name,
            setting_variable(setting).text);
}

static _Noreturn void fail_unknown(Arena *arena, const char *name)
{
    refuse_our_own(name);
    Suggestions suggestions = {name};
    const char *meanings = NULL;
    for (const TritonFlag *flag = triton_flags; flag < triton_flags + triton_flag_count; flag++) {
        suggestions_offer(&suggestions, flag->name);
        if (*name && strncmp(flag->name, name, strlen(name)) == 0)
            meanings = arena_printf(arena, "%s --%s", meanings ? meanings : "", flag->name);
    }
    require(!meanings, "--%s could be any of%s", name, meanings);
    raise_error(ERR_INVALID, "unknown option --%s%s", name, suggestions_phrase(&suggestions));
}

static void read_flags(Line *line, int argc, char **argv)
{
    Arena *arena = line->arena;
    struct option *options = ARENA_NEW(arena, struct option, triton_flag_count + 1);
    for (int i = 0; i < triton_flag_count; i++)
        options[i] = (struct option){triton_flags[i].name,
                                     triton_flags[i].placeholder ? required_argument : no_argument,
                                     NULL, FIRST_CODE + i};
    /* getopt_long skips the first, as the program's name. */
    char **words = ARENA_NEW(arena, char *, argc + 2);
    words[0] = "tritonserver";
    memcpy(words + 1, argv, (size_t)argc * sizeof *argv);
    optind = 0;
    for (int at = 1, code; (code = getopt_long(argc + 1, words, "+:h", options, NULL)) != -1;
         at = optind) {
        const char *typed = flag_in(arena, words[at]);
        require(code != ':', "--%s needs a value: %s", typed,
                triton_flags[optopt - FIRST_CODE].placeholder);
        if (code == '?') {
            require(optopt < FIRST_CODE, "--%s takes no value", typed);
            require(!optopt, "-%s: a flag starts with two dashes", typed);
            fail_unknown(arena, typed);
        }
        int index = code == 'h' ? index_of("help") : code - FIRST_CODE;
        const TritonFlag *flag = &triton_flags[index];
        vec_push(arena, &line->values[index], optarg ? optarg : "true");
        if (flag->fate != TRITON_IGNORED)
            continue;
        /* Or --host would be short for --host-policy, and leave every address open. */
        if (strcmp(typed, flag->name) != 0)
            refuse_our_own(typed);
        add_once(arena, &line->ignored, flag->name);
    }
    require(optind > argc, "unexpected argument '%s'; a repository follows --model-repository",
            words[optind]);
}

static bool is_on_vertex(void)
{
    const char *mode = getenv("AIP_MODE");
    return mode && strcmp(mode, "PREDICTION") == 0;
}

static void check_refused(const Line *line)
{
    for (const TritonFlag *flag = triton_flags; flag < triton_flags + triton_flag_count; flag++)
        if (flag->fate == TRITON_REFUSED && given(line, flag->name))
            require(strcmp(flag->placeholder, "BOOL") == 0 && !is_on(line, flag->name), "--%s: %s",
                    flag->name, flag->help);
    require(!is_on_vertex() || given(line, "allow-vertex-ai"),
            "AIP_MODE=PREDICTION: %s; --allow-vertex-ai=false does without it",
            triton_flags[index_of("allow-vertex-ai")].help);
}

/* Triton keeps them in a set. */
static void add_values(const Line *line, const char *name, Texts *all)
{
    Texts values = line->values[index_of(name)];
    for (int i = 0; i < values.count; i++) {
        require(*values.items[i], "--%s is empty", name);
        add_once(line->arena, all, values.items[i]);
    }
}

static void read_repositories(const Line *line)
{
    Texts folders = {0}, config_names = {0};
    add_values(line, "model-repository", &folders);
    add_values(line, "model-store", &folders);
    if (folders.count > 0)
        settings.model_repository = names_of(folders);
    require(settings.model_repository.count > 0, "nothing to serve: give --model-repository=DIR");
    add_values(line, "model-config-name", &config_names);
    const char *name = settings.model_config_name = given(line, "model-config-name");
    require(!name || !strchr(name, '/'), "--model-config-name: '%s' is a path, not a name", name);
}

static void read_control(Line *line)
{
    const char *mode = given_or_default(line, "model-control-mode");
    bool polls = strcasecmp(mode, "poll") == 0, is_explicit = strcasecmp(mode, "explicit") == 0;
    require(polls || is_explicit || strcasecmp(mode, "none") == 0,
            "--model-control-mode: '%s' is not one of none, poll, explicit", mode);
    if (polls)
        pass_on(line, "repository-poll-secs", "poll");
    else if (given(line, "repository-poll-secs"))
        add_once(line->arena, &line->ignored, "repository-poll-secs");
    if (given(line, "model-control-mode")) {
        settings.poll = polls ? settings.poll : 0;
        settings.model_control = settings.loads_by_name = is_explicit;
    }
    Texts models = {0};
    add_values(line, "load-model", &models);
    settings.load_model = names_of(models);
    require(is_explicit || models.count == 0, "--load-model needs --model-control-mode=explicit");
    require(models.count < 2 || names_find(settings.load_model, "*") < 0,
            "--load-model=* goes with no other --load-model");
    if (given(line, "exit-on-error"))
        settings.keep_going = !is_on(line, "exit-on-error");
    settings.strict_readiness = is_on(line, "strict-readiness");
}

static void read_log_level(Line *line)
{
    bool informs = is_on(line, "log-info"), warns = is_on(line, "log-warning");
    if (given(line, "log-info"))
        settings.log_level = informs ? "info" : warns ? "warning" : "error";
    if (informs && !warns)
        add_once(line->arena, &line->ignored, "log-warning without --log-info=false");
}

/* NULL if the port is off. */
static const char *host_of(const Line *line, const char *allow, const char *address)
{
    const char *host = given(line, address) ? given(line, address) : settings.host;
    return is_on(line, allow) ? host : NULL;
}

/* The metrics follow --http-address, and gRPC does not. */
static void read_hosts(const Line *line, TritonOptions *options)
{
    if (!setting_was_given(&settings.host))
        settings.host = triton_flags[index_of("grpc-address")].fallback;
    options->grpc_host = host_of(line, "allow-grpc", "grpc-address");
    pass_on(line, "http-address", "host");
    options->http_host = host_of(line, "allow-http", "http-address");
    options->metrics_host = host_of(line, "allow-metrics", "metrics-address");
    require(options->http_host || options->grpc_host,
            "--allow-http and --allow-grpc are both false, so no model could be called");
}

static void read_tls(Line *line, TritonOptions *options)
{
    const char *cert = given(line, "grpc-server-cert"), *key = given(line, "grpc-server-key");
    const char *root = given(line, "grpc-root-cert");
    bool is_mutual = is_on(line, "grpc-use-ssl-mutual");
    /* In Triton even --grpc-use-ssl-mutual=false turns TLS on. */
    bool is_secure = is_on(line, "grpc-use-ssl") || is_mutual ||
                     (cert && given(line, "grpc-use-ssl-mutual")) ||
                     (settings.tls_cert && !given(line, "grpc-use-ssl"));
    if (is_secure) {
        options->grpc_cert = cert || key ? cert : settings.tls_cert;
        options->grpc_key = cert || key ? key : settings.tls_key;
        require(options->grpc_cert && options->grpc_key,
                "--grpc-use-ssl%s needs --grpc-server-cert and --grpc-server-key",
                is_mutual ? "-mutual" : "");
    }
    require(root || !is_mutual, "--grpc-use-ssl-mutual needs --grpc-root-cert");
    options->grpc_client_ca = is_mutual ? root : NULL;
    if (cert && !is_secure)
        add_once(line->arena, &line->ignored, "grpc-server-cert without --grpc-use-ssl");
    if (root && !is_mutual)
        add_once(line->arena, &line->ignored, "grpc-root-cert without --grpc-use-ssl-mutual");
}

TritonOptions triton_settings_load(Arena *arena, int argc, char **argv)
{
    Line line = {arena, ARENA_NEW(arena, Texts, triton_flag_count)};
    TritonOptions options = {0};
    read_flags(&line, argc, argv);
    settings_load(arena, FOR_SERVE, 0, NULL);
    settings.help = given(&line, "help");
    if (settings.help)
        return options;
    check_refused(&line);
    settings.follows_triton = true;
    setting_assign(arena, "disable", "graph,gradients,sessions,ui", FROM_FLAG, "tritonserver");
    for (const TritonFlag *flag = triton_flags; flag < triton_flags + triton_flag_count; flag++)
        if (flag->setting)
            pass_on(&line, flag->name, flag->setting);
    read_repositories(&line);
    read_control(&line);
    read_log_level(&line);
    read_hosts(&line, &options);
    if (options.grpc_host)
        read_tls(&line, &options);
    for (int i = 0; i < line.ignored.count; i++)
        options.ignored = arena_printf(arena, "%s%s--%s", i ? options.ignored : "", i ? ", " : "",
                                       line.ignored.items[i]);
    return options;
}
