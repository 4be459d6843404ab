/* The body of /v1/chat/completions and /v1/completions. */
#pragma once

#include "server/codec/value.h"
#include "server/service/generation.h"

#define COMPLETION_OPTIONS                                                                  \
    "model?:string max_tokens?:integer max_completion_tokens?:integer temperature?:number " \
    "top_p?:number top_k?:integer min_p?:number stop?:any seed?:integer n?:integer "        \
    "presence_penalty?:number frequency_penalty?:number repetition_penalty?:number "        \
    "logit_bias?:{number} ignore_eos?:boolean stream?:boolean stream_options?:object "      \
    "timeout_ms?:number"

/* Both raise. */
void read_chat_request(GenerateCall *call, const Value *body);
void read_completion_request(GenerateCall *call, const Value *body);
