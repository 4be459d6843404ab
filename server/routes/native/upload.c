#include "server/routes/native/upload.h"

#include <string.h>
#include <strings.h>

#include "ir/support/formats.h"
#include "server/codec/rows.h"
#include "server/http/form.h"

static bool starts_with(const char *text, const char *start)
{
    return text && strncasecmp(text, start, strlen(start)) == 0;
}

static bool ends_with(const char *text, const char *end)
{
    return text && strlen(text) >= strlen(end) &&
           strcasecmp(text + strlen(text) - strlen(end), end) == 0;
}

static bool is_csv_type(const char *type)
{
    return starts_with(type, "text/csv") || starts_with(type, "text/tab-separated-values");
}

static bool is_image(String bytes, const char *type)
{
    const Format *format = format_of(bytes.bytes, bytes.length);
    return (format && ends_with(format->name, " image")) || starts_with(type, "image/");
}

/* What does not read as its type stays a string, which the field's reader then refuses. */
static json_t *option_value(const char *type, const char *text)
{
    json_t *value = strstr(type, "string") ? NULL : json_loads(text, JSON_DECODE_ANY, NULL);
    return value ? value : json_text(text);
}

static bool find_spec(const char *specs, const char *name, FieldSpec *spec)
{
    while (field_spec_next(&specs, spec))
        if (strcmp(spec->name, name) == 0)
            return true;
    return false;
}

static void add_option(const Route *route, json_t *options, const char *name, const char *text)
{
    field_check_known(name, arena_printf(json_arena(), "%s text", route->query), "the form");
    FieldSpec spec;
    find_spec(route->query, name, &spec);
    if (*spec.type == '[' && !json_object_get(options, name))
        json_put(options, name, json_array());
    if (*spec.type == '[')
        json_add(json_object_get(options, name), option_value(spec.type, text));
    else
        json_put(options, name, option_value(spec.type, text));
}

static void add_part(const Route *route, Upload *upload, json_t *options, const FormPart *part)
{
    if (strcmp(part->name, "background") == 0 &&
        find_spec(route->body, part->name, &(FieldSpec){0})) {
        require(!upload->background.bytes, "the form has more than one background");
        upload->background = part->bytes;
    } else if (is_csv_type(part->content_type) || ends_with(part->filename, ".csv") ||
               ends_with(part->filename, ".tsv")) {
        require(!upload->csv.bytes, "the form has more than one CSV file");
        upload->csv = part->bytes;
    } else if (strcmp(part->name, "text") == 0) {
        vec_push(json_arena(), &upload->texts, (TextItem){part->bytes});
    } else if (part->filename || is_image(part->bytes, part->content_type)) {
        vec_push(json_arena(), &upload->images, (ImageItem){part->bytes, part->filename});
    } else {
        require(!starts_with(part->name, "image") && !starts_with(part->name, "file"),
                "the form's field '%.200s' is not a file; with curl, put @ before the path",
                part->name);
        add_option(route, options, part->name, part->bytes.bytes);
    }
}

static void refuse_slips_of_curl(String body, const char *type)
{
    static const char *const endings[] = {".jpg", ".jpeg", ".png", ".webp", ".csv", ".tsv"};
    if (strcspn(body.bytes, "\r\n") < body.length)
        return;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        require(!ends_with(body.bytes, endings[i]) || *body.bytes == '@' || strchr(body.bytes, ','),
                "the body is the name of a file; with curl, put @ before the path");
    require((unsigned char)*body.bytes < 0x80 || !is_image(body, type),
            "the image has lost its zero bytes and line ends; with curl, use --data-binary and "
            "not -d");
}

const Upload *request_upload(Request *request)
{
    String body = {request->body, request->body_length};
    const char *type = *body.bytes == '{' ? NULL : request_header(request, "Content-Type");
    if (*body.bytes != '{')
        refuse_slips_of_curl(body, type);
    bool is_form = starts_with(type, "multipart/form-data");
    if (*body.bytes == '{' || !(is_form || is_csv_type(type) || is_image(body, type))) {
        if (request->query.count > 0)
            request_json(request); /* if it is not JSON either, that is the cause */
        require(request->query.count == 0,
                "the query has '%.200s', but a JSON body has its options inside it",
                request->query.items[0].name);
        return NULL;
    }
    Upload *upload = ARENA_NEW(json_arena(), Upload, 1);
    json_t *options = json_object();
    for (int i = 0; i < request->query.count; i++)
        add_option(request->route, options, request->query.items[i].name,
                   request->query.items[i].value);
    if (is_csv_type(type))
        upload->csv = body;
    else if (!is_form)
        vec_push(json_arena(), &upload->images, (ImageItem){body});
    const FormPart *part = is_form ? form_parts(&request->job.arena, type, body) : NULL;
    for (; part; part = part->next)
        add_part(request->route, upload, options, part);
    size_t length;
    char *text = document_write(options, 1, &length);
    text[length] = '\0';
    upload->options = document_parse(text, length);
    return upload;
}

Items upload_items(const Upload *upload, const Task *task)
{
    int kinds = (upload->images.count > 0) + (upload->texts.count > 0) + !!upload->csv.bytes;
    require(kinds == 1, "a form holds image files, one CSV file or 'text' fields, and this has %s",
            kinds ? "more than one of those kinds" : "none");
    task_require_items(task, upload->csv.bytes     ? ITEM_ROW
                             : upload->texts.count ? ITEM_TEXT
                                                   : ITEM_IMAGE);
    if (upload->csv.bytes)
        return rows_from_csv(upload->csv, task);
    return upload->texts.count
               ? (Items){ITEM_TEXT, upload->texts.count, .texts = upload->texts.items}
               : (Items){ITEM_IMAGE, upload->images.count, .images = upload->images.items};
}
