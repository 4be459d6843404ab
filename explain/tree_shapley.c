/* Take a row x, a background row z and the path to a leaf. A row "strays" for a player if one of
 * that player's features fails a test on the path. If both stray for one player, no coalition
 * reaches the leaf. Otherwise, let z stray for a players and x for b: a coalition reaches the leaf
 * if it has all of the first and none of the second. In that game each of the a players gets
 * (a-1)! b! / (a+b)! of the leaf's value, and each of the b loses a! (b-1)! / (a+b)!.
 *
 * One walk of a tree does this for 64 rows against 64, with sets of rows as bits. The shares go
 * into running totals, and a player gets what those gain below the edge where a row strayed for it.
 */
#include "explain/tree_shapley.h"

#include <string.h>

#include "ir/support/containers.h"
#include "runtime/cpu/pool.h"

enum {
    SET_SIZE = 64,
    TABLE_SIDE = 32,
    TASKS = 32,               /* at a time, each with sums of its own */
    MOST_TASK_SUMS = 1 << 17, /* so there are fewer rows at a time if they are very wide */
    MOST_REVISITS = 1 << 18, /* of shared branches, through which paths can be exponentially many */
};

typedef uint64_t RowSet;

#define EACH_ROW(row, set)                                                  \
    for (RowSet row##_left = (set), row;                                    \
         row##_left && ((row) = (RowSet)__builtin_ctzll(row##_left), true); \
         row##_left &= row##_left - 1)

/* A node on the path. */
typedef struct {
    RowSet xs, zs;          /* the rows that are in some pair */
    RowSet pairs[SET_SIZE]; /* for each of xs, the z with which it can come here */
    RowSet new_xs,
        new_zs; /* those that strayed on the edge to here, and not before, for `player` */
    int32_t player;
    RowSet own_zs; /* those whose own path this is */

    const Branch *branch;
    RowSet xs_holding, zs_holding;
    int next_side;
} Level;

typedef struct {
    double gain, loss;
} Shares;

typedef struct {
    const TreeGame *game;
    double scale;
    VEC(TreeLink) roots;
    double *log_factorials;
    Shares table[TABLE_SIDE][TABLE_SIDE]; /* [b][a] */
    struct Walker *walkers;               /* by worker */
    atomic_bool has_too_many_paths;

    /* The tasks of one round: blocks of rows by parts of the forest. */
    const int *places;
    int count, block_rows, parts;
    double *sums;                  /* [task][row][player] */
    double background_sums[TASKS]; /* of the background's own leaves, in the task's trees */
} Work;

typedef struct Walker {
    Work *work;
    const double *x[SET_SIZE], *z[SET_SIZE];
    double *sums; /* [x][player] */
    double background_sum;
    Level *path;
    RowSet *xs_astray, *zs_astray;                  /* by player */
    int32_t x_strays[SET_SIZE], z_strays[SET_SIZE]; /* for how many players */
    double gains[SET_SIZE][SET_SIZE], losses[SET_SIZE];
} Walker;

static double share_of(const double *log_factorials, int32_t with, int32_t without)
{
    const double *f = log_factorials;
    return with ? exp(f[with - 1] + f[without] - f[with + without]) : 0;
}

static Shares compute_shares(const Work *work, int32_t a, int32_t b)
{
    return (Shares){share_of(work->log_factorials, a, b), share_of(work->log_factorials, b, a)};
}

static double leaf_value(const TreeGame *game, int32_t leaf)
{
    const Forest *forest = game->forest;
    double value = 0;
    for (int32_t i = forest->first_vote[leaf]; i < forest->first_vote[leaf + 1]; i++)
        if (game->weights[forest->votes[i].target] != 0)
            value += game->weights[forest->votes[i].target] * forest->votes[i].weight;
    return value;
}

static RowSet rows_holding(const Forest *forest, const Branch *branch, const double *const *rows,
                           RowSet set)
{
    RowSet holding = 0;
    EACH_ROW(row, set)
        holding |= (RowSet)branch_holds(forest, branch, rows[row][branch->feature]) << row;
    return holding;
}

static void open_branch(const Walker *w, Level *level, TreeLink link)
{
    const Forest *forest = w->work->game->forest;
    level->branch = &forest->branches[link];
    level->xs_holding = rows_holding(forest, level->branch, w->x, level->xs);
    level->zs_holding = rows_holding(forest, level->branch, w->z, level->zs);
    level->next_side = 0;
}

/* Fills the next level, and returns whether any pair gets there. */
static bool follow_edge(const Walker *w, Level *level, int side)
{
    Level *next = level + 1;
    int32_t player = next->player = w->work->game->players[level->branch->feature];
    RowSet flip = side ? ~(RowSet)0 : 0;
    RowSet xs_astray = w->xs_astray[player] | (level->xs_holding ^ flip);
    RowSet zs_astray = w->zs_astray[player] | (level->zs_holding ^ flip);
    RowSet xs = 0, zs = 0;
    EACH_ROW(x, level->xs) {
        RowSet pairs = next->pairs[x] = level->pairs[x] & ~(zs_astray & -(xs_astray >> x & 1));
        xs |= (RowSet)(pairs != 0) << x;
        zs |= pairs;
    }
    next->xs = xs;
    next->zs = zs;
    next->own_zs = level->own_zs & ~zs_astray;
    next->new_xs = xs & xs_astray & ~w->xs_astray[player];
    next->new_zs = zs & zs_astray & ~w->zs_astray[player];
    return xs != 0;
}

/* `step` is 1 on the way down, and -1 on the way back. */
static void count_strays(Walker *w, const Level *level, int step)
{
    w->xs_astray[level->player] ^= level->new_xs;
    w->zs_astray[level->player] ^= level->new_zs;
    EACH_ROW(x, level->new_xs)
        w->x_strays[x] += step;
    EACH_ROW(z, level->new_zs)
        w->z_strays[z] += step;
}

/* Takes the running totals from the player's sums on the way down, and adds them on the way back.
 */
static void settle(Walker *w, const Level *level, double sign)
{
    size_t players = (size_t)w->work->game->player_count;
    EACH_ROW(x, level->xs) {
        double total = level->new_xs >> x & 1 ? -w->losses[x] : 0;
        EACH_ROW(z, level->pairs[x] & level->new_zs)
            total += w->gains[x][z];
        w->sums[x * players + (size_t)level->player] += sign * total;
    }
}

static void share_leaf(Walker *w, const Level *level, double value)
{
    const Work *work = w->work;
    w->background_sum += value * __builtin_popcountll(level->own_zs);
    EACH_ROW(x, level->xs) {
        int32_t b = w->x_strays[x];
        double loss = 0;
        EACH_ROW(z, level->pairs[x]) {
            int32_t a = w->z_strays[z];
            Shares shares = (a | b) < TABLE_SIDE ? work->table[b][a] : compute_shares(work, a, b);
            w->gains[x][z] += value * shares.gain;
            loss += shares.loss;
        }
        w->losses[x] += value * loss;
    }
}

static void enter(Walker *w, const Level *level)
{
    count_strays(w, level, 1);
    settle(w, level, -1);
}

static void leave(Walker *w, const Level *level)
{
    settle(w, level, 1);
    count_strays(w, level, -1);
}

static RowSet first_rows(int count)
{
    return ~(RowSet)0 >> (SET_SIZE - count);
}

/* Returns false if it gave up, and then the walker is of no more use. */
static bool walk_tree(Walker *w, TreeLink root, int x_count, int z_count)
{
    const TreeGame *game = w->work->game;
    Level *level = w->path;
    level->xs = first_rows(x_count);
    level->zs = level->own_zs = first_rows(z_count);
    for (int x = 0; x < x_count; x++)
        level->pairs[x] = level->zs;
    memset(w->gains, 0, (size_t)x_count * sizeof w->gains[0]);
    memset(w->losses, 0, sizeof w->losses);
    open_branch(w, level, root);
    int64_t allowance = (int64_t)game->forest->branch_count + MOST_REVISITS;
    while (level > w->path || level->next_side < 2) {
        if (level->next_side == 2) {
            leave(w, level--);
            continue;
        }
        int side = level->next_side++;
        TreeLink link = level->branch->next[side];
        double value = link < 0 ? leaf_value(game, ~link) : 1;
        if (stop_due((size_t)(x_count + 1) * SET_SIZE))
            return false;
        if (value == 0 || !follow_edge(w, level, side))
            continue;
        enter(w, ++level);
        if (link < 0) {
            share_leaf(w, level, value);
            leave(w, level--);
        } else if (allowance-- > 0) {
            open_branch(w, level, link);
        } else {
            w->work->has_too_many_paths = true;
            return false;
        }
    }
    return true;
}

static size_t task_sums(const Work *work)
{
    return (size_t)work->block_rows * (size_t)work->game->player_count;
}

static void run_task(void *context, size_t task, size_t worker)
{
    Work *work = context;
    const TreeGame *game = work->game;
    Walker *w = &work->walkers[worker];
    int first = (int)task / work->parts * work->block_rows, part = (int)task % work->parts;
    int x_count = MIN(work->block_rows, work->count - first);
    for (int x = 0; x < x_count; x++)
        w->x[x] = game->rows + work->places[first + x] * game->width;
    w->sums = memset(work->sums + task * task_sums(work), 0, task_sums(work) * sizeof(double));
    w->background_sum = 0;
    for (int done = 0; done < game->background_count; done += SET_SIZE) {
        int z_count = MIN(SET_SIZE, game->background_count - done);
        for (int z = 0; z < z_count; z++)
            w->z[z] = game->background + (done + z) * game->width;
        for (int tree = part; tree < work->roots.count; tree += work->parts)
            if (work->has_too_many_paths ||
                !walk_tree(w, work->roots.items[tree], x_count, z_count))
                return;
    }
    work->background_sums[task] = w->background_sum;
}

static void run_round(Work *work, double *attributions)
{
    int blocks = (work->count + work->block_rows - 1) / work->block_rows;
    parallel_for_exact((size_t)blocks * (size_t)work->parts, run_task, work);
    stop_check_found();
    if (work->has_too_many_paths)
        raise_error(ERR_TOO_LARGE,
                    "the trees share so many branches that a walk of one comes back to them over "
                    "%d times, which is the limit",
                    MOST_REVISITS);
    size_t players = (size_t)work->game->player_count;
    for (int row = 0; row < work->count; row++)
        for (int part = 0; part < work->parts; part++) {
            size_t task = (size_t)(row / work->block_rows) * (size_t)work->parts + (size_t)part;
            const double *sums =
                work->sums + task * task_sums(work) + (size_t)(row % work->block_rows) * players;
            double *own = attributions + (size_t)work->places[row] * players;
            for (size_t player = 0; player < players; player++)
                own[player] += sums[player] * work->scale;
            stop_check((int64_t)players);
        }
}

/* Boosting gives each class trees of its own. */
static bool has_a_say(const TreeGame *game, TreeLink root, TreeLink *stack)
{
    int count = 0;
    stack[count++] = root;
    for (int32_t allowance = game->forest->branch_count; count > 0;) {
        stop_check(1);
        TreeLink link = stack[--count];
        if (link < 0 ? leaf_value(game, ~link) != 0 : allowance-- == 0)
            return true;
        for (int side = 0; link >= 0 && side < 2; side++)
            stack[count++] = game->forest->branches[link].next[side];
    }
    return false;
}

static void find_trees(Arena *arena, Work *work)
{
    const Forest *forest = work->game->forest;
    TreeLink *stack = ARENA_NEW(arena, TreeLink, forest->depth + 1);
    for (int32_t i = 0; i < forest->tree_count; i++)
        if (forest->roots[i] >= 0 && has_a_say(work->game, forest->roots[i], stack))
            vec_push(arena, &work->roots, forest->roots[i]);
}

static void tabulate_shares(Arena *arena, Work *work)
{
    int most = MIN(work->game->forest->depth, work->game->player_count); /* of a + b */
    work->log_factorials = ARENA_NEW(arena, double, most + 1);
    for (int n = 2; n <= most; n++)
        work->log_factorials[n] = work->log_factorials[n - 1] + log(n);
    for (int b = 0; b < TABLE_SIDE; b++)
        for (int a = 0; a < TABLE_SIDE && a + b <= most; a++)
            work->table[b][a] = compute_shares(work, a, b);
}

static void make_walkers(Arena *arena, Work *work, size_t count)
{
    const TreeGame *game = work->game;
    work->walkers = ARENA_NEW(arena, Walker, count);
    for (Walker *w = work->walkers; w < work->walkers + count; w++) {
        w->work = work;
        w->path = arena_buffer(arena, (size_t)game->forest->depth + 1, sizeof(Level));
        w->xs_astray = ARENA_NEW(arena, RowSet, game->player_count);
        w->zs_astray = ARENA_NEW(arena, RowSet, game->player_count);
    }
}

static void run_rounds(Arena *arena, Work *work, const int *places, int count, double *attributions)
{
    const TreeGame *game = work->game;
    work->parts = MIN(work->roots.count, TASKS);
    work->block_rows = MIN(MIN(count, SET_SIZE), MAX(MOST_TASK_SUMS / game->player_count, 1));
    int blocks = MIN(TASKS / work->parts, (count + work->block_rows - 1) / work->block_rows);
    size_t tasks = (size_t)blocks * (size_t)work->parts;
    work->sums = arena_buffer(arena, tasks * task_sums(work), sizeof(double));
    tabulate_shares(arena, work);
    make_walkers(arena, work, MIN(pool_size(), tasks));
    for (int done = 0; done < count; done += work->count) {
        work->places = places + done;
        work->count = MIN(count - done, blocks * work->block_rows);
        run_round(work, attributions);
    }
}

/* Each block of rows has added up the same leaves, so the first stands for all. */
static double base_value(const Work *work)
{
    const TreeGame *game = work->game;
    const Forest *forest = game->forest;
    double sum = 0;
    for (int part = 0; part < work->parts; part++)
        sum += work->background_sums[part];
    for (int32_t i = 0; i < forest->tree_count; i++)
        if (forest->roots[i] < 0)
            sum += leaf_value(game, ~forest->roots[i]) * game->background_count;
    sum *= work->scale;
    for (int64_t target = 0; forest->base && target < forest->target_count; target++)
        sum += game->weights[target] == 0 ? 0 : game->weights[target] * forest->base[target];
    return sum;
}

double tree_shapley_add(Arena *arena, const TreeGame *game, const int *places, int count,
                        double *attributions)
{
    Arena *scratch = arena_child(arena);
    Work *work = ARENA_NEW(scratch, Work, 1);
    int voters = game->forest->aggregate == AGGREGATE_AVERAGE ? game->forest->tree_count : 1;
    work->game = game;
    work->scale = 1 / ((double)MAX(voters, 1) * game->background_count);
    find_trees(scratch, work);
    if (work->roots.count > 0)
        run_rounds(scratch, work, places, count, attributions);
    double base = base_value(work);
    arena_free(scratch);
    return base;
}
