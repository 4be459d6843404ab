/* What a Tokenizer is made of, for whoever reads one from a file. All its strings are valid UTF-8.
 * Fill it from the top down: each function here needs what stands above it. They all raise. */
#pragma once

#include "ir/support/containers.h"
#include "text/pattern.h"
#include "text/tokenizer.h"
#include "text/trie.h"

enum { MOST_STEPS = 64 }; /* in one list */

/* Normalizers and pre-tokenizers come down to lists of these. Only the latter split. */
typedef enum {
    STEP_SPLIT,   /* pattern, behavior, inverts */
    STEP_REPLACE, /* pattern, text */
    STEP_PREPEND, /* text, when */
    STEP_STRIP_LEFT,
    STEP_STRIP_RIGHT,
    STEP_NFC,
    STEP_NFD,
    STEP_NFKC,
    STEP_NFKD,
    STEP_CHARSMAP, /* text: SentencePiece's table */
    STEP_LOWERCASE,
    STEP_DROP_MARKS,
    STEP_DROP_NONSPACING_MARKS,
    STEP_BERT_CLEAN,
    STEP_NMT_CLEAN,
    STEP_PAD_IDEOGRAPHS,
    STEP_SPELL_BYTES,
} TextStepKind;

/* What becomes of a match. */
typedef enum {
    SPLIT_REMOVED,
    SPLIT_ISOLATED,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
    SPLIT_CONTIGUOUS,
} SplitBehavior;

typedef enum { PREPEND_ALWAYS, PREPEND_IF_ABSENT, PREPEND_IF_ABSENT_AT_START } PrependWhen;

typedef struct {
    TextStepKind kind;
    Pattern pattern;
    String text;
    SplitBehavior behavior;
    bool inverts;
    PrependWhen when;
} TextStep;

typedef VEC(TextStep) TextSteps;

typedef enum {
    DECODE_REPLACE,      /* pattern, text */
    DECODE_WORD_PIECES,  /* text: the prefix */
    DECODE_METASPACE,    /* pattern; text: what it becomes in the first token */
    DECODE_WORD_ENDS,    /* pattern: the suffix */
    DECODE_STRIP,        /* text, most_leading, most_trailing */
    DECODE_DROP_REPEATS, /* as CTC does */
    DECODE_DROP_EMPTY,
    DECODE_CLEAN_UP,
    DECODE_BYTE_LEVEL,
    DECODE_BYTE_FALLBACK,
    DECODE_FUSE,
} DecodeKind;

typedef struct {
    DecodeKind kind;
    Pattern pattern;
    String text;
    int most_leading, most_trailing;
} DecodeStep;

enum { TEMPLATE_FIRST = -1, TEMPLATE_SECOND = -2 };

typedef struct {
    int32_t id; /* of a token to insert, or one of the above */
    uint8_t type_id;
} TemplateItem;

typedef VEC(TemplateItem) TemplateItems;

typedef struct {
    String content;
    bool is_special, is_normalized, strips_left, strips_right, is_single_word;
    int32_t id; /* given by tokenizer_set_pieces */
} AddedToken;

typedef enum { MODEL_WORD_PIECE, MODEL_BPE, MODEL_UNIGRAM, MODEL_WORD_LEVEL } ModelKind;
enum { PIECE_EXISTS = 1, PIECE_SPECIAL = 2 };

struct Tokenizer {
    TextSteps normalizer, pre_tokenizer;
    TemplateItems single, pair;
    VEC(bool) trims; /* of offsets: whether each spares the space before the first word */
    VEC(DecodeStep) decoder;
    VEC(AddedToken) added;
    bool has_decoder;

    ModelKind model;
    String prefix, suffix; /* of each piece of a word but its first; of its last */
    int longest_word;      /* in points, for WordPiece */
    bool fuses_unknown, has_byte_fallback, ignores_merges;
    const double *scores; /* Unigram's, by id */

    /* From tokenizer_set_pieces. */
    int32_t size;
    const char *piece_bytes;
    const uint32_t *piece_starts;
    const uint8_t *piece_flags;
    Trie vocabulary;                  /* without the added tokens */
    Trie added_by_content;            /* these three give places in `added` */
    Trie added_raw, added_normalized; /* what to look for before and after normalizing */
    uint32_t after_prefix;            /* a node of `vocabulary` */
    int32_t byte_ids[256];            /* of <0x00> and so on, or -1 */
    double unknown_score;
    bool needs_spans, ends_words_at_spaces;

    int32_t unknown_id; /* or -1 */
    bool drops_unknown;
    int merge_bits;
    struct Merge *merges;
    uint64_t merge_multiplier;
    uint64_t *joints; /* a bit for each two bytes that some merge brings together, or NULL */
};

void charsmap_check(String table);

/* The model's vocabulary by id, with NULL bytes in any gap. It is copied. */
void tokenizer_set_pieces(Arena *arena, Tokenizer *tokenizer, const String *pieces, int count);

void tokenizer_expect_merges(Arena *arena, Tokenizer *tokenizer, size_t count);
void tokenizer_add_merge(Tokenizer *tokenizer, int rank, String left, String right);
