/* The web page at /, whose files (server/ui/) are part of the binary. */
#include <string.h>

#include "server/http/route.h"

typedef struct {
    const char *name, *start, *end;
} PageFile;

/* mk/compile.mk gives PAGE_FILES, the names of the files. For each one the assembler makes a
 * PageFile, and after them an empty one. */
__asm__(".pushsection .data.rel.ro, \"aw\"\n"
        ".balign 8\n"
        ".globl page_files\n"
        "page_files:\n"
        ".irp name, " PAGE_FILES "\n"
        ".dc.a 1f, 2f, 3f\n"
        ".pushsection .rodata\n"
        "1: .asciz \"\\name\"\n"
        "2: .incbin \"server/ui/\\name\"\n"
        "3:\n"
        ".popsection\n"
        ".endr\n"
        ".dc.a 0, 0, 0\n"
        ".popsection");
extern const PageFile page_files[];

/* The page may load and call nothing but this daemon, and no string can become markup or code. */
static const char policy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

static const char *content_type_of(const char *name)
{
    static const NamedText types[] = {{".html", "text/html; charset=utf-8"},
                                      {".css", "text/css; charset=utf-8"},
                                      {".js", "text/javascript; charset=utf-8"},
                                      {".svg", "image/svg+xml"}};
    const char *extension = strrchr(name, '.');
    for (size_t i = 0; extension && i < COUNT_OF(types); i++)
        if (strcmp(extension, types[i].name) == 0)
            return types[i].value;
    return "application/octet-stream";
}

static void reply_file(Request *request, const char *name)
{
    const PageFile *file = page_files;
    while (file->name && strcmp(file->name, name) != 0)
        file++;
    if (!file->name)
        raise_error(ERR_NOT_FOUND, "the page has no file '%.200s'", name);
    reply_header(request, "Content-Security-Policy", policy);
    reply_header(request, "Cache-Control", "no-cache");
    reply_bytes(request, content_type_of(name), file->start, (size_t)(file->end - file->start));
}

static void get_page(Request *request)
{
    reply_file(request, "index.html");
}

static void get_file(Request *request)
{
    reply_file(request, request_parameter(request, "file"));
}

static const Route routes[] = {
    {"GET", "/", get_page, ROUTE_IMMEDIATE, FEATURE_UI, .open = true, .lenient = true,
     .reply_type = "text/html", .summary = "The web page"},
    {"GET", "/ui/{file}", get_file, ROUTE_IMMEDIATE, FEATURE_UI, .open = true, .lenient = true,
     .reply_type = "*/*", .summary = "A script, style sheet or image of the web page"},
};

ROUTE_GROUP(routes, .tag = "page")
