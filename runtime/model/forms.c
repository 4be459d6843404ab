#include "runtime/model/forms.h"

#include <stdlib.h>

static int by_form(const void *a, const void *b)
{
    const ItemPlace *x = a, *y = b;
    return x->form != y->form ? (x->form > y->form) - (x->form < y->form) : x->place - y->place;
}

void sort_by_form(ItemPlace *items, int count)
{
    qsort(items, (size_t)count, sizeof *items, by_form);
}
