/* Encodes a text or a pair: truncates, trims offsets, and fills the template. */
#include <limits.h>

#include "text/encoder.h"

enum { LONGEST_INPUT = 1 << 30 };

/* One more than fits, which shows that a text is too long. */
static int worth_finding(int room, bool cuts_left)
{
    return cuts_left || room == INT_MAX ? INT_MAX : room + 1;
}

/* When both texts are too long, the longer gets the odd token. So read on until one ends. */
static void find_the_longer(Encoder *e, const String texts[2], const bool *is_plain,
                            FoundTokens found[2], int wanted)
{
    while (wanted < INT_MAX && found[0].count >= wanted && found[1].count >= wanted) {
        wanted = wanted > INT_MAX / 4 ? INT_MAX : 4 * wanted;
        for (int i = 0; i < 2; i++)
            found[i] = encoder_run(e, texts[i], i ? NULL : is_plain, wanted);
    }
}

/* The shorter text keeps up to half of the room, and the longer has the rest. */
static bool truncate_longest_first(FoundTokens found[2], int room, bool cuts_left)
{
    if ((int64_t)found[0].count + found[1].count <= room)
        return false;
    int shorter = found[0].count > found[1].count, kept[2];
    kept[shorter] = MIN(found[shorter].count, room / 2);
    kept[!shorter] = room - kept[shorter];
    for (int i = 0; i < 2; i++) {
        if (cuts_left && kept[i])
            found[i].items += found[i].count - kept[i];
        found[i].count = kept[i];
    }
    return true;
}

/* Moves by characters, so that a span never ends inside one. */
static void trim_offsets(FoundTokens found, String text, bool spares_first_space)
{
    for (int i = 0; i < found.count; i++) {
        Found *token = &found.items[i];
        size_t start = token->span.start, end = token->span.end, leading = token->leading_spaces;
        if (spares_first_space && leading == 1 && (i == 0 || start == 0))
            leading = 0;
        for (; leading && start < end; leading--)
            point_next(text.bytes, &start);
        size_t trimmed = end, trailing = token->trailing_spaces;
        for (; trailing && trimmed; trailing--)
            point_previous(text.bytes, &trimmed);
        token->span = (Span){(uint32_t)start, (uint32_t)(trailing ? end : MAX(trimmed, start))};
    }
}

static Tokens fill_template(Arena *arena, const TemplateItems *template, const FoundTokens found[2],
                            EncodeOptions options)
{
    int64_t count = 0;
    for (int i = 0; i < template->count; i++) {
        int32_t id = template->items[i].id;
        count += id < 0 ? found[id == TEMPLATE_SECOND].count : options.adds_special;
    }
    if (count > INT_MAX)
        work_refuse();
    Token *items = ARENA_NEW(arena, Token, count), *next = items;
    for (int i = 0; i < template->count; i++) {
        TemplateItem item = template->items[i];
        if (item.id >= 0 && options.adds_special)
            *next++ = (Token){item.id, .type_id = item.type_id, .is_inserted = true};
        const FoundTokens *text = &found[item.id == TEMPLATE_SECOND];
        for (int k = 0; item.id < 0 && k < text->count; k++) {
            Span span = options.wants_offsets ? text->items[k].span : (Span){0};
            *next++ = (Token){text->items[k].id, span.start, span.end, item.type_id,
                              .is_of_second = item.id == TEMPLATE_SECOND};
        }
    }
    return (Tokens){items, (int)count};
}

Tokens tokenizer_encode(Arena *arena, const Tokenizer *t, String first, const String *second,
                        EncodeOptions options)
{
    String texts[2] = {first, second ? *second : LITERAL("")};
    if (texts[0].length > LONGEST_INPUT || texts[1].length > LONGEST_INPUT)
        raise_error(ERR_TOO_LARGE, "a text may have at most %d bytes", LONGEST_INPUT);
    const TemplateItems *template = second ? &t->pair : &t->single;
    int room = options.max_length > 0 ? options.max_length : INT_MAX;
    for (int i = 0; options.max_length > 0 && options.adds_special && i < template->count; i++)
        room -= room && template->items[i].id >= 0;

    Arena *scratch = arena_child(arena);
    Encoder e = {t, work_for(scratch, texts[0].length + texts[1].length),
                 .aligns = options.wants_offsets || options.is_plain || t->needs_spans,
                 .trims = options.wants_offsets && t->trims.count,
                 .memories = ARENA_NEW(scratch, StepMemory, t->pre_tokenizer.count + 1)};
    e.work.needs_true_spans = options.is_plain;
    int wanted = worth_finding(room, options.cuts_left);
    FoundTokens found[2];
    for (int i = 0; i < 2; i++)
        found[i] = encoder_run(&e, texts[i], i ? NULL : options.is_plain, wanted);
    if (room % 2)
        find_the_longer(&e, texts, options.is_plain, found, wanted);
    bool was_cut = truncate_longest_first(found, room, options.cuts_left);
    for (int trim = 0; e.trims && trim < t->trims.count; trim++)
        for (int i = 0; i < 2; i++)
            trim_offsets(found[i], texts[i], t->trims.items[trim]);

    Tokens tokens = fill_template(arena, template, found, options);
    tokens.was_cut = was_cut;
    arena_free(scratch);
    return tokens;
}
