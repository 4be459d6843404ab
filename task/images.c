/* Image files to a model's pixels, and to its mask if it has one. */
#include "task/images.h"

#include <string.h>

#include "ir/support/stop.h"
#include "runtime/cpu/pool.h"
#include "task/ports.h"

enum {
    USUAL_SIDE = 224,
    /* Enough for a run to be at full speed. More would only need more plans and memory. */
    PIXELS_PER_THREAD = USUAL_SIDE * USUAL_SIDE,
    MOST_TOGETHER = 64,
};

static bool is_channel_count(int64_t dim)
{
    return dim == 1 || dim == 3;
}

static bool could_hold_pixels(const Port *port)
{
    int rank = port->type.shape.rank;
    return (rank == 4 || rank == UNKNOWN_RANK) &&
           dtype_in(port->type.dtype, FLOAT_TYPES | DT_SET(DT_U8)) &&
           (port_dim(port, 1) < 0 || is_channel_count(port_dim(port, 1)) ||
            is_channel_count(port_dim(port, 3)));
}

static void find_ports(Arena *arena, const Task *task, ImageInputs *inputs)
{
    Ports ports = task_inputs(arena, task);
    for (int i = 0; i < ports.count; i++) {
        const Port *port = ports.items[i];
        if (strcmp(port->name, "pixel_mask") == 0 &&
            dtype_in(port->type.dtype, NUMBER_TYPES | DT_SET(DT_BOOL)))
            inputs->mask = port;
        else if (could_hold_pixels(port))
            inputs->pixels = port;
    }
    require(inputs->pixels && ports.count == 1 + !!inputs->mask,
            "an image fills one input of floats or UINT8, [batch, 1 or 3, height, width] or with "
            "the channels last, and any pixel_mask; its inputs are %s",
            ports_text(arena, task, ports));
    inputs->is_channels_last = !is_channel_count(port_dim(inputs->pixels, 1)) &&
                               is_channel_count(port_dim(inputs->pixels, 3));
}

/* With zeros unless the model fixes it. A side that it leaves free follows the recipe. */
static Extent fixed_extent(const ImageInputs *inputs)
{
    int first = inputs->is_channels_last ? 1 : 2;
    int64_t height = port_dim(inputs->pixels, first), width = port_dim(inputs->pixels, first + 1);
    require(height != 0 && width != 0 && MAX(height, width) <= MAX_CANVAS_SIDE,
            "the sides of its input '%.200s' must be from 1 to %d", inputs->pixels->name,
            MAX_CANVAS_SIDE);
    if (height < 0 && width < 0)
        return (Extent){0};
    Extent canvas = inputs->recipe.canvas.width ? inputs->recipe.canvas : inputs->recipe.target;
    require(MIN(height, width) > 0 || canvas.width,
            "one side of its input is free, so \"image\" in an inferd.json must give \"size\"");
    return (Extent){width > 0 ? (int)width : canvas.width,
                    height > 0 ? (int)height : canvas.height};
}

static _Noreturn void ask_for_normalisation(Extent extent, int channels)
{
    raise_error(ERR_INVALID,
                "nothing says how its pixels are normalised. Put an inferd.json beside it, with "
                "the numbers that it was trained with, such as {\"image\": {\"size\": [%d, %d], "
                "\"fit\": \"stretch\", \"scale\": 0.00392156862745098, \"mean\": %s, \"std\": %s}}",
                extent.height ? extent.height : USUAL_SIDE,
                extent.width ? extent.width : USUAL_SIDE,
                channels == 3 ? "[0.485, 0.456, 0.406]" : "[0]",
                channels == 3 ? "[0.229, 0.224, 0.225]" : "[1]");
}

static void fill_levels(ImageInputs *inputs)
{
    const ImageRecipe *recipe = &inputs->recipe;
    bool takes_bytes = inputs->pixels->type.dtype == DT_U8;
    for (int c = 0; c < 3; c++) {
        require(takes_bytes || recipe->channels == 3 ||
                    (recipe->mean[c] == recipe->mean[0] &&
                     recipe->deviation[c] == recipe->deviation[0]),
                "it takes grey pictures, but the mean and std are of three colours");
        for (int byte = 0; byte <= UINT8_MAX; byte++)
            inputs->levels[c][byte] =
                takes_bytes ? (float)byte
                            : ((float)(byte * recipe->scale) - (float)recipe->mean[c]) /
                                  (float)recipe->deviation[c];
    }
}

