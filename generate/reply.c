/* Each stop string is sought as Knuth, Morris and Pratt do it. What is held back is always the
 * start of one of them, so it is never copied. */
#include "generate/reply.h"

#include <string.h>

#include "ir/support/stop.h"
#include "text/decode.h"
#include "text/points.h"
#include "text/work.h"

typedef struct {
    String text;
    size_t matched;
    uint32_t *fallbacks; /* for each length of a match, the next shorter one that it ends with */
} StopSearch;

struct ReplyText {
    TextStream *stream;
    StopSearch *searches;
    int search_count;
    String held;
    bool has_stopped;
    Work work;
    Room room; /* for what is returned */
};

static size_t extend_match(const StopSearch *search, size_t matched, char byte)
{
    while (matched && search->text.bytes[matched] != byte)
        matched = search->fallbacks[matched];
    return matched + (search->text.bytes[matched] == byte);
}

static StopSearch search_for(Arena *arena, String text)
{
    require(text.length <= UINT32_MAX, "a stop string is too long");
    StopSearch search = {text, .fallbacks = ARENA_NEW(arena, uint32_t, text.length)};
    for (size_t length = 2; length < text.length; length++) {
        stop_check(1);
        search.fallbacks[length] =
            (uint32_t)extend_match(&search, search.fallbacks[length - 1], text.bytes[length - 1]);
    }
    return search;
}

ReplyText *reply_text_new(Arena *arena, const ReplySpec *spec)
{
    ReplyText *reply = ARENA_NEW(arena, ReplyText, 1);
    *reply = (ReplyText){text_stream_new(arena, spec->tokenizer),
                         ARENA_NEW(arena, StopSearch, spec->stop_count), spec->stop_count,
                         .held = LITERAL(""), .work = {arena}};
    for (int i = 0; i < spec->stop_count; i++)
        reply->searches[i] = search_for(arena, spec->stops[i]);
    for (int i = 0; i < spec->prompt_length; i++)
        text_stream_add(reply->stream, spec->prompt[i]);
    return reply;
}

/* Afterwards it holds the longest stop string that is complete, or else the longest start of one.
 */
static void read_byte(ReplyText *reply, char byte)
{
    reply->held.length = 0;
    for (int i = 0; i < reply->search_count; i++) {
        StopSearch *search = &reply->searches[i];
        search->matched = extend_match(search, search->matched, byte);
        bool is_complete = search->matched == search->text.length;
        if (is_complete == reply->has_stopped ? search->matched > reply->held.length : is_complete)
            reply->held = substring(search->text, 0, search->matched);
        reply->has_stopped |= is_complete;
    }
}

static String certain_text(ReplyText *reply, String text, bool is_last)
{
    String before = reply->held;
    size_t read = 0;
    while (read < text.length && !reply->has_stopped)
        read_byte(reply, text.bytes[read++]);
    if (is_last && !reply->has_stopped)
        reply->held.length = 0;
    size_t length = before.length + read - reply->held.length, old = MIN(before.length, length);
    char *bytes = room_for(&reply->work, &reply->room, length + 1, 1);
    memcpy(bytes, before.bytes, old);
    memcpy(bytes + old, text.bytes, length - old);
    return (String){bytes, length};
}

String reply_text_add(ReplyText *reply, int32_t id)
{
    return certain_text(reply, text_stream_add(reply->stream, id), false);
}

String reply_text_finish(ReplyText *reply)
{
    return certain_text(reply, text_stream_finish(reply->stream), true);
}

bool reply_text_has_stopped(const ReplyText *reply)
{
    return reply->has_stopped;
}
