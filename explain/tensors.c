/* Integrated gradients on a model's float inputs, from zeros or the mean of a background. */
#include "explain/subject.h"
#include "ir/support/stop.h"

enum { ELEMENTS_PER_RUN = 1 << 15, ROWS_PER_RUN = 64 };

static Tensor mean_row(Arena *arena, const NamedTensor *background, const Tensor *input)
{
    const Tensor *rows = &background->tensor;
    Shape expected = input->shape;
    expected.dims[0] = UNKNOWN_DIM;
    require(rows->shape.rank > 0 && rows->shape.dims[0] > 0 &&
                shape_compatible(&rows->shape, &expected) && rows->dtype == input->dtype,
            "background: '%s' is %s%s, expected one or more rows like the input's: %s%s",
            background->name, dtype_name(rows->dtype), SHAPE_TEXT(&rows->shape),
            dtype_name(input->dtype), SHAPE_TEXT(&expected));
    Shape shape = shape_without_axis(&rows->shape, 0);
    Tensor mean = tensor_zeros(arena, DT_F64, &shape);
    const double *number = tensor_as(arena, rows, DT_F64).data;
    int64_t count = rows->shape.dims[0], width = shape_count(&shape);
    for (int64_t row = 0; row < count && width > 0; row++) {
        stop_check(width);
        for (int64_t k = 0; k < width; k++)
            ((double *)mean.data)[k] += *number++ / (double)count;
    }
    return tensor_as(arena, &mean, input->dtype);
}

/* For each of the float inputs; NULL stands for zeros. */
static const Tensor **baselines_of(const Subject *subject, Names floats, const Tensor **inputs)
{
    const Question *question = subject->question;
    const Tensor **baselines = ARENA_NEW(subject->scratch, const Tensor *, floats.count);
    for (int i = 0; i < question->background_input_count; i++) {
        const NamedTensor *background = &question->background_inputs[i];
        int place = names_find(floats, background->name);
        require(place >= 0, "background: '%s' is not among the float inputs that were given",
                background->name);
        Tensor mean = mean_row(subject->scratch, background, inputs[place]);
        baselines[place] = arena_copy(subject->scratch, &mean, 1, sizeof mean);
    }
    return baselines;
}

void explain_tensors(Subject *subject)
{
    subject_require_integrated(subject, "'inputs'");
    const Query *query = &subject->query;
    const char **names = ARENA_NEW(subject->scratch, const char *, query->input_count);
    const Tensor **inputs = ARENA_NEW(subject->scratch, const Tensor *, query->input_count);
    Names floats = {names};
    int64_t elements = 1, rows = 1;
    for (int i = 0; i < query->input_count; i++) {
        const Tensor *input = &query->inputs[i].tensor;
        elements += tensor_count(input);
        rows = MAX(rows, input->shape.rank > 0 ? input->shape.dims[0] : 1);
        if (!dtype_in(input->dtype, FLOAT_TYPES))
            continue;
        inputs[floats.count] = input;
        names[floats.count++] = query->inputs[i].name;
    }
    require(floats.count > 0, "only float inputs can be explained, and none was given%s",
            task_accepts(subject->question->task, ITEM_TEXT) ? "; for words, send 'text'" : "");
    subject_predict(subject, NULL);
    const NamedTensor *shares =
        subject_integrate(subject, floats, baselines_of(subject, floats, inputs),
                          MIN(ELEMENTS_PER_RUN / elements, ROWS_PER_RUN / rows));
    Arena *arena = subject->run->arena;
    for (int i = 0; i < floats.count; i++)
        vec_push(arena, &subject->found->attributions,
                 (NamedTensor){names[i], tensor_copy(arena, &shares[i].tensor)});
}
