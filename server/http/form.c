#include "server/http/form.h"

#include <microhttpd.h>
#include <string.h>

enum { READER_BUFFER_BYTES = 32 << 10 };

typedef struct {
    Arena *arena;
    FormPart *first, *last;
    char *next; /* in one buffer for all, where a boundary has left room for each part's NUL */
    bool failed;
    Error error;
} Form;

typedef struct {
    Form *form;
    const char *name, *filename, *content_type;
} Opening;

static const char *copied(Arena *arena, const char *text)
{
    return text ? arena_string(arena, text, strlen(text)) : NULL;
}

static void open_part(void *context)
{
    const Opening *opening = context;
    Form *form = opening->form;
    require(opening->name, "a part of the form has no name");
    FormPart *part = ARENA_NEW(form->arena, FormPart, 1);
    *part = (FormPart){copied(form->arena, opening->name),
                       copied(form->arena, opening->filename),
                       copied(form->arena, opening->content_type),
                       {++form->next}};
    *(form->last ? &form->last->next : &form->first) = part;
    form->last = part;
}

static enum MHD_Result take_bytes(void *context, enum MHD_ValueKind kind, const char *name,
                                  const char *filename, const char *content_type,
                                  const char *encoding, const char *bytes, uint64_t offset,
                                  size_t length)
{
    (void)kind, (void)encoding;
    Form *form = context;
    if (offset == 0)
        form->failed =
            !attempt(open_part, &(Opening){form, name, filename, content_type}, &form->error);
    if (form->failed)
        return MHD_NO;
    form->next = mempcpy(form->next, bytes, length);
    form->last->bytes.length += length;
    *form->next = '\0';
    return MHD_YES;
}

const FormPart *request_form(Request *request)
{
    Arena *arena = &request->job.arena;
    Form form = {arena, .next = arena_buffer(arena, request->body_length + 2, 1)};
    struct MHD_PostProcessor *reader =
        MHD_create_post_processor(request->connection, READER_BUFFER_BYTES, take_bytes, &form);
    require(reader, "the Content-Type of a form needs a boundary of two characters or more");
    bool is_whole = MHD_post_process(reader, request->body, request->body_length) == MHD_YES;
    is_whole &= MHD_destroy_post_processor(reader) == MHD_YES;
    if (form.failed)
        raise_again(&form.error);
    require(is_whole, "the form is malformed, or ends before its last boundary");
    return form.first;
}
