/* Each step of a decoder turns a list of pieces into another. Here a piece goes through all the
 * steps as soon as it comes. One that is made of many tokens goes in parts, of which all but the
 * last are open, and a step holds back what a later part could change. */
#include "text/decode.h"

#include <stdlib.h>

#include "ir/support/utf8.h"
#include "text/aligned.h"
#include "text/tables.h"

#define NOTHING LITERAL("")
#define SPACE LITERAL(" ")
#define REPLACEMENT_CHARACTER LITERAL("\xEF\xBF\xBD")

typedef struct {
    Buffer buffer;
    size_t length;
} Held;

/* A step and what it remembers. After the last comes one without a step, which holds the text. */
typedef struct {
    const DecodeStep *step;
    Held unread; /* of the piece that is coming */
    Held owed;   /* of those before: bytes, a word's end, or the last piece, to see it repeated */
    bool is_past_first;
    int stripped;                                   /* from the start of this piece */
    enum { RUN_NONE, RUN_OPEN, RUN_MALFORMED } run; /* of byte tokens */
} Stage;

struct TextStream {
    const Tokenizer *tokenizer;
    bool skips_special, waits_for_runs;
    Work work;
    Arena *scratch; /* for one token */
    Buffer buffer;
    Stage *stages;
};

static String held_text(const Held *held)
{
    return held->length ? (String){held->buffer.bytes, held->length} : NOTHING;
}

static void hold(TextStream *s, Held *held, String text)
{
    Rewrite r = {&s->work, .to = &held->buffer, .written = held->length};
    rewrite_put(&r, text, (Span){0});
    held->length = r.written;
}

/* What is held, and then `more`. It lasts until something else is held there. */
static String release(TextStream *s, Held *held, String more)
{
    if (!held->length)
        return more;
    hold(s, held, more);
    String text = held_text(held);
    held->length = 0;
    return text;
}

/* A string is written into the one buffer, and then copied out. */
static Rewrite begin(TextStream *s, String from)
{
    return (Rewrite){&s->work, {from}, &s->buffer};
}

static String end(TextStream *s, Rewrite *r)
{
    String text = rewrite_finish(r).text;
    if (r->written)
        text.bytes = arena_string(s->scratch, text.bytes, text.length);
    return text;
}

static String replaced(TextStream *s, String text, const Pattern *pattern, String replacement)
{
    Rewrite r = begin(s, text);
    for (Search search = {pattern, text}; search_next(&s->work, &search);) {
        rewrite_keep(&r, search.start);
        r.read = search.end;
        rewrite_insert(&r, replacement);
    }
    return end(s, &r);
}

static String after_space(TextStream *s, String text)
{
    Rewrite r = begin(s, text);
    rewrite_insert(&r, SPACE);
    return end(s, &r);
}

static String cleaned_up(TextStream *s, String text)
{
    static const char *const changes[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},     {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},   {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        Pattern pattern = {PATTERN_LITERAL, {changes[i][0], strlen(changes[i][0])}};
        text = replaced(s, text, &pattern, (String){changes[i][1], strlen(changes[i][1])});
    }
    return text;
}

