/* A model's tokenizer by itself. Its work grows with the text, so it takes its turn in the model's
 * queue. */
#pragma once

#include "server/policies/inference.h"

/* `texts` become `tokens`, of which none is cut off; or `ids` become `texts`. */
typedef struct {
    Inference *inference;
    int count;
    String *texts;
    const TokenIds *ids;
    Tokens *tokens; /* with offsets into `texts`, which by then have their prompt */

    const char *prompt_name; /* NULL for the model's default */
    bool keeps_special;
} Tokenizing;

/* In place of job_continue. */
void tokens_submit(Tokenizing *call, Continuation answer, void *context);
