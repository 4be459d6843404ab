/* Reads the settings from the flags, the environment and the file. */
#include "config/settings/settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "config/json/json.h"
#include "config/settings/table.h"
#include "ir/support/suggest.h"
#include "ir/support/text_file.h"

Settings settings;

static const double MAX_SECONDS = 1e9; /* still fits in nanoseconds */
static const double MAX_COUNT = 0x1p53;

static Origin *loaded_origins; /* by setting */

typedef struct {
    Arena *arena;
    CommandSet command;
    Origin *origins; /* by setting */
} Loader;

const Setting *setting_named(const char *name)
{
    size_t length = strlen(name);
    for (const Setting *s = setting_table; s < setting_table + setting_count; s++) {
        size_t i = 0;
        while (i < length && s->name[i] && s->name[i] == (name[i] == '_' ? '-' : name[i]))
            i++;
        if (i == length && !s->name[i])
            return s;
    }
    return NULL;
}

static const char *nearest_settings(const Loader *loader, const char *name, CommandSet command)
{
    Suggestions suggestions = {name};
    for (const Setting *s = setting_table; s < setting_table + setting_count; s++)
        if (s->commands & command)
            suggestions_offer(&suggestions, s->name);
    return arena_printf(loader->arena, "%s", suggestions_phrase(&suggestions));
}

static void check_choice(const Setting *setting, const char *text, const char *where)
{
    if (!setting->choices)
        return;
    for (const char *choice = setting->choices; *choice; choice += strspn(choice, ", ")) {
        size_t length = strcspn(choice, ",");
        if (strlen(text) == length && memcmp(text, choice, length) == 0)
            return;
        choice += length;
    }
    raise_error(ERR_INVALID, "%s: '%s' is not one of %s", where, text, setting->choices);
}

bool setting_parse_switch(const char *text, const char *where)
{
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return i % 2;
    raise_error(ERR_INVALID, "%s: expected true or false, got '%s'", where, text);
}

/* 0 if it is no unit. */
static double size_unit(const char *unit)
{
    static const char *const names[][4] = {{"B", "B", "B", "B"},
                                           {"K", "KB", "Ki", "KiB"},
                                           {"M", "MB", "Mi", "MiB"},
                                           {"G", "GB", "Gi", "GiB"},
                                           {"T", "TB", "Ti", "TiB"}};
    for (size_t power = 0; power < COUNT_OF(names); power++)
        for (size_t i = 0; i < COUNT_OF(names[0]); i++)
            if (strcasecmp(unit, names[power][i]) == 0)
                return (double)((int64_t)1 << (10 * power));
    return 0;
}

static double parse_number(const Setting *setting, const char *text, const char *where)
{
    char *end;
    double value = strtod(text, &end);
    bool ok = end != text;
    end += strspn(end, " ");
    if (*end) {
        double unit = setting->kind == SETTING_SIZE ? size_unit(end) : 0;
        ok &= unit > 0;
        value *= unit;
    }
    double max = setting->kind == SETTING_SECONDS ? MAX_SECONDS : MAX_COUNT;
    max = setting->max > 0 ? setting->max : max;
    ok &= value >= setting->min && value <= max;
    if (setting->kind == SETTING_SIZE)
        require(ok, "%s: expected a size such as 4096 or 64MiB, got '%s'", where, text);
    if (setting->kind == SETTING_SECONDS)
        require(ok, "%s: expected seconds from %g, got '%s'", where, setting->min, text);
    if (setting->kind == SETTING_NUMBER)
        require(ok, "%s: expected a number from %g to %g, got '%s'", where, setting->min, max,
                text);
    if (setting->kind == SETTING_COUNT)
        require(ok && value == (double)(int64_t)value,
                "%s: expected a whole number from %.0f to %.0f, got '%s'", where, setting->min, max,
                text);
    return value;
}

static void names_append(Arena *arena, Names *names, const char *name)
{
    const char **items = ARENA_NEW(arena, const char *, names->count + 1);
    for (int i = 0; i < names->count; i++)
        items[i] = names->items[i];
    items[names->count] = name;
    *names = (Names){items, names->count + 1};
}

static void append_list(Arena *arena, const Setting *setting, Names *names, const char *text,
                        const char *where)
{
    for (text += strspn(text, ", "); *text; text += strspn(text, ", ")) {
        size_t length = strcspn(text, ", ");
        const char *item = arena_string(arena, text, length);
        check_choice(setting, item, where);
        names_append(arena, names, item);
        text += length;
    }
}

static bool repeats(const Setting *setting)
{
    return setting->kind == SETTING_LIST || setting->kind == SETTING_TEXTS;
}

/* A weaker origin leaves a setting alone, and a stronger one starts a list afresh. */
static void apply(Loader *loader, const Setting *setting, const char *text, Origin origin,
                  const char *where)
{
    Origin *previous = &loader->origins[setting - setting_table];
    if (origin < *previous)
        return;
    void *member = (char *)&settings + setting->offset;
    if (origin > *previous && repeats(setting))
        *(Names *)member = (Names){0};
    *previous = origin;
    switch (setting->kind) {
    case SETTING_SWITCH:
        *(bool *)member = setting_parse_switch(text, where);
        break;
    case SETTING_COUNT:
    case SETTING_SIZE:
        *(int64_t *)member = (int64_t)parse_number(setting, text, where);
        break;
    case SETTING_SECONDS:
    case SETTING_NUMBER:
        *(double *)member = parse_number(setting, text, where);
        break;
    case SETTING_TEXT:
        check_choice(setting, text, where);
        *(const char **)member = text;
        break;
    case SETTING_LIST:
        append_list(loader->arena, setting, member, text, where);
        break;
    case SETTING_TEXTS:
        names_append(loader->arena, member, text);
        break;
    }
}

