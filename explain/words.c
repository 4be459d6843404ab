/* Integrated gradients on a text's word embeddings, from those of the padding token. */
#include "explain/layers.h"
#include "explain/subject.h"
#include "task/offsets.h"
#include "task/texts.h"

/* Enough rows for a product to run at full speed. It is not by the number of threads, so that the
 * answer is not either. */
enum { TOKENS_PER_RUN = 256 };

/* The tokens of the client's own text. The others were inserted, or are of a prompt. */
static int *list_words(const Subject *subject)
{
    const Tokens *tokens = feed_tokens(subject->feed, subject->place);
    TextItem given = subject->feed->items->texts[subject->place];
    TextItem encoded = feed_encoded_text(subject->scratch, subject->feed, subject->place);
    TextCursor own[] = {{given.first}, {given.second}},
               seen[] = {{encoded.first}, {encoded.second}};
    /* Lower case keeps the number of code points. */
    int64_t prompt =
        points_before(&seen[0], encoded.first.length) - points_before(&own[0], given.first.length);
    int *places = ARENA_NEW(subject->scratch, int, tokens->count);
    Explanation *found = subject->found;
    for (int i = 0; i < tokens->count; i++) {
        const Token *token = &tokens->items[i];
        if (token->is_inserted)
            continue;
        int side = token->is_of_second;
        int64_t start = points_before(&seen[side], token->start) - (side ? 0 : prompt);
        int64_t end = points_before(&seen[side], token->end) - (side ? 0 : prompt);
        if (start < 0 && end <= 0)
            continue;
        start = MAX(start, 0);
        end = MAX(end, start);
        size_t from = bytes_before(&own[side], start), to = bytes_before(&own[side], end);
        places[found->words.count] = i;
        vec_push(subject->run->arena, &found->words,
                 (Word){{own[side].text.bytes + from, to - from}, start, end, side});
    }
    found->was_cut = tokens->was_cut;
    return places;
}

/* The embeddings with padding in place of the first row's words. */
static Tensor padded_vectors(const Subject *subject, const char *vectors, const int *places)
{
    Arena *scratch = subject->scratch;
    Query query = subject->query;
    NamedTensor *inputs =
        arena_copy(scratch, query.inputs, (size_t)query.input_count, sizeof *inputs);
    Tensor *ids = &inputs[0].tensor; /* the feeder puts them first */
    *ids = tensor_copy(scratch, ids);
    for (int i = 0; i < subject->found->words.count; i++)
        convert_elements(ids->dtype, element_at(ids, places[i]), DT_I32,
                         &subject->question->task->spec.pad_id, 1);
    query.inputs = inputs;
    query.seed_count = 0;
    query.outputs = (Names){&vectors, 1};
    return model_run(scratch, subject->model, &query, subject->run).outputs->tensor;
}

void explain_words(Subject *subject)
{
    subject_require_integrated(subject, "text");
    const Port *ids = task_ids_input(subject->question->task);
    require(ids, "words are explained by their embeddings, but this model takes whole strings");
    const char *vectors = subject_name(
        subject, "words", find_word_vectors(subject->scratch, subject->value, ids->value));
    subject_predict(subject, NULL);

    const int *places = list_words(subject);
    Tensor baseline = padded_vectors(subject, vectors, places);
    int64_t tokens = tensor_count(&subject->query.inputs[0].tensor);
    int64_t width = tensor_count(&baseline) / tokens;
    require(width * tokens == tensor_count(&baseline),
            "the model has no one vector for each token");
    const NamedTensor *shares = subject_integrate(
        subject, (Names){&vectors, 1}, &(const Tensor *){&baseline}, TOKENS_PER_RUN / tokens);
    const double *numbers = tensor_as(subject->scratch, &shares->tensor, DT_F64).data;
    for (int i = 0; i < subject->found->words.count; i++) {
        double sum = 0;
        for (int64_t k = 0; k < width; k++)
            sum += numbers[places[i] * width + k];
        subject->found->words.items[i].attribution = (float)sum;
    }
}
