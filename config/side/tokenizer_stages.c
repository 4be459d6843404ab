/* The components of tokenizer.json around the model, each as the steps that it comes down to. */
#include "config/side/tokenizer_parts.h"
#include "text/points.h"

enum { LONGEST_TEXT = 1024, DEEPEST_SEQUENCE = 8, LONGEST_TEMPLATE = 256 };

String tokenizer_text(Arena *arena, const json_t *object, const char *key, const char *fallback)
{
    const json_t *member = side_member(object, key);
    if (!member && fallback)
        return (String){fallback, strlen(fallback)};
    String text = string_of_json(member);
    require(text.bytes && text.length <= LONGEST_TEXT, "%s: expected a string of at most %d bytes",
            key, LONGEST_TEXT);
    return (String){arena_string(arena, text.bytes, text.length), text.length};
}

const json_t *tokenizer_list(const json_t *object, const char *key)
{
    const json_t *list = side_member(object, key);
    require(json_is_array(list), "%s: expected a list", key);
    return list;
}

typedef struct {
    Arena *arena;
    Tokenizer *tokenizer;
    TextSteps *steps; /* that are being read */
    const json_t *json;
    const char *type;
} Component;

static bool is(const Component *c, const char *type)
{
    return strcmp(c->type, type) == 0;
}

static String read_text(const Component *c, const char *key, const char *fallback)
{
    return tokenizer_text(c->arena, c->json, key, fallback);
}

static String read_character(const Component *c, const char *key)
{
    String text = read_text(c, key, NULL);
    require(point_count(text) == 1, "%s: expected one character", key);
    return text;
}

static Pattern literal(String text)
{
    return (Pattern){PATTERN_LITERAL, text};
}

static Pattern read_pattern(const Component *c)
{
    const json_t *pattern = side_member(c->json, "pattern");
    String regex = string_of_json(side_member(pattern, "Regex"));
    require(regex.bytes || side_member(pattern, "String"), "pattern: expected a String or a Regex");
    return regex.bytes ? pattern_of_regex(c->arena, regex)
                       : literal(tokenizer_text(c->arena, pattern, "String", NULL));
}

static void add(const Component *c, TextStep step)
{
    require(c->steps->count < MOST_STEPS, "there are over %d steps", MOST_STEPS);
    vec_push(c->arena, c->steps, step);
}

static void add_if(const Component *c, bool is_wanted, TextStepKind kind)
{
    if (is_wanted)
        add(c, (TextStep){kind});
}

static void add_split(const Component *c, Pattern pattern, SplitBehavior behavior, bool inverts)
{
    add(c, (TextStep){STEP_SPLIT, pattern, .behavior = behavior, .inverts = inverts});
}

static void read_charsmap(const Component *c)
{
    static const char digits[64] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const char *text = side_string(c->json, "precompiled_charsmap", "");
    size_t count = strcspn(text, "="), length = 0;
    char *table = arena_buffer(c->arena, count / 4 * 3 + 2, 1);
    for (size_t i = 0, bits = 0; i < count; i++) {
        const char *digit = memchr(digits, text[i], sizeof digits);
        require(digit, "precompiled_charsmap: expected base64");
        bits = bits << 6 | (size_t)(digit - digits);
        if (i % 4)
            table[length++] = (char)(bits >> (6 - 2 * (i % 4)));
    }
    if (!count)
        return;
    charsmap_check((String){table, length});
    add(c, (TextStep){STEP_CHARSMAP, .text = {table, length}});
}