/* A token that has a point which spells no byte stands for itself. */
static String bytes_spelled_by(TextStream *s, String text)
{
    char *bytes = arena_string(s->scratch, text.bytes, text.length);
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

static String repaired(TextStream *s, String text)
{
    Rewrite r = begin(s, text);
    for (size_t at = 0, size; at < text.length; at += size) {
        if ((size = utf8_character(text.bytes + at, text.length - at)))
            continue;
        size = malformed_length(substring(text, at, text.length));
        rewrite_keep(&r, at);
        r.read += size;
        rewrite_insert(&r, REPLACEMENT_CHARACTER);
    }
    return end(s, &r);
}

/* Of a token such as <0x0A>, or -1. */
static int byte_named_by(String text)
{
    if (text.length != 6 || !starts_with(text, LITERAL("<0x")) || text.bytes[5] != '>')
        return -1;
    char digits[] = {text.bytes[3], text.bytes[4], '\0'};
    return strspn(digits, "0123456789ABCDEFabcdef") == 2 ? (int)strtol(digits, NULL, 16) : -1;
}

/* How many bytes at the end begin a character that more could finish. */
static size_t unfinished_length(String text)
{
    for (size_t length = 1; length <= MIN(text.length, 3); length++) {
        String tail = substring(text, text.length - length, text.length);
        if (is_continuation(tail.bytes[0]))
            continue;
        bool can_lead = is_within((uint8_t)tail.bytes[0], 0xC2, 0xF4);
        return can_lead && point_size(tail.bytes[0]) > length && malformed_length(tail) == length
                   ? length
                   : 0;
    }
    return 0;
}

static String without_leading(String text, const DecodeStep *step, int *stripped)
{
    for (; *stripped < step->most_leading && starts_with(text, step->text); ++*stripped)
        text = substring(text, step->text.length, text.length);
    if (text.length)
        *stripped = step->most_leading;
    return text;
}

static String without_trailing(String text, const DecodeStep *step)
{
    size_t size = step->text.length;
    for (int i = 0; i < step->most_trailing && text.length >= size &&
                    is_same(substring(text, text.length - size, text.length), step->text);
         i++)
        text.length -= size;
    return text;
}

/* What a step makes of a piece that is not the last, whatever the others are. */
static String rewritten(TextStream *s, const DecodeStep *step, String text, bool is_past_first)
{
    switch (step->kind) {
    case DECODE_REPLACE:
        return replaced(s, text, &step->pattern, step->text);
    case DECODE_METASPACE:
        return replaced(s, text, &step->pattern, is_past_first ? SPACE : step->text);
    case DECODE_WORD_ENDS:
        return replaced(s, text, &step->pattern, SPACE);
    case DECODE_WORD_PIECES:
        if (is_past_first && starts_with(text, step->text))
            return substring(text, step->text.length, text.length);
        return is_past_first ? after_space(s, text) : text;
    case DECODE_STRIP:
        return without_trailing(without_leading(text, step, &(int){0}), step);
    case DECODE_CLEAN_UP:
        return cleaned_up(s, text);
    case DECODE_BYTE_LEVEL:
        return bytes_spelled_by(s, text);
    default:
        return text;
    }
}

/* Then it makes the same of a piece's parts as of the whole. */
static bool goes_by_character(const DecodeStep *step)
{
    return (step->kind == DECODE_REPLACE || step->kind == DECODE_METASPACE) &&
           step->pattern.kind == PATTERN_LITERAL && point_count(step->pattern.literal) == 1;
}

/* It recurses once for each step, of at most MOST_STEPS. */
static void feed(TextStream *s, Stage *stage, String text, bool is_open);

static void strip_part(TextStream *s, Stage *stage, String text, bool is_open)
{
    text = without_leading(text, stage->step, &stage->stripped);
    if (!is_open) {
        stage->stripped = 0;
        feed(s, stage + 1, without_trailing(release(s, &stage->unread, text), stage->step), false);
        return;
    }
    String certain = without_trailing(text, stage->step);
    if (certain.length)
        feed(s, stage + 1, release(s, &stage->unread, certain), true);
    hold(s, &stage->unread, substring(text, certain.length, text.length));
}

static void end_word(TextStream *s, Stage *stage, String ending)
{
    if (stage->is_past_first)
        feed(s, stage + 1,
             replaced(s, release(s, &stage->owed, NOTHING), &stage->step->pattern, ending), false);
}

/* A suffix becomes a space only once another piece has come. */
static void take_word_piece(TextStream *s, Stage *stage, String text)
{
    end_word(s, stage, SPACE);
    Search search = {&stage->step->pattern, text};
    size_t certain = search_next(&s->work, &search) ? search.start : text.length;
    feed(s, stage + 1, substring(text, 0, certain), true);
    hold(s, &stage->owed, substring(text, certain, text.length));
}

static void take_spelled_bytes(TextStream *s, Stage *stage, String text)
{
    String bytes = release(s, &stage->owed, bytes_spelled_by(s, text));
    size_t certain = bytes.length - unfinished_length(bytes);
    feed(s, stage + 1, repaired(s, substring(bytes, 0, certain)), true);
    char rest[3];
    memcpy(rest, bytes.bytes + certain, bytes.length - certain);
    hold(s, &stage->owed, (String){rest, bytes.length - certain});
}

/* A run of byte tokens is one piece, or a U+FFFD for each byte if it is malformed. */
static void settle_run(TextStream *s, Stage *stage, bool is_open)
{
    String bytes = release(s, &stage->owed, NOTHING);
    if (stage->run != RUN_MALFORMED && utf8_valid(bytes.bytes, bytes.length)) {
        if (bytes.length || stage->run == RUN_OPEN)
            feed(s, stage + 1, bytes, is_open);
        stage->run = is_open ? RUN_OPEN : RUN_NONE;
        return;
    }
    if (stage->run == RUN_OPEN)
        feed(s, stage + 1, NOTHING, false);
    for (size_t i = 0; i < bytes.length; i++)
        feed(s, stage + 1, REPLACEMENT_CHARACTER, false);
    stage->run = is_open ? RUN_MALFORMED : RUN_NONE;
}

static void take_byte_token(TextStream *s, Stage *stage, String text)
{
    int byte = byte_named_by(text);
    if (byte < 0) {
        settle_run(s, stage, false);
        feed(s, stage + 1, text, false);
        return;
    }
    hold(s, &stage->owed, (String){&(char){(char)byte}, 1});
    if (!s->waits_for_runs && (stage->run == RUN_MALFORMED ||
                               unfinished_length(held_text(&stage->owed)) < stage->owed.length))
        settle_run(s, stage, true);
}

static void take_piece(TextStream *s, Stage *stage, String text)
{
    switch (stage->step->kind) {
    case DECODE_WORD_ENDS:
        take_word_piece(s, stage, text);
        break;
    case DECODE_BYTE_LEVEL:
        take_spelled_bytes(s, stage, text);
        break;
    case DECODE_BYTE_FALLBACK:
        take_byte_token(s, stage, text);
        break;
    case DECODE_DROP_REPEATS:
        if (!is_same(release(s, &stage->owed, NOTHING), text) || !stage->is_past_first)
            feed(s, stage + 1, text, false);
        hold(s, &stage->owed, text);
        break;
    default:
        if (text.length || stage->step->kind != DECODE_DROP_EMPTY)
            feed(s, stage + 1, rewritten(s, stage->step, text, stage->is_past_first), false);
    }
}

static void feed(TextStream *s, Stage *stage, String text, bool is_open)
{
    const DecodeStep *step = stage->step;
    work_spend(&s->work, text.length + 1);
    if (!step) {
        hold(s, &stage->owed, !s->tokenizer->has_decoder && stage->is_past_first ? SPACE : NOTHING);
        hold(s, &stage->owed, text);
    } else if (step->kind == DECODE_FUSE) {
        feed(s, stage + 1, text, true);
    } else if (step->kind == DECODE_STRIP) {
        strip_part(s, stage, text, is_open);
    } else if (goes_by_character(step)) {
        feed(s, stage + 1, rewritten(s, step, text, stage->is_past_first), is_open);
    } else if (is_open) {
        hold(s, &stage->unread, text);
    } else {
        take_piece(s, stage, release(s, &stage->unread, text));
    }
    stage->is_past_first |= !is_open;
}

static void feed_token(TextStream *s, int32_t id)
{
    String piece = tokenizer_piece(s->tokenizer, id);
    if (!piece.bytes || (s->skips_special && s->tokenizer->piece_flags[id] & PIECE_SPECIAL))
        return;
    work_allow(&s->work, piece.length + 1);
    feed(s, s->stages, piece, false);
    arena_reset(s->scratch);
}

static String take_text(TextStream *s)
{
    return release(s, &s->stages[s->tokenizer->decoder.count].owed, NOTHING);
}

TextStream *text_stream_new(Arena *arena, const Tokenizer *t)
{
    TextStream *s = ARENA_NEW(arena, TextStream, 1);
    *s = (TextStream){t, .skips_special = true, .work = work_for(arena, 0),
                      .scratch = arena_child(arena),
                      .stages = ARENA_NEW(arena, Stage, t->decoder.count + 1)};
    for (int i = 0; i < t->decoder.count; i++)
        s->stages[i].step = &t->decoder.items[i];
    return s;
}

String text_stream_add(TextStream *s, int32_t id)
{
    feed_token(s, id);
    return take_text(s);
}

String text_stream_finish(TextStream *s)
{
    for (Stage *stage = s->stages; stage->step; stage++) {
        DecodeKind kind = stage->step->kind;
        if (kind == DECODE_WORD_ENDS)
            end_word(s, stage, NOTHING);
        else if (kind == DECODE_BYTE_FALLBACK)
            settle_run(s, stage, false);
        else if (kind == DECODE_BYTE_LEVEL || kind == DECODE_FUSE)
            feed(s, stage + 1, repaired(s, release(s, &stage->owed, NOTHING)), false);
    }
    return take_text(s);
}

static String moved_out(Arena *arena, Arena *scratch, String text)
{
    text.bytes = arena_string(arena, text.bytes, text.length);
    arena_free(scratch);
    return text;
}

String tokenizer_decode(Arena *arena, const Tokenizer *t, const int32_t *ids, int count,
                        bool skips_special)
{
    Arena *scratch = arena_child(arena);
    TextStream *s = text_stream_new(scratch, t);
    s->skips_special = skips_special;
    s->waits_for_runs = true;
    for (int i = 0; i < count; i++)
        feed_token(s, ids[i]);
    return moved_out(arena, scratch, text_stream_finish(s));
}

String tokenizer_bytes(Arena *arena, const Tokenizer *t, int32_t id)
{
    String text = tokenizer_piece(t, id);
    if (!text.bytes)
        return NOTHING;
    Arena *scratch = arena_child(arena);
    TextStream s = {t, .work = work_for(scratch, text.length), .scratch = scratch};
    bool is_fused = false;
    for (int i = 0; i < t->decoder.count; i++) {
        const DecodeStep *step = &t->decoder.items[i];
        int byte = step->kind == DECODE_BYTE_FALLBACK ? byte_named_by(text) : -1;
        if (byte >= 0)
            text = (String){arena_string(scratch, &(char){(char)byte}, 1), 1};
        else if (!is_fused || goes_by_character(step))
            text = rewritten(&s, step, text, !is_fused);
        if (!utf8_valid(text.bytes, text.length))
            break;
        is_fused |= step->kind == DECODE_FUSE || step->kind == DECODE_BYTE_LEVEL;
    }
    return moved_out(arena, scratch, t->has_decoder ? text : after_space(&s, text));
}
