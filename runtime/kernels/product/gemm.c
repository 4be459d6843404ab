/* Divides products into tasks for the pool. */
#include "runtime/kernels/product/gemm.h"

#include <math.h>

#include "ir/support/clock.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "runtime/kernels/product/blocks.h"
#include "runtime/kernels/rows/move.h"

enum { TASKS_PER_WORKER = 6, PEAK_NS = 100 * 1000 * 1000 };

size_t gemm_scratch_bytes(const Gemm *g)
{
    size_t turned = g->a_is_turned ? round_up(g->m * g->k * sizeof(float), 64) : 0;
    return blocks_scratch_bytes(g) + turned;
}

void gemm_part(const Gemm *g, size_t row, size_t rows, size_t column, size_t columns)
{
    bool leads_on = g->upcoming && column + columns == g->n;
    Worker worker;
    worker.scratch = g->scratch;
    worker.row = worker.rows = 0;
    multiply_area(g, (Block){NULL, 0, row, column, rows, columns},
                  leads_on ? (uintptr_t)g->upcoming : weights_at(g, column + columns, 0), &worker);
}

typedef struct Seat {
    _Alignas(64) Worker worker;
    size_t part; /* that its rows are of */
} Seat;

/* A task is a rectangle of one part, and a worker takes one or a few at a turn. */
typedef struct Grid {
    size_t height, width, across, down;
    size_t tasks, tasks_per_turn, workers;
    GemmPart *part;
    void *context;
    Seat seats[POOL_MAX_THREADS];
} Grid;

struct GemmTask {
    Grid *grid;
    size_t index, worker;
};

/* The last task of a worker's share looks ahead to its share of the next product. */
static uintptr_t weights_after(const Gemm *g, const Grid *grid, size_t index)
{
    size_t share = index * grid->workers / grid->tasks;
    if (!g->upcoming || (index + 1) * grid->workers / grid->tasks == share)
        return weights_at(g, (index + 1) % grid->across * grid->width, 0);
    return (uintptr_t)g->upcoming +
           (grid->across > 1 ? g->upcoming_bytes / grid->workers * share : 0);
}

static Gemm with_rows_turned(const Gemm *g, Block area, char *scratch)
{
    Gemm straight = *g;
    float *a = (float *)(scratch + blocks_scratch_bytes(g));
    move_kernels()->transpose(a + area.row * g->k, g->k, (const float *)g->a + area.row,
                              g->a_stride, g->k, area.rows);
    straight.a = a;
    straight.a_stride = g->k;
    return straight;
}

void gemm_task(const Gemm *g, GemmTask *task)
{
    const Grid *grid = task->grid;
    size_t index = task->index, strip = index / grid->across, part = strip / grid->down;
    size_t row = strip % grid->down * grid->height, column = index % grid->across * grid->width;
    Block area = {.row = row,
                  .column = column,
                  .rows = size_min(grid->height, g->m - row),
                  .columns = size_min(grid->width, g->n - column)};
    Seat *seat = &task->grid->seats[task->worker];
    if (seat->part != part)
        seat->worker.row = seat->worker.rows = 0;
    seat->part = part;
    seat->worker.scratch =
        g->scratch ? (char *)g->scratch + task->worker * g->scratch_stride : NULL;
    Gemm straight;
    if (g->a_is_turned) {
        straight = with_rows_turned(g, area, seat->worker.scratch);
        g = &straight;
    }
    multiply_area(g, area, g->cached ? 0 : weights_after(g, grid, index), &seat->worker);
}

static void take_turn(void *context, size_t turn, size_t worker)
{
    Grid *grid = context;
    size_t first = turn * grid->tasks_per_turn;
    size_t end = size_min(first + grid->tasks_per_turn, grid->tasks);
    for (size_t index = first; index < end && !stop_due(64); index++)
        grid->part(grid->context, index / (grid->across * grid->down),
                   &(GemmTask){grid, index, worker});
}

