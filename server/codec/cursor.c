#include "server/codec/cursor.h"

#include <string.h>

#include "ir/support/stop.h"
#include "server/codec/lexing.h"
#include "server/codec/number.h"

static _Noreturn void fail_syntax(const Span *text, const char *at, const char *problem)
{
    span_fail(text, at, "malformed JSON", problem);
}

/* Only brackets are counted here. The rest is checked by whoever reads the value. */
static const char *container_end(const Span *text, const char *start)
{
    size_t open = 0;
    for (const char *at = start; at < text->end && *at; at += strcspn(at, "[]{}\"")) {
        if (*at == '"')
            at = string_end(text, at);
        else if (*at == '[' || *at == '{')
            at++, open++;
        else if (at++, --open == 0)
            return at;
    }
    fail_syntax(text, start, *start == '[' ? "the array never ends" : "the object never ends");
}

static const char *scan_item(const Span *text, const char *at, Value *item)
{
    Number number;
    const char *end = number_scan(at, text->end, &number);
    ValueKind kind = VALUE_NUMBER;
    if (*at == '"') {
        kind = VALUE_STRING;
        end = string_end(text, at);
    } else if (*at == '[' || *at == '{') {
        kind = *at == '[' ? VALUE_LIST : VALUE_OBJECT;
        end = container_end(text, at);
    }
    if (end) {
        *item = (Value){kind, .is_text = true, .text = {at, end, text->document}};
        return end;
    }
    bool is_null = strncmp(at, "null", 4) == 0, is_true = strncmp(at, "true", 4) == 0;
    if (!is_null && !is_true && strncmp(at, "false", 5) != 0)
        fail_syntax(text, at, "expected a value");
    *item = (Value){is_null ? VALUE_NULL : VALUE_BOOLEAN, .boolean = is_true};
    return at + (is_null || is_true ? 4 : 5);
}

static const char *scan_key(const Span *text, const char *at, String *key)
{
    if (*at != '"')
        fail_syntax(text, at, "expected a key in double quotes");
    const char *end = string_end(text, at);
    *key = string_decode(text, at, end, "malformed JSON");
    at = skip_space(end);
    if (*at != ':')
        fail_syntax(text, at, "expected ':'");
    return skip_space(at + 1);
}

static bool next_in_text(Cursor *cursor)
{
    const Span *text = &cursor->whole.text;
    bool is_list = cursor->whole.kind == VALUE_LIST;
    const char *at = skip_space(cursor->count ? cursor->at : text->begin + 1);
    if (at + 1 == text->end && *at == (is_list ? ']' : '}'))
        return false;
    if (cursor->count && *at != ',')
        fail_syntax(text, at, is_list ? "expected ',' or ']'" : "expected ',' or '}'");
    at = skip_space(at + (cursor->count > 0));
    cursor->at = scan_item(text, is_list ? at : scan_key(text, at, &cursor->key), &cursor->item);
    if (cursor->at >= text->end)
        fail_syntax(text, at, "its brackets do not match");
    stop_check(cursor->at - at);
    return true;
}

bool cursor_next(Cursor *cursor)
{
    if (cursor->whole.is_text) {
        if (!next_in_text(cursor))
            return false;
    } else {
        if (cursor->count == cursor->whole.parts.count)
            return false;
        cursor->item = cursor->whole.parts.items[cursor->count];
        const char *key = cursor->item.key;
        cursor->key = (String){key, key ? strlen(key) : 0};
    }
    cursor->count++;
    return true;
}
