/* Changes of case as Python makes them, in which one letter may become several. */
#include "text/template/marked.h"

enum {
    MOST_LETTERS = 3,
    DOTTED_CAPITAL_I = 0x130,
    DOT_ABOVE = 0x307,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
};

static bool has_case(int32_t point)
{
    return IS_IN_CATEGORIES(utf8proc_category(point), LU, LT);
}

static int to_lower(int32_t point, bool ends_word, int32_t *letters)
{
    letters[0] = point == CAPITAL_SIGMA && ends_word ? FINAL_SIGMA : utf8proc_tolower(point);
    letters[1] = DOT_ABOVE;
    return point == DOTTED_CAPITAL_I ? 2 : 1;
}

/* A sharp s or a ligature has no capital of its own, but folds to letters that do. */
static int to_upper(int32_t point, bool is_title, int32_t *letters)
{
    int count = 1;
    bool has_own_form =
        utf8proc_category(point) == UTF8PROC_CATEGORY_LU ||
        (is_title && utf8proc_category(utf8proc_totitle(point)) == UTF8PROC_CATEGORY_LT);
    if (point >= 0x80 && !has_own_form)
        count = (int)utf8proc_decompose_char(point, letters, MOST_LETTERS, UTF8PROC_CASEFOLD, NULL);
    if (count < 2 || count > MOST_LETTERS) {
        letters[0] = is_title ? utf8proc_totitle(point) : utf8proc_toupper(point);
        return 1;
    }
    for (int i = 0; i < (is_title ? 1 : count); i++)
        letters[i] = utf8proc_toupper(letters[i]);
    return count;
}

static bool wants_capital(LetterCase wanted, bool is_first, int32_t before)
{
    switch (wanted) {
    case CASE_CAPITALIZED:
        return is_first;
    case CASE_PYTHON_TITLE:
        return !has_case(before);
    case CASE_JINJA_TITLE:
        return is_blank(before) || (is_within(before, 1, 0x7F) && strchr("-({[<", before));
    default:
        return wanted == CASE_UPPER;
    }
}

Marked marked_recase(Quota *q, Marked text, LetterCase wanted)
{
    Marked out = MARKED("");
    bool is_title = wanted == CASE_CAPITALIZED || wanted == CASE_PYTHON_TITLE;
    int32_t before = ' ', letters[MOST_LETTERS];
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        int32_t point = point_next(text.bytes, &at);
        bool ends_word = point == CAPITAL_SIGMA && has_case(before) &&
                         (at == text.length || !has_case(point_at(text.bytes, at)));
        int count = wants_capital(wanted, start == 0, before) ? to_upper(point, is_title, letters)
                                                              : to_lower(point, ends_word, letters);
        char room[4];
        for (int i = 0; i < count; i++)
            marked_write(q, &out, point_write(letters[i], room), marked_is_plain(text, start));
        before = point;
    }
    return out;
}