/* Columns first, so that each weight is fetched by one core; rows where A is the larger. Where each
 * task expands its part of B anew, squares repeat the least. */
static void cut_part(Grid *grid, const Gemm *g, size_t tasks, size_t workers)
{
    size_t panel = gemm_kernels()->panel;
    grid->height = rows_in_block(g, g->m);
    bool takes_squares = shares_strips(g, g->m) && !is_thin(g);
    if (takes_squares) {
        size_t down = (size_t)lround(sqrt((double)tasks * (double)g->m / (double)g->n));
        grid->height = divide_up(g->m, size_min(size_max(down, 1), tasks));
    }
    if (takes_squares || g->m <= g->n || g->m < workers * FINISH_ROWS) {
        size_t across = divide_up(tasks, divide_up(g->m, grid->height));
        grid->width = size_max(g->n / across / panel, 1) * panel;
        if (g->m == 1) {
            across = round_up(divide_up(g->n, GEMM_ROWS * panel), workers);
            grid->width = size_max(grid->width, round_up(divide_up(g->n, across), panel));
        }
        grid->across = divide_up(g->n, grid->width);
    }
    size_t down = divide_up(g->m, grid->height);
    if (grid->across == 1)
        down = size_max(down, size_min(tasks, g->m / (2 * (size_t)FINISH_ROWS)));
    if (down * grid->across < tasks && down * grid->across % workers != 0)
        down = round_up(down, workers);
    grid->height = round_up(divide_up(g->m, down), GEMM_ROWS);
    grid->down = divide_up(g->m, grid->height);
}

/* In operations on vectors. Few rows cost as much as the reading of B, and an integer sum takes a
 * few to become a result. */
static double work_of(const Gemm *g)
{
    const FormatRules *format = &formats[g->b.format];
    size_t steps = format->integers ? (g->k >> size_min(format->shift, 2)) + 8 : g->k;
    return (double)size_max(g->m, 8) * (double)divide_up(g->n, gemm_kernels()->lanes) *
           (double)size_max(steps, 1);
}

void gemm_batch(const Gemm *like, size_t count, GemmPart *part, void *context)
{
    if (like->m == 0 || like->n == 0 || count == 0)
        return;
    Grid grid; /* most of its seats stay untouched */
    grid.height = like->m;
    grid.width = like->n;
    grid.across = grid.down = 1;
    grid.part = part;
    grid.context = context;
    double work = work_of(like) * (double)count;
    size_t shares = pool_shares(work), workers = shares > 1 ? pool_available() : 1;
    if (shares > 1 && count < shares * TASKS_PER_WORKER)
        cut_part(&grid, like, divide_up(shares * TASKS_PER_WORKER, count),
                 divide_up(workers, count));
    grid.tasks = count * grid.down * grid.across;
    grid.workers = size_min(workers, grid.tasks);
    grid.tasks_per_turn = shares == 1  ? grid.tasks
                          : count == 1 ? 1
                                       : 1 + (size_t)((double)(cpu.hand_off * grid.tasks) / work);
    size_t turns = divide_up(grid.tasks, grid.tasks_per_turn);
    for (size_t i = 0; i < size_min(turns, pool_size()); i++)
        grid.seats[i].part = SIZE_MAX;
    parallel_for(turns, take_turn, &grid);
}

static void only_part(void *g, size_t index, GemmTask *task)
{
    (void)index;
    gemm_task(g, task);
}

void gemm(const Gemm *g)
{
    gemm_batch(g, 1, only_part, (void *)g);
}

double kernel_peak_gflops(void)
{
    double best = 0;
    for (int64_t until = clock_ns() + PEAK_NS; best == 0 || clock_ns() < until;) {
        int64_t start = clock_ns();
        double flops = gemm_kernels()->burn(200000), nanoseconds = (double)(clock_ns() - start);
        if (flops > best * nanoseconds)
            best = flops / nanoseconds;
    }
    return best;
}
