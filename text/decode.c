/* Tokens back to text. Each step of a decoder turns a list of strings into another. */
#include <stdlib.h>

#include "ir/support/utf8.h"
#include "text/aligned.h"
#include "text/tables.h"

#define REPLACEMENT_CHARACTER LITERAL("\xEF\xBF\xBD")

typedef struct {
    Work work;
    String *items;
    int count;
    Buffer buffer;
} Pieces;

/* A string is written into the one buffer, and then copied out. */
static Rewrite begin(Pieces *p, String from)
{
    return (Rewrite){&p->work, {from}, &p->buffer};
}

static String end(Rewrite *r)
{
    String text = rewrite_finish(r).text;
    if (r->written)
        text.bytes = arena_string(r->work->arena, text.bytes, text.length);
    return text;
}

static String replaced(Pieces *p, String text, const Pattern *pattern, String replacement)
{
    Rewrite r = begin(p, text);
    for (Search search = {pattern, text}; search_next(&p->work, &search);) {
        rewrite_keep(&r, search.start);
        r.read = search.end;
        rewrite_insert(&r, replacement);
    }
    return end(&r);
}

static String joined(Pieces *p, const String *items, int count, String separator)
{
    Rewrite r = begin(p, LITERAL(""));
    for (int i = 0; i < count; i++) {
        rewrite_insert(&r, i ? separator : (String){0});
        rewrite_insert(&r, items[i]);
    }
    return end(&r);
}

static String cleaned_up(Pieces *p, String text)
{
    static const char *const changes[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},     {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},   {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        Pattern pattern = {PATTERN_LITERAL, {changes[i][0], strlen(changes[i][0])}};
        text = replaced(p, text, &pattern, (String){changes[i][1], strlen(changes[i][1])});
    }
    return text;
}

static String stripped(String text, const DecodeStep *step)
{
    size_t size = step->text.length;
    for (int i = 0; i < step->most_leading && starts_with(text, step->text); i++)
        text = substring(text, size, text.length);
    for (int i = 0; i < step->most_trailing && text.length >= size &&
                    is_same(substring(text, text.length - size, text.length), step->text);
         i++)
        text.length -= size;
    return text;
}

/* A token that has a point which spells no byte stands for itself. */
static String bytes_spelled_by(Pieces *p, String text)
{
    char *bytes = arena_string(p->work.arena, text.bytes, text.length);
    size_t length = 0;
    for (size_t at = 0; at < text.length;) {
        int byte = byte_of_point(point_next(text.bytes, &at));
        if (byte < 0)
            return text;
        bytes[length++] = (char)byte;
    }
    return (String){bytes, length};
}

/* How many bytes of malformed text could have begun a character: one U+FFFD stands for them. */
static size_t malformed_length(String text)
{
    size_t length = MIN(text.length, 3);
    for (; length > 1; length--) {
        char completed[] = "\x80\x80\x80\x80";
        memcpy(completed, text.bytes, length);
        if (utf8_character(completed, 4) > length)
            break;
    }
    return length;
}

static String repaired(Pieces *p, String text)
{
    Rewrite r = begin(p, text);
    for (size_t at = 0, size; at < text.length; at += size) {
        if ((size = utf8_character(text.bytes + at, text.length - at)))
            continue;
        size = malformed_length(substring(text, at, text.length));
        rewrite_keep(&r, at);
        r.read += size;
        rewrite_insert(&r, REPLACEMENT_CHARACTER);
    }
    return end(&r);
}

/* Of a token such as <0x0A>, or -1. */
static int byte_named_by(String text)
{
    if (text.length != 6 || !starts_with(text, LITERAL("<0x")) || text.bytes[5] != '>')
        return -1;
    char digits[] = {text.bytes[3], text.bytes[4], '\0'};
    return strspn(digits, "0123456789ABCDEFabcdef") == 2 ? (int)strtol(digits, NULL, 16) : -1;
}

static void join_byte_tokens(Pieces *p)
{
    char *bytes = arena_buffer(p->work.arena, (size_t)p->count, 1);
    int kept = 0;
    for (int i = 0; i < p->count;) {
        int first = i;
        for (int byte; i < p->count && (byte = byte_named_by(p->items[i])) >= 0; i++)
            bytes[i] = (char)byte;
        String run = {bytes + first, (size_t)(i - first)};
        if (!run.length)
            p->items[kept++] = p->items[i++];
        else if (utf8_valid(run.bytes, run.length))
            p->items[kept++] = run;
        else
            for (; first < i; first++)
                p->items[kept++] = REPLACEMENT_CHARACTER;
    }
    p->count = kept;
}

static String decode_one(Pieces *p, const DecodeStep *step, int place)
{
    String text = p->items[place];
    switch (step->kind) {
    case DECODE_REPLACE:
        return replaced(p, text, &step->pattern, step->text);
    case DECODE_METASPACE:
        return replaced(p, text, &step->pattern, place ? LITERAL(" ") : step->text);
    case DECODE_WORD_ENDS:
        return replaced(p, text, &step->pattern, place < p->count - 1 ? LITERAL(" ") : LITERAL(""));
    case DECODE_WORD_PIECES:
        if (place && starts_with(text, step->text))
            return substring(text, step->text.length, text.length);
        return place ? joined(p, (String[]){LITERAL(" "), text}, 2, (String){0}) : text;
    case DECODE_STRIP:
        return stripped(text, step);
    case DECODE_CLEAN_UP:
        return cleaned_up(p, text);
    case DECODE_BYTE_LEVEL:
        return bytes_spelled_by(p, text);
    default:
        return text;
    }
}

static void decode_all(Pieces *p, const DecodeStep *step)
{
    int kept = 0;
    for (int i = 0; i < p->count; i++) {
        work_spend(&p->work, p->items[i].length + 1);
        String text = decode_one(p, step, i);
        if (!(step->kind == DECODE_DROP_EMPTY && !text.length) &&
            !(step->kind == DECODE_DROP_REPEATS && kept && is_same(text, p->items[kept - 1])))
            p->items[kept++] = text;
    }
    p->count = kept;
    if (step->kind == DECODE_BYTE_FALLBACK)
        join_byte_tokens(p);
    if (step->kind == DECODE_FUSE || step->kind == DECODE_BYTE_LEVEL) {
        p->items[0] = repaired(p, joined(p, p->items, p->count, (String){0}));
        p->count = 1;
    }
}

String tokenizer_decode(Arena *arena, const Tokenizer *t, const int32_t *ids, int count,
                        bool skips_special)
{
    Arena *scratch = arena_child(arena);
    Pieces p = {.items = ARENA_NEW(scratch, String, (size_t)count + 1)};
    size_t bytes = 0;
    for (int i = 0; i < count; i++) {
        String piece = tokenizer_piece(t, ids[i]);
        if (!piece.bytes || (skips_special && t->piece_flags[ids[i]] & PIECE_SPECIAL))
            continue;
        p.items[p.count++] = piece;
        bytes += piece.length + 1;
    }
    p.work = work_for(scratch, bytes);
    for (int i = 0; i < t->decoder.count; i++)
        decode_all(&p, &t->decoder.items[i]);
    String text = joined(&p, p.items, p.count, t->has_decoder ? LITERAL("") : LITERAL(" "));
    text.bytes = arena_string(arena, text.bytes, text.length);
    arena_free(scratch);
    return text;
}
