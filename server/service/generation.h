/* Chats and completions, on any transport. These raise. */
#pragma once

#include "server/policies/inference.h"
#include "task/choice.h"

enum { MOST_CHOICES = 128 }; /* of one call */

typedef struct GenerateCall GenerateCall;

struct GenerateCall {
    Inference *inference;
    const Generation *generation;

    Datum *chat; /* a template's variables; or NULL, and then there are prompts */
    Items prompts;
    int choices_each;
    ChoiceOptions options; /* the model's own at first */
    bool is_streamed;

    /* It gets what each choice has gained, in the ambient arena, which is then emptied. */
    void (*take)(GenerateCall *call, int choice, Delta delta);
    /* Optional: asked before more is read. If there is no room, the job is woken once there is. */
    bool (*has_room)(GenerateCall *call);
    void (*finish)(GenerateCall *call);
    void *context;

    Choice *choices; /* prompt by prompt */
    int choice_count;
    int64_t prompt_tokens;
};

bool generation_is_served(void);

/* The names are as for text_inference_new. The seed is a random one. */
GenerateCall *generate_open(Job *job, const char *model, const char *adapter, String key);
/* In place of job_continue. */
void generate_submit(GenerateCall *call);

typedef struct {
    int64_t prompt, cached, completion;
} Usage;

Usage generate_usage(const GenerateCall *call);