static const void *bind_images(Arena *arena, const Task *task)
{
    ImageInputs *inputs = ARENA_NEW(arena, ImageInputs, 1);
    find_ports(arena, task, inputs);
    ImageRecipe *recipe = &inputs->recipe;
    *recipe = task->spec.image ? *task->spec.image : PLAIN_RECIPE;
    int64_t channels = port_dim(inputs->pixels, inputs->is_channels_last ? 3 : 1);
    recipe->channels = channels > 0 ? (int)channels : recipe->channels == 1 ? 1 : 3;
    Extent fixed = fixed_extent(inputs);
    if (!recipe->has_normalisation && inputs->pixels->type.dtype != DT_U8)
        ask_for_normalisation(fixed.width ? fixed : recipe->canvas, recipe->channels);
    if (fixed.width) {
        require(!recipe->insists_on_canvas || extent_equal(fixed, recipe->canvas),
                "the image's size is [%d, %d], but the model takes [%d, %d]", recipe->canvas.height,
                recipe->canvas.width, fixed.height, fixed.width);
        recipe_set_canvas(recipe, fixed);
        recipe->stride = recipe->sizing == SIZING_LETTERBOX ? 0 : recipe->stride;
    }
    require(recipe->sizing == SIZING_NONE || recipe->target.width,
            "it takes pictures of any size, so \"image\" in an inferd.json must give \"size\"");
    fill_levels(inputs);
    return inputs;
}

typedef struct {
    ImageFile file;
    Placement placement;
    Arena arena;     /* holds `picture`, from its decoding until it is laid out */
    Picture picture; /* with no bytes at other times */
    bool is_waiting, was_used;
} Photo;

typedef struct {
    const Feed *feed; /* gone by the time that the album is freed */
    Photo *photos;
    int count;
    int next;    /* those before it have been decoded at least once */
    int waiting; /* how many are decoded, or about to be, and not yet laid out */
} Album;

typedef struct {
    Album *album;
    Photo *photo;
} PhotoJob;

const Placement *feed_placement(const Feed *feed, int place)
{
    return &((const Album *)feed->prepared)->photos[place].placement;
}

static const char *describe_image(Arena *arena, const Items *items, int place)
{
    const char *name = items->images[place].filename;
    return name && *name ? arena_printf(arena, "images[%d] (%.200s)", place, name)
                         : arena_printf(arena, "images[%d]", place);
}

static void inspect_photo(void *context)
{
    const PhotoJob *job = context;
    const Feed *feed = job->album->feed;
    Photo *photo = job->photo;
    String bytes = feed->items->images[photo - job->album->photos].bytes;
    photo->file = image_inspect(bytes.bytes, bytes.length);
    photo->placement =
        recipe_place(&task_image_inputs(feed->task)->recipe, image_upright_extent(&photo->file));
}

static void render_photo(void *context)
{
    const PhotoJob *job = context;
    Photo *photo = job->photo;
    photo->picture =
        recipe_render(&photo->arena, &task_image_inputs(job->album->feed->task)->recipe,
                      &photo->file, &photo->placement);
}

static void naming_the_item(Arena *arena, void (*body)(void *context), PhotoJob job)
{
    Error err;
    if (attempt(body, &job, &err))
        return;
    arena_free(&job.photo->arena);
    int place = (int)(job.photo - job.album->photos);
    fail_within(&err, "%s", describe_image(arena, job.album->feed->items, place));
    raise_again(&err);
}

static void free_album(void *context)
{
    const Album *album = context;
    for (int i = 0; i < album->count; i++)
        arena_free(&album->photos[i].arena);
}

static void prepare_images(Arena *arena, Feed *feed)
{
    Album *album = feed->prepared = ARENA_NEW(arena, Album, 1);
    *album = (Album){feed, ARENA_NEW(arena, Photo, feed->items->count), feed->items->count};
    int64_t pixels_per_run = PIXELS_PER_THREAD * (int64_t)pool_available();
    for (int i = 0; i < feed->items->count; i++) {
        Photo *photo = &album->photos[i];
        photo->arena.budget = arena->budget;
        naming_the_item(arena, inspect_photo, (PhotoJob){album, photo});
        Extent canvas = photo->placement.canvas;
        feed->fits[i] = (ItemFit){(int64_t)canvas.height * (MAX_CANVAS_SIDE + 1) + canvas.width,
                                  (int)MIN(pixels_per_run / extent_area(canvas), MOST_TOGETHER)};
    }
    arena_defer(arena, free_album, album);
}

static void render_on_worker(void *jobs, size_t index, size_t worker)
{
    (void)worker;
    PhotoJob *job = (PhotoJob *)jobs + index;
    Error err;
    if (!attempt(render_photo, job, &err))
        arena_free(&job->photo->arena);
}

/* Decodes the group's images, and later ones if workers would be idle. One that fails is tried
 * again alone, since it may only have lacked the memory that the others held. */
static void render_group(Arena *arena, Album *album, const ItemGroup *group)
{
    VEC(PhotoJob) jobs = {0};
    int workers = (int)pool_available(), total = album->count;
    for (int row = 0; row < group->count || (album->waiting < workers && album->next < total);
         row++) {
        bool is_wanted = row < group->count;
        Photo *photo = &album->photos[is_wanted ? group->places[row] : album->next++];
        if (photo->is_waiting || (photo->was_used && !is_wanted))
            continue;
        vec_push(arena, &jobs, (PhotoJob){album, photo});
        photo->is_waiting = true;
        album->waiting++;
    }
    if (jobs.count > 1 && workers > 1)
        parallel_for((size_t)jobs.count, render_on_worker, jobs.items);
    stop_check_found();
    for (int i = 0; i < jobs.count; i++)
        if (!jobs.items[i].photo->picture.bytes)
            naming_the_item(arena, render_photo, jobs.items[i]);
}