static void read_flags(Loader *loader, int argc, char **argv)
{
    bool only_operands = false;
    for (int i = 0; i < argc; i++) {
        const char *argument = strcmp(argv[i], "-h") == 0 ? "--help" : argv[i];
        if (only_operands || argument[0] != '-') {
            names_append(loader->arena, &settings.operands, argv[i]);
            continue;
        }
        if (strcmp(argument, "--") == 0) {
            only_operands = true;
            continue;
        }
        size_t length = strcspn(argument, "=");
        const char *flag = arena_string(loader->arena, argument, length);
        const char *name = flag + strspn(flag, "-");
        const Setting *setting = setting_named(name);
        if (!setting || !(setting->commands & loader->command))
            raise_error(ERR_INVALID, "unknown option %s%s", flag,
                        nearest_settings(loader, name, loader->command));
        const char *value = "true";
        if (argument[length]) {
            value = argument + length + 1;
        } else if (setting->kind != SETTING_SWITCH) {
            require(++i < argc, "%s needs a value: %s", flag, setting->placeholder);
            value = argv[i];
        }
        apply(loader, setting, value, FROM_FLAG, flag);
    }
}

static void read_variables(Loader *loader)
{
    for (const Setting *s = setting_table; s < setting_table + setting_count; s++) {
        VariableName name = setting_variable(s);
        const char *value = getenv(name.text);
        if (s->flag_only || !(s->commands & loader->command) || !value || !*value)
            continue;
        /* Kubernetes sets INFERD_PORT=tcp://... beside a Service named inferd. */
        if (s->kind == SETTING_COUNT && strncmp(value, "tcp://", 6) == 0)
            continue;
        apply(loader, s, value, FROM_VARIABLE, name.text);
    }
}

static void apply_json(Loader *loader, const Setting *setting, const json_t *value,
                       const char *where)
{
    require(!json_is_object(value) && !json_is_array(value), "%s: expected a single value", where);
    if (!json_is_null(value))
        apply(loader, setting,
              json_is_string(value) ? json_string_value(value) : json_dumps(value, JSON_ENCODE_ANY),
              FROM_FILE, where);
}

bool is_setting_name(const char *name)
{
    const Setting *setting = setting_named(name);
    return setting && !setting->flag_only;
}

static void read_file(Loader *loader, const char *path)
{
    String text = file_read_text(loader->arena, path);
    json_error_t error;
    json_t *file = json_loadb(text.bytes, text.length, JSON_REJECT_DUPLICATES, &error);
    require(file, "%s: line %d: %s", path, error.line, error.text);
    require(json_is_object(file), "%s: expected a JSON object of settings", path);
    const char *key;
    json_t *value;
    json_object_foreach(file, key, value)
    {
        const Setting *setting = setting_named(key);
        if (!setting || setting->flag_only)
            raise_error(ERR_INVALID, "%s: unknown setting '%s'%s", path, key,
                        nearest_settings(loader, key, FOR_SERVE));
        const char *where = arena_printf(loader->arena, "%s: '%s'", path, key);
        if (!repeats(setting) || !json_is_array(value))
            apply_json(loader, setting, value, where);
        for (size_t i = 0; i < json_array_size(value); i++)
            apply_json(loader, setting, json_array_get(value, i), where);
    }
}

void settings_load(Arena *arena, CommandSet command, int argc, char **argv)
{
    Loader loader = {arena, command, ARENA_NEW(arena, Origin, setting_count)};
    settings = (Settings){0};
    read_flags(&loader, argc, argv);
    read_variables(&loader);
    if (settings.config)
        read_file(&loader, settings.config);
    for (const Setting *s = setting_table; s < setting_table + setting_count; s++)
        if (s->fallback)
            apply(&loader, s, s->fallback, FROM_DEFAULT, s->name);
    loaded_origins = loader.origins;
}

void setting_assign(Arena *arena, const char *name, const char *text, Origin origin,
                    const char *where)
{
    apply(&(Loader){arena, .origins = loaded_origins}, setting_named(name), text, origin, where);
}

bool setting_was_given(const void *member)
{
    for (size_t i = 0; i < setting_count; i++)
        if ((const char *)&settings + setting_table[i].offset == member)
            return loaded_origins[i] > FROM_COMMAND;
    return false;
}

static const char *const feature_names[] = {
    [FEATURE_CORE] = "core",         [FEATURE_GRAPH] = "graph", [FEATURE_GRADIENTS] = "gradients",
    [FEATURE_SESSIONS] = "sessions", [FEATURE_UI] = "ui",
};

bool feature_enabled(Feature feature)
{
    return names_find(settings.disable, feature_names[feature]) < 0;
}

void feature_require(Feature feature, const char *what)
{
    if (!feature_enabled(feature))
        raise_error(ERR_FORBIDDEN,
                    settings.follows_triton
                        ? "%s is switched off under tritonserver; 'inferd serve' has %s"
                        : "%s is switched off by --disable %s",
                    what, feature_names[feature]);
}