static bool read_normalizer(const Component *c)
{
    static const struct {
        const char *type;
        TextStepKind kind;
    } plain[] = {
        {"NFC", STEP_NFC},
        {"NFD", STEP_NFD},
        {"NFKC", STEP_NFKC},
        {"NFKD", STEP_NFKD},
        {"Lowercase", STEP_LOWERCASE},
        {"StripAccents", STEP_DROP_MARKS},
        {"Nmt", STEP_NMT_CLEAN},
        {"ByteLevel", STEP_SPELL_BYTES},
    };
    for (size_t i = 0; i < COUNT_OF(plain); i++) {
        if (is(c, plain[i].type)) {
            add(c, (TextStep){plain[i].kind});
            return true;
        }
    }
    if (is(c, "BertNormalizer")) {
        bool lowers = side_bool(c->json, "lowercase", true);
        bool strips = side_bool(c->json, "strip_accents", lowers);
        add_if(c, side_bool(c->json, "clean_text", true), STEP_BERT_CLEAN);
        add_if(c, side_bool(c->json, "handle_chinese_chars", true), STEP_PAD_IDEOGRAPHS);
        add_if(c, strips, STEP_NFD);
        add_if(c, strips, STEP_DROP_NONSPACING_MARKS);
        add_if(c, lowers, STEP_LOWERCASE);
    } else if (is(c, "Strip")) {
        add_if(c, side_bool(c->json, "strip_left", true), STEP_STRIP_LEFT);
        add_if(c, side_bool(c->json, "strip_right", true), STEP_STRIP_RIGHT);
    } else if (is(c, "Replace")) {
        add(c, (TextStep){STEP_REPLACE, read_pattern(c), read_text(c, "content", NULL)});
    } else if (is(c, "Prepend")) {
        add(c, (TextStep){STEP_PREPEND, .text = read_text(c, "prepend", NULL)});
    } else if (is(c, "Precompiled")) {
        read_charsmap(c);
    } else {
        return false;
    }
    return true;
}

static SplitBehavior read_behavior(const Component *c)
{
    return (SplitBehavior)side_choice(
        c->json, "behavior", "Removed Isolated MergedWithPrevious MergedWithNext Contiguous",
        SPLIT_ISOLATED);
}

typedef enum { SCHEME_ALWAYS, SCHEME_FIRST, SCHEME_NEVER } PrependScheme;

static PrependScheme read_scheme(const Component *c)
{
    if (!side_bool(c->json, "add_prefix_space", true))
        return SCHEME_NEVER;
    return (PrependScheme)side_choice(c->json, "prepend_scheme", "always first never",
                                      SCHEME_ALWAYS);
}

static void read_metaspace(const Component *c)
{
    String mark = read_character(c, "replacement");
    PrependScheme scheme = read_scheme(c);
    PrependWhen when = scheme == SCHEME_FIRST ? PREPEND_IF_ABSENT_AT_START : PREPEND_IF_ABSENT;
    add(c, (TextStep){STEP_REPLACE, literal(LITERAL(" ")), mark});
    if (scheme != SCHEME_NEVER)
        add(c, (TextStep){STEP_PREPEND, .text = mark, .when = when});
    if (side_bool(c->json, "split", true))
        add_split(c, literal(mark), SPLIT_MERGED_WITH_NEXT, false);
}

static bool read_pre_tokenizer(const Component *c)
{
    if (is(c, "BertPreTokenizer")) {
        add_split(c, (Pattern){PATTERN_WHITE_SPACE}, SPLIT_REMOVED, false);
        add_split(c, (Pattern){PATTERN_PUNCTUATION}, SPLIT_ISOLATED, false);
    } else if (is(c, "ByteLevel")) {
        if (side_bool(c->json, "add_prefix_space", true))
            add(c, (TextStep){STEP_PREPEND, .text = LITERAL(" "), .when = PREPEND_IF_ABSENT});
        if (side_bool(c->json, "use_regex", true))
            add_split(c, (Pattern){PATTERN_GPT2_WORDS}, SPLIT_ISOLATED, false);
        add(c, (TextStep){STEP_SPELL_BYTES});
    } else if (is(c, "Metaspace")) {
        read_metaspace(c);
    } else if (is(c, "Split")) {
        add_split(c, read_pattern(c), read_behavior(c), side_bool(c->json, "invert", false));
    } else if (is(c, "Whitespace")) {
        add_split(c, (Pattern){PATTERN_WORDS}, SPLIT_REMOVED, true);
    } else if (is(c, "WhitespaceSplit")) {
        add_split(c, (Pattern){PATTERN_WHITE_SPACE}, SPLIT_REMOVED, false);
    } else if (is(c, "Punctuation")) {
        add_split(c, (Pattern){PATTERN_PUNCTUATION}, read_behavior(c), false);
    } else if (is(c, "Digits")) {
        bool isolates = side_bool(c->json, "individual_digits", false);
        add_split(c, (Pattern){PATTERN_NUMERIC}, isolates ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS,
                  false);
    } else if (is(c, "CharDelimiterSplit")) {
        add_split(c, literal(read_character(c, "delimiter")), SPLIT_REMOVED, false);
    } else {
        return false;
    }
    return true;
}

