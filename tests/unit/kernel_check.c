#include "tests/unit/kernel_check.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"

enum { MAX_MAPPINGS = 256 };

static struct {
    void *start;
    size_t bytes;
} mappings[MAX_MAPPINGS];
static size_t mapping_count;
static uint64_t seed = 1;

int run_for_each_isa(const struct CMUnitTest *tests, size_t count)
{
    int failures = 0;
    pool_start(3);
    for (KernelIsa isa = 0; isa < KERNEL_ISA_COUNT; isa++)
        if (kernel_isa_select(isa))
            failures += _cmocka_run_group_tests(kernel_isa_name(isa), tests, count, NULL, NULL);
    pool_stop();
    return failures;
}

size_t random_below(size_t limit)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(seed >> 32) % limit;
}

float random_float(void)
{
    return (float)random_below(1 << 24) / (1 << 23) - 1;
}

void *guarded_bytes(size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = round_up(bytes, page);
    char *start =
        mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(start != MAP_FAILED && mapping_count < MAX_MAPPINGS);
    assert_int_equal(mprotect(start + usable, page, PROT_NONE), 0);
    mappings[mapping_count].start = start;
    mappings[mapping_count++].bytes = usable + page;
    return start + usable - bytes;
}

float *guarded_floats(size_t count)
{
    float *values = guarded_bytes(count * sizeof(float));
    for (size_t i = 0; i < count; i++)
        values[i] = random_float();
    return values;
}

void guarded_free_all(void)
{
    for (; mapping_count > 0; mapping_count--)
        munmap(mappings[mapping_count - 1].start, mappings[mapping_count - 1].bytes);
}

void gemm_with_scratch(Gemm g)
{
    g.scratch_stride = gemm_scratch_bytes(&g);
    g.scratch = guarded_bytes(pool_size() * g.scratch_stride);
    gemm(&g);
}

double plain_epilogue(const Epilogue *e, double sum, size_t row, size_t column)
{
    sum += e->offset ? e->offset[column] : 0;
    sum = sum * (e->scale ? e->scale[column] : 1) + (e->bias ? e->bias[column] : 0);
    sum += e->residual ? e->residual[row * e->residual_stride + column] : 0;
    sum = e->clamps ? fmin(fmax(sum, e->low), e->high) : sum;
    return e->gate ? sum * e->gate[row * e->gate_stride + column] : sum;
}

bool is_close(double got, double wanted, double tolerance)
{
    return isnan(wanted) ? isnan(got)
                         : got == wanted || (isfinite(wanted) && fabs(got - wanted) <= tolerance);
}
