/* `inferd run`: a model's results for texts and files, with no daemon. */
#include <errno.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "config/side/load.h"
#include "ir/support/formats.h"
#include "ir/support/text_file.h"
#include "server/codec/infer_json.h"
#include "server/codec/lexing.h"
#include "server/codec/rows.h"
#include "server/commands/command.h"
#include "server/commands/generating.h"
#include "server/commands/run_print.h"
#include "server/core/log.h"
#include "server/models/locations.h"

typedef struct {
    ServedModel served;
    const char *path; /* of the INPUT at hand, or NULL */
    String bytes;
    VEC(ImageItem) images; /* that wait to be one reply */
} Running;

static void load(Arena *arena, ServedModel *served)
{
    const char *source = settings.operands.items[0];
    locations_set(arena, (Names){&source, 1}, (Names){0});
    Locations found = locations_scan(arena);
    bool is_one = found.count == 1 && !found.items[0].is_folder;
    const char *path = is_one ? found.items[0].path : model_file_of(arena, source);
    require(access(path, R_OK) == 0, "%s: %s", path, strerror(errno));
    command_start_engine(arena);
    *served = (ServedModel){is_one ? found.items[0].name : "model", "1"};
    served->model = model_load_held(arena, path);
    served->task = model_load_task(arena, served->model, side_folders(arena, path), NULL);
    served->generator = model_start_generator(arena, served->task);
}

static Answer run_tensors(Model *model, const Value *body, Names outputs)
{
    Values given = value_members(field(body, "inputs"), "inputs");
    NamedTensor *inputs = ARENA_NEW(json_arena(), NamedTensor, given.count);
    for (int i = 0; i < given.count; i++)
        inputs[i] = input_from_json(model, &given.items[i]);
    return model_run(json_arena(), model, &(Query){inputs, given.count, .outputs = outputs},
                     &(Run){json_arena()});
}

static void warn_of_ignored(const Running *r, const Items *items)
{
    json_t *reply = json_object();
    ignored_to_json(reply, items);
    const json_t *ignored = json_object_get(reply, "ignored");
    if (ignored)
        log_line(LOG_WARNING, "%s: ignored %s", r->path, json_dumps(ignored, JSON_ENSURE_ASCII));
}

/* `body` has the options, and with no items the inputs. It may be NULL. Flags win over it. */
static void answer(const Running *r, const Value *body, const Items *items)
{
    const ServedModel *served = &r->served;
    ReplyForm form = reply_form_from_json(body);
    ItemOptions options = item_options_from_json(body);
    if (setting_was_given(&settings.top_k))
        form.top_k = settings.top_k;
    if (setting_was_given(&settings.threshold))
        options.threshold = settings.threshold;
    if (setting_was_given(&settings.iou))
        options.iou = settings.iou;
    if (settings.prompt_name)
        options.prompt_name = settings.prompt_name;
    Names outputs =
        form.names_outputs ? value_names(field(body, "outputs"), "outputs") : (Names){0};
    ItemsAnswer answered =
        items ? task_run(served->task, items, &options, outputs, &(Run){json_arena()})
              : (ItemsAnswer){.answer = run_tensors(served->model, body, outputs)};
    if (settings.json) {
        size_t length;
        const char *text =
            document_write(infer_reply_to_json(served, items, answered, form), 0, &length);
        print_plain(text, length);
        putchar('\n');
    } else {
        warn_of_ignored(r, items);
        print_answer(served->task, r->path, items, answered, form.top_k);
    }
    fflush(stdout);
}

static void answer_texts(const Running *r)
{
    if (r->served.task->kind == TASK_GENERATION) {
        for (int i = 0; i < settings.text.count; i++)
            print_reply(r->served.task, r->served.generator, settings.text.items[i]);
        return;
    }
    TextItem *texts = ARENA_NEW(json_arena(), TextItem, settings.text.count);
    for (int i = 0; i < settings.text.count; i++)
        texts[i].first = (String){settings.text.items[i], strlen(settings.text.items[i])};
    if (settings.text.count > 0)
        answer(r, NULL, &(Items){ITEM_TEXT, settings.text.count, .texts = texts});
}

static void answer_images(Running *r)
{
    if (r->images.count > 0)
        answer(r, NULL, &(Items){ITEM_IMAGE, r->images.count, .images = r->images.items});
    memset(&r->images, 0, sizeof r->images);
}

static void answer_body(void *context)
{
    const Running *r = context;
    const Value *body = value_object(document_parse(r->bytes.bytes, r->bytes.length), "the body");
    fields_check(body, INFER_BODY " " ITEMS_BODY, "the body");
    Items items;
    answer(r, body, items_from_json(body, r->served.task, &items) ? &items : NULL);
}

static void answer_table(void *context)
{
    const Running *r = context;
    task_require_items(r->served.task, ITEM_ROW);
    Items items = rows_from_csv(r->bytes, r->served.task);
    answer(r, NULL, &items);
}

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot + 1, extension) == 0;
}

/* What is not clearly something else goes to the reader whose message will make the most sense. */
static bool is_image(const Running *r)
{
    const Format *format = format_of(r->bytes.bytes, r->bytes.length);
    const Task *task = r->served.task;
    return (format && strstr(format->name, " image")) ||
           (task_accepts(task, ITEM_IMAGE) && !task_accepts(task, ITEM_ROW));
}

static void take_file(Running *r)
{
    bool takes_text = task_accepts(r->served.task, ITEM_TEXT) || r->served.generator;
    require(!takes_text || access(r->path, F_OK) == 0,
            "there is no file '%s'; a text goes after --text", r->path);
    r->bytes = file_read_text(json_arena(), r->path);
    bool is_json = has_extension(r->path, "json") || *skip_space(r->bytes.bytes) == '{';
    if (!is_json && !has_extension(r->path, "csv") && is_image(r)) {
        vec_push(json_arena(), &r->images, (ImageItem){r->bytes, r->path});
        if (!settings.json)
            answer_images(r);
        return;
    }
    answer_images(r);
    Error err;
    if (!attempt(is_json ? answer_body : answer_table, r, &err)) {
        fail_within(&err, "%s", r->path);
        raise_again(&err);
    }
}

static int run(Arena *arena)
{
    Running r = {0};
    load(arena, &r.served);
    answer_texts(&r);
    Arena *one_reply = arena_child(arena);
    ambient_arena_set(one_reply);
    for (int i = 1; i < settings.operands.count; i++) {
        r.path = settings.operands.items[i];
        take_file(&r);
        if (r.images.count == 0)
            arena_reset(one_reply);
    }
    answer_images(&r);
    ambient_arena_set(arena);
    return 0;
}

static bool has_source_and_input(void)
{
    return settings.operands.count > (settings.text.count > 0 ? 0 : 1);
}

COMMAND(
    "run", FOR_RUN, "SOURCE INPUT...", "Print a model's results for texts, images or tables.", run,
    "SOURCE is an ONNX file, NAME=FILE, or a model's folder. An INPUT is an image, a CSV\n"
    "file, a JSON file that holds a body of /infer, or --text STRING. A decoder answers a text\n"
    "as a chat's message, or continues it if it has no chat template.\n",
    has_source_and_input)
