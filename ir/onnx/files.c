#include "ir/onnx/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void close_file(void *context)
{
    close(((File *)context)->descriptor);
}

static const File *open_regular(Arena *arena, const char *path, int flags, const char *what)
{
    File *file = ARENA_NEW(arena, File, 1);
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | flags);
    require(file->descriptor >= 0, "cannot open %s: %s", what, strerror(errno));
    arena_defer(arena, close_file, file);
    struct stat status;
    require(fstat(file->descriptor, &status) == 0, "cannot read %s: %s", what, strerror(errno));
    require(S_ISREG(status.st_mode), "%s is %s", what,
            S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
    file->size = (size_t)status.st_size;
    return file;
}

const File *file_open(Arena *arena, const char *path)
{
    return open_regular(arena, path, 0, "the file");
}

const File *file_open_named(Arena *arena, const char *path)
{
    return open_regular(arena, path, 0, path);
}

static const char *resolve(Arena *arena, const char *path, const char *what)
{
    char resolved[PATH_MAX];
    require(realpath(path, resolved), "cannot open %s: %s", what, strerror(errno));
    return arena_string(arena, resolved, strlen(resolved));
}

static const char *folder_of(Arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? arena_string(arena, path, (size_t)(slash - path) + (slash == path)) : ".";
}

static bool is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || length == 1);
}

/* With each "name/.." taken out, as onnx reads it. NULL if a ".." leads above the start. */
static const char *without_detours(Arena *arena, const char *location)
{
    char *path = arena_zeroed(arena, strlen(location) + 2, 1), *end = path;
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && memcmp(part, "..", 2) == 0) {
            if (end == path)
                return NULL;
            while (*--end != '/')
                ;
        } else if (length != 1 || *part != '.') {
            *end++ = '/';
            memcpy(end, part, length);
            end += length;
        }
        part += length;
    }
    *end = '\0';
    return path;
}

const File *file_open_beside(Arena *arena, const char *model_path, const char *location)
{
    const char *what = arena_printf(arena, "external data '%.500s'", location);
    require(model_path, "%s needs a model that is a file", what);
    const char *inside = without_detours(arena, location);
    require(location[0] && location[0] != '/' && inside,
            "%s is refused: it must be a relative path inside the model's folder", what);
    const char *folder = resolve(arena, folder_of(arena, model_path), what);
    const char *linked_folder = folder_of(arena, resolve(arena, model_path, what));
    const char *path = resolve(arena, arena_printf(arena, "%s%s", folder, inside), what);
    require(is_within(path, folder) || is_within(path, linked_folder),
            "%s is refused: it is a link to a place outside the model's folder", what);
    return open_regular(arena, path, O_NOFOLLOW, what);
}

void file_read(const File *file, size_t offset, void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t got =
            pread(file->descriptor, (char *)bytes + done, length - done, (off_t)(offset + done));
        require(got != 0, "the file was truncated while it was being read");
        require(got > 0 || errno == EINTR, "cannot read the file: %s", strerror(errno));
        done += got > 0 ? (size_t)got : 0;
    }
}

String file_read_all(Arena *arena, const char *path)
{
    const File *file = file_open(arena, path);
    char *bytes = arena_buffer(arena, file->size, 1);
    file_read(file, 0, bytes, file->size);
    return (String){bytes, file->size};
}
