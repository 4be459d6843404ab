#include "task/examples.h"

#include "task/feeder.h"
#include "task/generation.h"
#include "task/run.h"
#include "task/texts.h"

enum { TOKENS_IN_RUN = 1024, IMAGES_IN_RUN = 8, ROWS_IN_RUN = 1024 };

static Query fill_items(const Examples *examples, Arena *arena, const int *places, int count)
{
    const Feed *feed = examples->context;
    ItemGroup group = {places, count};
    feeder_of(feed->items->kind)->fill(arena, feed, &group);
    return (Query){group.inputs.items, group.inputs.count};
}

Examples examples_of_items(Arena *arena, const Task *task, const Items *items,
                           const ItemOptions *options)
{
    Feed *feed = arena_copy(arena, &(Feed){task, items, options}, 1, sizeof *feed);
    int fixed_rows = feed_prepare(arena, feed);
    ItemFit *fits = ARENA_NEW(arena, ItemFit, items->count);
    for (int i = 0; i < items->count; i++) {
        int64_t form = feed->fits[i].form;
        int64_t most = items->kind == ITEM_TEXT    ? TOKENS_IN_RUN / MAX(form, 1)
                       : items->kind == ITEM_IMAGE ? IMAGES_IN_RUN
                                                   : ROWS_IN_RUN;
        fits[i] = (ItemFit){form, (int)most};
    }
    return (Examples){items->count, fixed_rows, .fits = fits, fill_items, feed};
}

typedef struct {
    const DecoderPorts *ports;
    PromptIds prompts[];
} Prompts;

/* The last token is only a label. */
static Query fill_prompt(const Examples *examples, Arena *arena, const int *places, int count)
{
    (void)count;
    const Prompts *all = examples->context;
    PromptIds prompt = all->prompts[*places];
    NamedTensor *inputs = ARENA_NEW(arena, NamedTensor, all->ports->inputs.count);
    for (int i = 0; i < all->ports->inputs.count; i++) {
        const DecoderInput *input = &all->ports->inputs.items[i];
        Tensor value = decoder_input_value(arena, input, 0, prompt.length - 1);
        if (input->role == INPUT_IDS)
            convert_elements(value.dtype, value.data, DT_I32, prompt.ids, prompt.length - 1);
        inputs[i] = (NamedTensor){input->port->name, value};
    }
    Tensor next = {DT_I32, SHAPE(1, prompt.length - 1), (void *)(prompt.ids + 1)};
    return (Query){inputs, all->ports->inputs.count,
                   .loss.targets = tensor_as(arena, &next, DT_I64)};
}

Examples examples_of_prompts(Arena *arena, const Task *task, const Items *texts)
{
    const Generation *generation = task_require_generation(task);
    int count = texts->count;
    require(count > 0 && count <= MAX_TEXTS_OR_IMAGES, "text has %d items, expected 1 to %d", count,
            MAX_TEXTS_OR_IMAGES);
    Prompts *all = arena_zeroed(arena, 1, sizeof *all + (size_t)count * sizeof(PromptIds));
    all->ports = generation->decoder->ports;
    for (int i = 0; i < count; i++) {
        require(!texts->texts[i].second.bytes, "text[%d] is a pair, and a decoder takes one text",
                i);
        all->prompts[i] = prompt_from_text(arena, generation, texts->texts[i].first);
        require(all->prompts[i].length > 1, "text[%d] has one token, and so no next one", i);
    }
    return (Examples){count, .fixed_rows = 1, .fill = fill_prompt, all};
}
