/* Character data as Hugging Face's library has it. Its parts follow several versions of Unicode,
 * some older than utf8proc's and some newer, and a model's ids follow the library. */
#pragma once

#include <utf8proc.h>

utf8proc_category_t bert_category(int32_t point);  /* for BERT's normalizer, and punctuation */
utf8proc_category_t regex_category(int32_t point); /* for letters, digits and words */
int32_t lower_case(int32_t point);
