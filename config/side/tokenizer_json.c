/* tokenizer.json's model and added tokens. */
#include <math.h>

#include "config/side/readers.h"
#include "config/side/tokenizer_parts.h"
#include "text/points.h"

enum { MOST_TOKENS = 1 << 24, MOST_UNUSED_IDS = 1 << 20 };

static void read_added_tokens(Arena *arena, Tokenizer *t, const json_t *json)
{
    const json_t *list =
        side_member(json, "added_tokens") ? tokenizer_list(json, "added_tokens") : NULL;
    require(json_array_size(list) <= MOST_TOKENS, "there are over %d added tokens", MOST_TOKENS);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        String content = string_of_json(side_member(item, "content"));
        require(content.bytes, "added_tokens[%zu]: content: expected a string", i);
        bool is_special = side_bool(item, "special", false);
        AddedToken token = {{arena_string(arena, content.bytes, content.length), content.length},
                            is_special,
                            side_bool(item, "normalized", !is_special),
                            side_bool(item, "lstrip", false),
                            side_bool(item, "rstrip", false),
                            side_bool(item, "single_word", false)};
        if (content.length)
            vec_push(arena, &t->added, token);
    }
}

static void read_vocabulary(Arena *arena, Tokenizer *t, const json_t *vocab)
{
    require(json_is_object(vocab), "vocab: expected an object of tokens and their ids");
    int most = (int)MIN(json_object_size(vocab) + MOST_UNUSED_IDS, MOST_TOKENS), count = 0;
    const char *key;
    size_t length;
    const json_t *member;
    json_object_foreach((json_t *)vocab, key, member)
    {
        double id = json_is_number(member) ? json_number_value(member) : -1;
        require(id >= 0 && id < most && id == (int)id,
                "vocab: the id of '%.200s' is not a whole number from 0 to %d", key, most - 1);
        count = MAX(count, (int)id + 1);
    }
    String *pieces = ARENA_NEW(json_arena(), String, count);
    json_object_keylen_foreach((json_t *)vocab, key, length, member)
    {
        String *piece = &pieces[(int)json_number_value(member)];
        require(!piece->bytes, "vocab: '%.200s' and '%.200s' have the same id", piece->bytes, key);
        *piece = (String){key, length};
    }
    tokenizer_set_pieces(arena, t, pieces, count);
}

/* The library reads a number as its digits, rounded to a double, over a power of ten. That is a bit
 * off for a quarter of all scores, and the bit decides between paths that would tie: T5 splits
 * "ggggg" by it. The digits are taken to be the fewest that give the number, as files have them. */
static double as_the_library_reads(double number)
{
    if (fabs(number) < 1e-5 || fabs(number) > 1e15)
        return number;
    int exponent;
    unsigned __int128 scaled = (uint64_t)ldexp(frexp(fabs(number), &exponent), 53), power = 1;
    int shift = 53 - exponent;
    unsigned __int128 one = (unsigned __int128)1 << shift;
    for (int decimals = 0; decimals <= 22; decimals++, scaled *= 10, power *= 10) {
        uint64_t digits = (uint64_t)(scaled >> shift);
        unsigned __int128 below = scaled & (one - 1), above = one - below;
        if (2 * MIN(below, above) >= power)
            continue;
        digits += below > above || (below == above && digits % 2);
        return copysign((double)digits / (double)power, number);
    }
    return number;
}

static void read_unigram(Arena *arena, Tokenizer *t, const json_t *model)
{
    const json_t *vocab = tokenizer_list(model, "vocab");
    require(json_array_size(vocab) <= MOST_TOKENS, "vocab has over %d tokens", MOST_TOKENS);
    int count = (int)json_array_size(vocab);
    String *pieces = ARENA_NEW(json_arena(), String, count);
    double *scores = ARENA_NEW(arena, double, count);
    for (int id = 0; id < count; id++) {
        const json_t *entry = json_array_get(vocab, (size_t)id), *score = json_array_get(entry, 1);
        pieces[id] = string_of_json(json_array_get(entry, 0));
        require(pieces[id].bytes && json_is_number(score),
                "vocab[%d]: expected a token and its score", id);
        scores[id] = as_the_library_reads(json_number_value(score));
    }
    t->scores = scores;
    tokenizer_set_pieces(arena, t, pieces, count);
    t->unknown_id = side_int(model, "unk_id", 0, -1);
    require(t->unknown_id < count, "unk_id is %d, and vocab has %d tokens", t->unknown_id, count);
}

static void read_merges(Arena *arena, Tokenizer *t, const json_t *merges)
{
    tokenizer_expect_merges(arena, t, json_array_size(merges));
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i);
        String line = string_of_json(merge), left = string_of_json(json_array_get(merge, 0)),
               right = string_of_json(json_array_get(merge, 1));
        if (starts_with(line, LITERAL("#version")))
            continue;
        const char *space = line.bytes ? memchr(line.bytes, ' ', line.length) : NULL;
        if (space) {
            left = substring(line, 0, (size_t)(space - line.bytes));
            right = substring(line, left.length + 1, line.length);
        }
        require(left.bytes && right.bytes, "merges[%zu]: expected two tokens", i);
        stop_check(64);
        tokenizer_add_merge(t, (int)i, left, right);
    }
}

static void read_model(Arena *arena, Tokenizer *t, const json_t *model)
{
    /* Old files do not say. */
    ModelKind likely = side_member(model, "merges")                 ? MODEL_BPE
                       : json_is_array(side_member(model, "vocab")) ? MODEL_UNIGRAM
                                                                    : MODEL_WORD_PIECE;
    t->model = (ModelKind)side_choice(model, "type", "WordPiece BPE Unigram WordLevel", likely);
    t->has_byte_fallback = side_bool(model, "byte_fallback", false);
    if (t->model == MODEL_UNIGRAM) {
        read_unigram(arena, t, model);
        return;
    }
    bool is_bpe = t->model == MODEL_BPE;
    t->prefix = tokenizer_text(arena, model, "continuing_subword_prefix", is_bpe ? "" : "##");
    t->suffix = tokenizer_text(arena, model, "end_of_word_suffix", "");
    t->longest_word =
        (int)MIN(MAX(side_number(model, "max_input_chars_per_word", 100), 0), 1 << 30);
    t->fuses_unknown = side_bool(model, "fuse_unk", false);
    t->ignores_merges = is_bpe && side_bool(model, "ignore_merges", false);
    read_vocabulary(arena, t, side_member(model, "vocab"));
    String unknown = string_of_json(side_member(model, "unk_token"));
    t->unknown_id = unknown.bytes ? trie_find(&t->vocabulary, unknown) : -1;
    t->drops_unknown = is_bpe && !unknown.bytes;
    if (is_bpe)
        read_merges(arena, t, tokenizer_list(model, "merges"));
}

static void check_template(const Tokenizer *t, const TemplateItems *template)
{
    for (int i = 0; i < template->count; i++)
        require(template->items[i].id < t->size,
                "post_processor inserts the id %d, and there are %d tokens", template->items[i].id,
                t->size);
}

const Tokenizer *tokenizer_from_json(Arena *arena, const json_t *json)
{
    const json_t *model = side_member(json, "model");
    require(json_is_object(model), "model: expected an object");
    Tokenizer *t = ARENA_NEW(arena, Tokenizer, 1);
    read_tokenizer_stages(arena, t, json);
    read_added_tokens(arena, t, json);
    read_model(arena, t, model);
    check_template(t, &t->single);
    check_template(t, &t->pair);
    return t;
}