static void add_item(Arena *arena, TemplateItems *template, int32_t id, int type_id)
{
    require(template->count < LONGEST_TEMPLATE, "a template has over %d items", LONGEST_TEMPLATE);
    require(type_id <= UINT8_MAX, "type_id: expected at most %d, got %d", UINT8_MAX, type_id);
    vec_push(arena, template, (TemplateItem){id, (uint8_t)type_id});
}

static int32_t read_id(const json_t *json, const char *token)
{
    double id = json_is_number(json) ? json_number_value(json) : -1;
    require(id >= 0 && id <= INT32_MAX && id == (int32_t)id, "expected an id for '%.200s'", token);
    return (int32_t)id;
}

static void read_template(const Component *c, TemplateItems *template, const char *key,
                          bool is_pair)
{
    const json_t *items = tokenizer_list(c->json, key);
    require(json_array_size(items), "%s is empty", key);
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = side_member(json_array_get(items, i), "SpecialToken");
        const json_t *item = special ? special : side_member(json_array_get(items, i), "Sequence");
        require(item, "%s[%zu]: expected a SpecialToken or a Sequence", key, i);
        int type_id = side_int(item, "type_id", 0, 0);
        if (!special) {
            bool is_second = side_choice(item, "id", is_pair ? "A B" : "A", 0);
            add_item(c->arena, template, is_second ? TEMPLATE_SECOND : TEMPLATE_FIRST, type_id);
            continue;
        }
        const char *name = side_string(item, "id", "");
        const json_t *token = side_member(side_member(c->json, "special_tokens"), name);
        require(token, "special_tokens lacks '%.200s'", name);
        const json_t *ids = tokenizer_list(token, "ids");
        for (size_t k = 0; k < json_array_size(ids); k++)
            add_item(c->arena, template, read_id(json_array_get(ids, k), name), type_id);
    }
}

static void read_cls_and_sep(const Component *c, bool is_roberta)
{
    Tokenizer *t = c->tokenizer;
    int32_t cls = read_id(json_array_get(tokenizer_list(c->json, "cls"), 1), "cls");
    int32_t sep = read_id(json_array_get(tokenizer_list(c->json, "sep"), 1), "sep");
    const int32_t single[] = {cls, TEMPLATE_FIRST, sep};
    for (size_t i = 0; i < COUNT_OF(single); i++) {
        add_item(c->arena, &t->single, single[i], 0);
        add_item(c->arena, &t->pair, single[i], 0);
    }
    if (is_roberta)
        add_item(c->arena, &t->pair, sep, 0);
    add_item(c->arena, &t->pair, TEMPLATE_SECOND, !is_roberta);
    add_item(c->arena, &t->pair, sep, !is_roberta);
}

static bool read_post_processor(const Component *c)
{
    Tokenizer *t = c->tokenizer;
    bool is_roberta = is(c, "RobertaProcessing"), is_byte_level = is(c, "ByteLevel");
    if ((is_roberta || is_byte_level) && side_bool(c->json, "trim_offsets", true)) {
        require(t->trims.count < MOST_STEPS, "there are over %d steps", MOST_STEPS);
        vec_push(c->arena, &t->trims, side_bool(c->json, "add_prefix_space", true));
    }
    if (!is_roberta && !is(c, "BertProcessing") && !is(c, "TemplateProcessing"))
        return is_byte_level;
    require(!t->single.count && !t->pair.count, "only one post-processor may insert tokens");
    if (is(c, "TemplateProcessing")) {
        read_template(c, &t->single, "single", false);
        read_template(c, &t->pair, "pair", true);
    } else {
        read_cls_and_sep(c, is_roberta);
    }
    return true;
}

static void add_decoding(const Component *c, DecodeStep step)
{
    require(c->tokenizer->decoder.count < MOST_STEPS, "there are over %d steps", MOST_STEPS);
    vec_push(c->arena, &c->tokenizer->decoder, step);
}