static void release_group(Album *album, const ItemGroup *group)
{
    for (int row = 0; row < group->count; row++) {
        Photo *photo = &album->photos[group->places[row]];
        album->waiting -= photo->is_waiting;
        arena_free(&photo->arena);
        photo->picture.bytes = NULL;
        photo->is_waiting = false;
        photo->was_used = true;
    }
}

static void lay_out(const ImageInputs *inputs, const Photo *photo, Extent canvas, float *into)
{
    const ImageRecipe *recipe = &inputs->recipe;
    Window window = placement_on_canvas(&photo->placement);
    int64_t channels = recipe->channels, step = inputs->is_channels_last ? channels : 1;
    for (int c = 0; c < channels; c++) {
        const float *levels = inputs->levels[c];
        float padding = recipe->anchor == ANCHOR_CORNER ? 0 : levels[recipe->padding[c]];
        float *plane = into + (inputs->is_channels_last ? c : c * extent_area(canvas));
        for (int y = 0; y < canvas.height; y++) {
            stop_check(canvas.width);
            float *row = plane + step * y * canvas.width;
            bool is_covered = y >= window.top && y < window.top + window.extent.height;
            for (int x = 0; (!is_covered || window.extent.width < canvas.width) && x < canvas.width;
                 x++)
                row[x * step] = padding;
            if (!is_covered)
                continue;
            const uint8_t *from = picture_row(&photo->picture, y - window.top) +
                                  (recipe->is_bgr ? channels - 1 - c : c);
            for (int x = 0; x < window.extent.width; x++)
                row[(window.left + x) * step] = levels[from[x * channels]];
        }
    }
}

/* Some exports fix the mask at a size of its own, which the model then scales. */
static Tensor make_mask(Arena *arena, const Feed *feed, const ItemGroup *group, Extent canvas)
{
    const ImageInputs *inputs = task_image_inputs(feed->task);
    int64_t height = port_dim(inputs->mask, 1), width = port_dim(inputs->mask, 2);
    height = height < 0 ? canvas.height : height;
    width = width < 0 ? canvas.width : width;
    Tensor mask = tensor_new(arena, DT_U8, &SHAPE(group->count, height, width));
    uint8_t *to = mask.data;
    for (int row = 0; row < group->count; row++) {
        const Placement *placement = feed_placement(feed, group->places[row]);
        Extent real =
            inputs->recipe.anchor == ANCHOR_CORNER ? placement->resized : placement->canvas;
        for (int64_t y = 0; y < height; y++) {
            stop_check(width);
            for (int64_t x = 0; x < width; x++)
                *to++ = y * canvas.height < real.height * height &&
                        x * canvas.width < real.width * width;
        }
    }
    return tensor_as(arena, &mask, inputs->mask->type.dtype);
}

static Extent common_canvas(const Feed *feed, const ItemGroup *group)
{
    const ImageInputs *inputs = task_image_inputs(feed->task);
    Extent first = feed_placement(feed, group->places[0])->canvas, all = first;
    for (int row = 1; row < group->count; row++) {
        Extent own = feed_placement(feed, group->places[row])->canvas;
        require(inputs->mask || extent_equal(own, first),
                "the model has no pixel_mask, so here its images must come to one size, not "
                "%d x %d and %d x %d",
                first.width, first.height, own.width, own.height);
        all = (Extent){MAX(all.width, own.width), MAX(all.height, own.height)};
    }
    return all;
}

static void fill_images(Arena *arena, const Feed *feed, ItemGroup *group)
{
    const ImageInputs *inputs = task_image_inputs(feed->task);
    Album *album = feed->prepared;
    Extent canvas = common_canvas(feed, group);
    int channels = inputs->recipe.channels;
    render_group(arena, album, group);
    Shape shape = inputs->is_channels_last
                      ? SHAPE(group->count, canvas.height, canvas.width, channels)
                      : SHAPE(group->count, channels, canvas.height, canvas.width);
    Tensor pixels = tensor_new(arena, DT_F32, &shape);
    for (int row = 0; row < group->count; row++)
        lay_out(inputs, &album->photos[group->places[row]], canvas,
                element_at(&pixels, row * extent_area(canvas) * channels));
    release_group(album, group);
    vec_push(
        arena, &group->inputs,
        (NamedTensor){inputs->pixels->name, tensor_as(arena, &pixels, inputs->pixels->type.dtype)});
    if (inputs->mask)
        vec_push(arena, &group->inputs,
                 (NamedTensor){inputs->mask->name, make_mask(arena, feed, group, canvas)});
}

const Feeder image_feeder = {bind_images, prepare_images, fill_images, describe_image};
