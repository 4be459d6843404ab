#include "explain/heat_png.h"

#include <math.h>

#include "image/encode.h"
#include "image/resize.h"
#include "ir/support/stop.h"

enum {
    LONGEST_SIDE = 640,
    MOST_CELLS = 32, /* along a side: single pixels' heat is too noisy to be seen */
};

/* From -1 to 1. */
typedef struct {
    float cells[MOST_CELLS][MOST_CELLS];
    int rows, columns;
} Grid;

static float mean_of_cell(const Tensor *heatmap, const Grid *grid, int row, int column)
{
    int64_t height = heatmap->shape.dims[0], width = heatmap->shape.dims[1];
    int64_t top = row * height / grid->rows, bottom = (row + 1) * height / grid->rows;
    int64_t left = column * width / grid->columns, right = (column + 1) * width / grid->columns;
    double sum = 0;
    for (int64_t y = top; y < bottom; y++) {
        stop_check(right - left);
        for (int64_t x = left; x < right; x++)
            sum += ((const float *)heatmap->data)[y * width + x];
    }
    return isfinite(sum) ? (float)(sum / (double)((bottom - top) * (right - left))) : 0;
}

static Grid grid_of(const Tensor *heatmap)
{
    Grid grid = {.rows = (int)MIN(heatmap->shape.dims[0], MOST_CELLS),
                 .columns = (int)MIN(heatmap->shape.dims[1], MOST_CELLS)};
    float largest = 0, least = INFINITY;
    for (int row = 0; row < grid.rows; row++)
        for (int column = 0; column < grid.columns; column++) {
            grid.cells[row][column] = mean_of_cell(heatmap, &grid, row, column);
            largest = fmaxf(largest, fabsf(grid.cells[row][column]));
            least = fminf(least, grid.cells[row][column]);
        }
    /* Every pixel has some saliency, which would tint the whole picture. */
    float common = least > 0 && least < largest ? least : 0;
    for (int row = 0; row < grid.rows && largest > 0; row++)
        for (int column = 0; column < grid.columns; column++)
            grid.cells[row][column] = (grid.cells[row][column] - common) / (largest - common);
    return grid;
}

static float mix(float from, float to, float part)
{
    return from + (to - from) * part;
}

/* Bilinear between the cells' centres. `across` and `down` go from 0 to 1. */
static float heat_at(const Grid *grid, float across, float down)
{
    float x = fmaxf(across * (float)grid->columns - 0.5F, 0);
    float y = fmaxf(down * (float)grid->rows - 0.5F, 0);
    int left = (int)x, right = MIN(left + 1, grid->columns - 1);
    const float *above = grid->cells[(int)y], *below = grid->cells[MIN((int)y + 1, grid->rows - 1)];
    return mix(mix(above[left], above[right], x - (float)left),
               mix(below[left], below[right], x - (float)left), y - floorf(y));
}

static float grey_of(const uint8_t *pixel)
{
    return 0.299F * (float)pixel[0] + 0.587F * (float)pixel[1] + 0.114F * (float)pixel[2];
}

/* On a grey picture, so that all colour is heat: yellow to red for the target, and blue against. */
static void paint(uint8_t *pixel, float heat)
{
    static const float mild[2][3] = {{255, 245, 0}, {90, 200, 255}};
    static const float strong[2][3] = {{240, 0, 0}, {20, 70, 230}};
    float grey = grey_of(pixel), strength = fabsf(heat);
    float cover = 0.62F * fminf(4 * strength * strength, 1);
    for (int c = 0; c < 3; c++)
        pixel[c] = (uint8_t)lrintf(
            mix(grey, mix(mild[heat < 0][c], strong[heat < 0][c], strength), cover));
}

/* What the model never saw. */
static void darken(uint8_t *pixel)
{
    pixel[0] = pixel[1] = pixel[2] = (uint8_t)(0.4F * grey_of(pixel));
}

static Extent shown_extent(Extent original)
{
    double scale = fmin((double)LONGEST_SIDE / MAX(original.width, original.height), 1);
    return (Extent){(int)fmax(rint(original.width * scale), 1),
                    (int)fmax(rint(original.height * scale), 1)};
}

/* Where the centre of that pixel lies between two edges, which are in the original's pixels. */
static float part_between(int pixel, int shown, int original, float begin, float end)
{
    return (((float)pixel + 0.5F) * (float)original / (float)shown - begin) / (end - begin);
}

String heat_png(Arena *arena, String image, const Tensor *heatmap, const float box[4])
{
    Arena *scratch = arena_child(arena);
    ImageFile file = image_inspect(image.bytes, image.length);
    Extent original = image_upright_extent(&file), shown = shown_extent(original);
    Picture picture =
        image_resized(scratch, &file, &(Resizing){shown, {.extent = shown}, FILTER_BILINEAR, 3});
    Grid grid = grid_of(heatmap);
    for (int y = 0; y < shown.height; y++) {
        stop_check(32 * (int64_t)shown.width);
        float down = part_between(y, shown.height, original.height, box[1], box[3]);
        uint8_t *pixel = picture_row(&picture, y);
        for (int x = 0; x < shown.width; x++, pixel += 3) {
            float across = part_between(x, shown.width, original.width, box[0], box[2]);
            if (across >= 0 && across <= 1 && down >= 0 && down <= 1)
                paint(pixel, heat_at(&grid, across, down));
            else
                darken(pixel);
        }
    }
    String png = image_encode_png(scratch, &picture);
    png.bytes = arena_copy(arena, png.bytes, png.length, 1);
    arena_free(scratch);
    return png;
}
