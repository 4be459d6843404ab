/* Which items can share a run: those of one form, whose inputs have one shape. */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t form;
    int most_together; /* that are worth running at once */
} ItemFit;

typedef struct {
    int64_t form;
    int place;
} ItemPlace;

/* And those of one form by their places. */
void sort_by_form(ItemPlace *items, int count);
