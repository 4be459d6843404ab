#include "server/models/locations.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "config/settings/settings.h"
#include "config/side/load.h"
#include "ir/support/string.h"
#include "ir/support/text_file.h"
#include "server/core/log.h"

enum { FINGERPRINT_DEPTH = 3 };

static Locations singles;
static VEC(const char *) folders; /* of any number of models */

static const char *join_path(Arena *arena, const char *folder, const char *name)
{
    return arena_printf(arena, "%s/%s", folder, name);
}

static bool is_directory(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static bool exists(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void close_folder(void *folder)
{
    closedir(folder);
}

Names list_folder(Arena *arena, const char *path, bool needed)
{
    Arena *while_open = arena_child(arena);
    DIR *folder = opendir(path);
    require(folder || !needed, "%s: %s", path, strerror(errno));
    if (!folder)
        return (Names){0};
    arena_defer(while_open, close_folder, folder);
    VEC(const char *) names = {0};
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            vec_push(arena, &names, arena_printf(arena, "%s", entry->d_name));
    arena_free(while_open);
    if (names.count > 1)
        qsort(names.items, (size_t)names.count, sizeof(const char *), compare_names);
    return (Names){names.items, names.count};
}

static bool parse_version(const char *name, int64_t *version)
{
    return parse_count(name, version) && *version < INT64_MAX && (name[0] != '0' || !name[1]);
}

static int compare_versions(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

static Int64s list_versions(Arena *arena, const char *path, bool needed)
{
    Names names = list_folder(arena, path, needed);
    Int64s versions = {0};
    int64_t version;
    for (int i = 0; i < names.count; i++)
        if (parse_version(names.items[i], &version) &&
            is_directory(join_path(arena, path, names.items[i])))
            vec_push(arena, &versions, version);
    if (versions.count > 1)
        qsort(versions.items, (size_t)versions.count, sizeof(int64_t), compare_versions);
    return versions;
}

static bool has_config(Arena *arena, const char *path)
{
    return exists(join_path(arena, path, "config.pbtxt"));
}

/* A repository may name a model "1", so a numbered folder alone proves nothing here. */
static bool is_one_model(Arena *arena, const char *path)
{
    Int64s versions = list_versions(arena, path, false);
    for (int i = 0; i < versions.count; i++)
        if (exists(arena_printf(arena, "%s/%" PRId64 "/model.onnx", path, versions.items[i])))
            return true;
    return has_config(arena, path);
}

static size_t stem_length(const char *name)
{
    size_t length = strlen(name), suffix = strlen(".onnx");
    return length > suffix && strcasecmp(name + length - suffix, ".onnx") == 0 ? length - suffix
                                                                               : length;
}

static const char *name_of_path(Arena *arena, const char *path)
{
    char resolved[PATH_MAX];
    const char *name = basename(path);
    if ((!*name || *name == '.') && is_directory(path) && realpath(path, resolved))
        name = basename(resolved);
    return arena_string(arena, name, stem_length(name));
}

static const char *model_file_in(Arena *arena, const char *path)
{
    static const char *const places[] = {"model.onnx", "onnx/model.onnx"};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (exists(join_path(arena, path, places[i])))
            return join_path(arena, path, places[i]);
    return NULL;
}

const char *model_file_of(Arena *arena, const char *path)
{
    const char *file = is_directory(path) ? model_file_in(arena, path) : path;
    require(file, "%s has no model.onnx and no onnx/model.onnx; name the ONNX file itself%s", path,
            has_config(arena, path) ? ", as only a server reads config.pbtxt" : "");
    return file;
}

/* Hugging Face's cache keeps a repository as models--OWNER--NAME/snapshots/COMMIT. */
static const char *name_of_folder(Arena *arena, const char *path)
{
    char resolved[PATH_MAX];
    require(realpath(path, resolved), "%s: %s", path, strerror(errno));
    char *above = strrchr(resolved, '/');
    *above = '\0';
    if (strcmp(basename(resolved), "snapshots") != 0)
        return name_of_path(arena, path);
    *strrchr(resolved, '/') = '\0';
    const char *name = basename(resolved);
    if (strncmp(name, "models--", strlen("models--")) != 0)
        return name_of_path(arena, path);
    for (const char *dashes; (dashes = strstr(name, "--"));)
        name = dashes + 2;
    return arena_printf(arena, "%s", name);
}

static void scan_folder(Arena *arena, const char *folder, Locations *found);

/* A folder that could already be served in another way keeps that meaning. */
static bool is_model_folder(Arena *arena, const Location *location)
{
    const char *path = location->path;
    if (!location->is_folder || !model_file_in(arena, path) || is_one_model(arena, path))
        return false;
    if (location->renamed)
        return list_versions(arena, path, false).count == 0;
    Locations inside = {0};
    scan_folder(arena, path, &inside);
    return inside.count == 0;
}

/* Without -q, "$(hf download ...)" has a line of success before the folder. */
static const char *without_download_report(const char *text)
{
    static const char label[] = "\n  path: ";
    const char *found = strstr(text, label);
    return found && !exists(text) ? found + strlen(label) : text;
}

static void add_location(Arena *arena, const char *text)
{
    text = without_download_report(text);
    Location location = {.path = text};
    size_t name_length = strcspn(text, "=/");
    require(!strstr(text, "://"), "%s: models are read from local files only", text);
    if (text[name_length] == '=' && name_length > 0 && !exists(text))
        location = (Location){arena_string(arena, text, name_length), text + name_length + 1,
                              .renamed = true};
    location.is_folder = is_directory(location.path);
    if (is_model_folder(arena, &location)) {
        vec_push(arena, &singles,
                 (Location){location.renamed ? location.name : name_of_folder(arena, location.path),
                            model_file_of(arena, location.path), .renamed = location.renamed});
        return;
    }
    if (location.is_folder && !location.renamed && !is_one_model(arena, location.path)) {
        vec_push(arena, &folders, location.path);
        return;
    }
    location.name = location.renamed ? location.name : name_of_path(arena, location.path);
    require(*location.name, "'%s' is not a model file or a folder of models", text);
    vec_push(arena, &singles, location);
}

void locations_set(Arena *arena, Names operands, Names more)
{
    for (int i = 0; i < operands.count; i++)
        add_location(arena, operands.items[i]);
    for (int i = 0; i < more.count; i++)
        add_location(arena, more.items[i]);
}

static void scan_folder(Arena *arena, const char *folder, Locations *found)
{
    Names names = list_folder(arena, folder, true);
    for (int i = 0; i < names.count; i++) {
        const char *name = names.items[i], *path = join_path(arena, folder, name);
        if (!is_directory(path)) {
            if (name[stem_length(name)])
                vec_push(arena, found, (Location){name_of_path(arena, path), path});
        } else if (has_config(arena, path) || list_versions(arena, path, false).count > 0) {
            vec_push(arena, found, (Location){name, path, true});
        }
    }
}

Locations locations_scan(Arena *arena)
{
    Locations found = {0};
    for (int i = 0; i < singles.count; i++)
        vec_push(arena, &found, singles.items[i]);
    for (int i = 0; i < folders.count; i++)
        scan_folder(arena, folders.items[i], &found);
    Dict by_name = {0};
    for (Location *location = found.items; location && location < found.items + found.count;
         location++) {
        const Location *other = dict_get(&by_name, location->name);
        require(!other, "%s and %s are both named '%s'; rename one, or give it as NAME=FILE",
                other->path, location->path, location->name);
        dict_put(arena, &by_name, location->name, location);
    }
    return found;
}

const char *locations_hint(Arena *arena)
{
    for (int i = 0; i < folders.count; i++) {
        const char *folder = folders.items[i];
        Locations variants = {0};
        if (is_directory(join_path(arena, folder, "onnx")))
            scan_folder(arena, join_path(arena, folder, "onnx"), &variants);
        if (variants.count > 0)
            return arena_printf(arena, "; choose a file, as in NAME=%s", variants.items[0].path);
        if (exists(join_path(arena, folder, "config.json")))
            return arena_printf(
                arena, "; to export %s, run: optimum-cli export onnx --model %s NEW_FOLDER", folder,
                folder);
    }
    return "";
}

Names location_side_folders(Arena *arena, const Location *location, int64_t version)
{
    return side_folders(
        arena, location->is_folder
                   ? arena_printf(arena, "%s/%" PRId64 "/model.onnx", location->path, version)
                   : location->path);
}

const char *location_config_path(Arena *arena, const Location *location)
{
    if (!location->is_folder)
        return NULL;
    const char *chosen =
        settings.model_config_name
            ? arena_printf(arena, "%s/configs/%s.pbtxt", location->path, settings.model_config_name)
            : "";
    return exists(chosen)                      ? chosen
           : has_config(arena, location->path) ? join_path(arena, location->path, "config.pbtxt")
                                               : NULL;
}

static bool has_version(Int64s versions, int64_t version)
{
    for (int i = 0; i < versions.count; i++)
        if (versions.items[i] == version)
            return true;
    return false;
}

Int64s location_versions(Arena *arena, const Location *location, const ModelConfig *config)
{
    Int64s present = {0}, chosen = {0};
    if (location->is_folder)
        present = list_versions(arena, location->path, true);
    /* An ensemble's version folder is empty, and git keeps none such. */
    if (!location->is_folder || (present.count == 0 && config->steps.count > 0))
        vec_push(arena, &present, 1);
    require(present.count > 0, "%s has no version folder, such as 1/%s", location->path,
            config->filename);
    Int64s specific = config->specific_versions;
    for (int i = 0; i < present.count; i++) {
        bool is_latest = present.count - i <= config->latest_count;
        if (config->version_policy == VERSIONS_ALL || has_version(specific, present.items[i]) ||
            (config->version_policy == VERSIONS_LATEST && is_latest))
            vec_push(arena, &chosen, present.items[i]);
    }
    for (int i = 0; i < specific.count; i++) {
        if (has_version(present, specific.items[i]))
            continue;
        const char *problem = arena_printf(
            arena, "version_policy asks for version %" PRId64 ", which %s does not have",
            specific.items[i], location->path);
        require(chosen.count > 0, "%s", problem);
        log_line(LOG_ERROR, "model '%s': %s", location->name, problem);
    }
    require(chosen.count > 0, "version_policy picks no version");
    return chosen;
}

const char *location_model_path(Arena *arena, const Location *location, const ModelConfig *config,
                                int64_t version)
{
    if (!location->is_folder)
        return location->path;
    const char *path =
        arena_printf(arena, "%s/%" PRId64 "/%s", location->path, version, config->filename);
    return is_directory(path) ? join_path(arena, path, "model.onnx") : path;
}

static void mix_path(Arena *arena, Fingerprint *print, uint64_t *hash, const char *path, int depth)
{
    struct stat info;
    bool is_there = stat(path, &info) == 0;
    if (strcmp(basename(path), ADAPTERS_FOLDER) == 0 && (!is_there || S_ISDIR(info.st_mode)))
        hash = &print->adapters;
    *hash = hash_bytes(*hash, path, strlen(path));
    if (is_there && !S_ISDIR(info.st_mode)) {
        int64_t facts[] = {(int64_t)info.st_ino, info.st_size,        info.st_mtim.tv_sec,
                           info.st_mtim.tv_nsec, info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
        *hash = hash_bytes(*hash, facts, sizeof facts);
        return;
    }
    Names names = is_there && depth > 0 ? list_folder(arena, path, false) : (Names){0};
    for (int i = 0; i < names.count; i++)
        mix_path(arena, print, hash, join_path(arena, path, names.items[i]), depth - 1);
}

uint64_t path_fingerprint(Arena *arena, const char *path)
{
    Fingerprint print = {0};
    mix_path(arena, &print, &print.model, path, 0);
    return print.model;
}

Fingerprint location_fingerprint(Arena *arena, const Location *location, int64_t version)
{
    /* Exporters give external data one of these names. */
    static const char *const suffixes[] = {"", ".data", "_data"};
    Fingerprint print = {0};
    for (size_t i = 0; !location->is_folder && i < COUNT_OF(suffixes); i++)
        mix_path(arena, &print, &print.model,
                 arena_printf(arena, "%s%s", location->path, suffixes[i]), 0);
    Names beside = location->is_folder
                       ? (Names){0}
                       : side_watched_paths(arena, side_folders(arena, location->path));
    for (int i = 0; i < beside.count; i++)
        mix_path(arena, &print, &print.model, beside.items[i], 1);
    Names names = location->is_folder ? list_folder(arena, location->path, false) : (Names){0};
    for (int i = 0; i < names.count; i++) {
        int64_t number;
        if (version == ALL_VERSIONS || !parse_version(names.items[i], &number) || number == version)
            mix_path(arena, &print, &print.model, join_path(arena, location->path, names.items[i]),
                     FINGERPRINT_DEPTH);
    }
    return print;
}
