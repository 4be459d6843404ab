/* One side file of a small encoder's folder. The first byte says which; the others are sound. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/side/load.h"
#include "ir/graph/emit.h"
#include "tests/fuzz/trial.h"

static const struct {
    const char *name, *sound;
} files[] = {
    {"inferd.json", "{}"},
    {"config.json", "{}"},
    {"tokenizer_config.json", "{}"},
    {"sentence_bert_config.json", "{}"},
    {"config_sentence_transformers.json", "{}"},
    {"modules.json", "[{\"type\": \"Transformer\"}, {\"type\": \"Pooling\", \"path\": \"1\"},"
                     "{\"type\": \"Dense\", \"path\": \"2\"}]"},
    {"1/config.json", "{\"pooling_mode\": \"mean\"}"},
    {"2/config.json", "{}"},
    {"2/model.safetensors", ""},
    {"tokenizer.json", "{\"model\": {\"vocab\": {\"[UNK]\": 0}, \"unk_token\": \"[UNK]\"}}"},
    {"generation_config.json", "{}"},
    {"genai_config.json", "{}"},
    {"special_tokens_map.json", "{}"},
};

static char folder[] = "/tmp/inferd-fuzz-XXXXXX";

static void write_file(size_t index, String content)
{
    FILE *file = fopen(arena_printf(json_arena(), "%s/%s", folder, files[index].name), "we");
    if (!file || fwrite(content.bytes, 1, content.length, file) != content.length || fclose(file))
        abort();
}

static void remove_folder(void)
{
    if (chdir(folder) != 0)
        return;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        remove(files[i].name);
    remove("1");
    remove("2");
    remove(folder);
}

static void make_folder(void)
{
    if (!mkdtemp(folder) || mkdir(arena_printf(json_arena(), "%s/1", folder), S_IRWXU) ||
        mkdir(arena_printf(json_arena(), "%s/2", folder), S_IRWXU) || atexit(remove_folder))
        abort();
}

/* Each of two states is its token's id. */
static Model *new_encoder(void)
{
    Module *module = mem_zeroed(1, sizeof *module);
    Builder b = builder_in(&module->arena);
    Type type = tensor_type(DT_I64, SHAPE(UNKNOWN_DIM, UNKNOWN_DIM));
    Expr *ids = ir_var(&b, "input_ids", &type);
    Expr *column = CALL(&b, Unsqueeze, ir_cast(&b, ids, DT_F32), IR_INTS(&b, 2));
    Expr *states = ir_concat(&b, EXPRS(column, column), 2);
    module->weights = b.weights;
    module->producer = "";
    module->main = ir_function(&b, EXPRS(ids), EXPRS(states));
    vec_push(b.arena, &module->inputs, (Port){"input_ids", type, ids});
    vec_push(b.arena, &module->outputs, (Port){"last_hidden_state", states->type, states});
    dict_put(b.arena, &module->values, "last_hidden_state", states);
    Error err;
    Model *model = model_try_from_module(module, &(ModelOptions){0}, &err);
    if (!model)
        abort();
    return model_hold(json_arena(), model);
}

static void load_folder(String input)
{
    static size_t last = SIZE_MAX;
    if (input.length == 0)
        return;
    if (last == SIZE_MAX)
        make_folder();
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (last == SIZE_MAX || last == i)
            write_file(i, (String){files[i].sound, strlen(files[i].sound)});
    last = (unsigned char)(*input.bytes - 'a') % COUNT_OF(files);
    write_file(last, (String){input.bytes + 1, input.length - 1});
    task_load(json_arena(), new_encoder(), (Names){&(const char *){folder}, 1}, (Names){0});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return try_text(load_folder, data, size);
}