static void read_ctc(const Component *c)
{
    add_decoding(c, (DecodeStep){DECODE_DROP_REPEATS});
    add_decoding(c, (DecodeStep){DECODE_REPLACE, literal(read_text(c, "pad_token", "<pad>"))});
    if (side_bool(c->json, "cleanup", true)) {
        String delimiter = read_text(c, "word_delimiter_token", "|");
        add_decoding(c, (DecodeStep){DECODE_CLEAN_UP});
        add_decoding(c, (DecodeStep){DECODE_REPLACE, literal(delimiter), LITERAL(" ")});
    }
    add_decoding(c, (DecodeStep){DECODE_DROP_EMPTY});
}

static bool read_decoder(const Component *c)
{
    if (is(c, "WordPiece")) {
        add_decoding(c, (DecodeStep){DECODE_WORD_PIECES, .text = read_text(c, "prefix", "##")});
        if (side_bool(c->json, "cleanup", true))
            add_decoding(c, (DecodeStep){DECODE_CLEAN_UP});
    } else if (is(c, "Metaspace")) {
        add_decoding(c, (DecodeStep){DECODE_METASPACE, literal(read_character(c, "replacement")),
                                     read_scheme(c) == SCHEME_NEVER ? LITERAL(" ") : LITERAL("")});
    } else if (is(c, "Replace")) {
        add_decoding(c,
                     (DecodeStep){DECODE_REPLACE, read_pattern(c), read_text(c, "content", NULL)});
    } else if (is(c, "Strip")) {
        add_decoding(c, (DecodeStep){DECODE_STRIP, .text = read_character(c, "content"),
                                     .most_leading = side_int(c->json, "start", 0, 0),
                                     .most_trailing = side_int(c->json, "stop", 0, 0)});
    } else if (is(c, "BPEDecoder")) {
        add_decoding(c, (DecodeStep){DECODE_WORD_ENDS, literal(read_text(c, "suffix", "</w>"))});
    } else if (is(c, "ByteLevel")) {
        add_decoding(c, (DecodeStep){DECODE_BYTE_LEVEL});
    } else if (is(c, "ByteFallback")) {
        add_decoding(c, (DecodeStep){DECODE_BYTE_FALLBACK});
    } else if (is(c, "Fuse")) {
        add_decoding(c, (DecodeStep){DECODE_FUSE});
    } else if (is(c, "CTC")) {
        read_ctc(c);
    } else {
        return false;
    }
    return true;
}

typedef struct {
    const char *key, *key_of_sequence;
    bool (*read)(const Component *c); /* false if it does not know the type */
    Component component;
} Stage;

static void read_component(const Stage *stage, const json_t *json, int depth)
{
    Component c = stage->component;
    c.json = json;
    c.type = side_string(json, "type", NULL);
    require(c.type, "expected an object with a type");
    if (!is(&c, "Sequence")) {
        if (!stage->read(&c))
            raise_error(ERR_UNSUPPORTED, "the type '%.200s' is not supported", c.type);
        return;
    }
    require(depth < DEEPEST_SEQUENCE, "Sequences are nested over %d deep", DEEPEST_SEQUENCE);
    const json_t *list = tokenizer_list(json, stage->key_of_sequence);
    for (size_t i = 0; i < json_array_size(list); i++)
        read_component(stage, json_array_get(list, i), depth + 1);
}

static void read_stage(void *context)
{
    const Stage *stage = context;
    read_component(stage, stage->component.json, 0);
}

void read_tokenizer_stages(Arena *arena, Tokenizer *t, const json_t *json)
{
    Stage stages[] = {
        {"normalizer", "normalizers", read_normalizer, {arena, t, &t->normalizer}},
        {"pre_tokenizer", "pretokenizers", read_pre_tokenizer, {arena, t, &t->pre_tokenizer}},
        {"post_processor", "processors", read_post_processor, {arena, t}},
        {"decoder", "decoders", read_decoder, {arena, t}},
    };
    for (Stage *stage = stages; stage < stages + COUNT_OF(stages); stage++) {
        Error err;
        stage->component.json = side_member(json, stage->key);
        if (stage->component.json && !attempt(read_stage, stage, &err)) {
            fail_within(&err, "%s", stage->key);
            raise_again(&err);
        }
    }
    t->has_decoder = side_member(json, "decoder");
    if (!t->single.count && !t->pair.count) {
        add_item(arena, &t->single, TEMPLATE_FIRST, 0);
        add_item(arena, &t->pair, TEMPLATE_FIRST, 0);
        add_item(arena, &t->pair, TEMPLATE_SECOND, 1);
    }
}
