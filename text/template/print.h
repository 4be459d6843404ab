/* Values as text. What stands for a plain byte, such as its escape, is plain too. */
#pragma once

#include "text/template/datum.h"

Marked print_str(Quota *q, Datum value); /* Python's str */
Marked print_repr(Quota *q, Datum value);

typedef struct {
    Marked after_item, after_key;
    const Marked *indent; /* NULL for one line */
    bool is_ascii, sorts_keys;
} JsonLayout;

Marked print_json(Quota *q, Datum value, JsonLayout layout);

/* Python's `format % values` and `format.format(...)`, without widths or precisions. */
Marked print_percent(Quota *q, Marked format, Items values);
Marked print_braces(Quota *q, Marked format, Items values, const Pairs *named);
