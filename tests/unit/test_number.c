/* The number scanner and writers against the C library. FLOAT_STRIDE=1 covers every float. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "server/codec/number.h"

static Number scan(const char *text)
{
    Number number;
    const char *end = text + strlen(text);
    if (number_scan(text, end, &number) != end)
        fail_msg("%s was not read to its end", text);
    return number;
}

/* The quick path may decline a number, but what it takes must be right. */
static bool check_plain(const char *text)
{
    char list[256];
    const char *at = list, *end = list + snprintf(list, sizeof list, "%s, %64s", text, "");
    float value, expected = strtof(text, NULL);
    if (scan_plain_floats(&at, end, &value, 1) == 0)
        return false;
    if (value != expected || !signbit(value) != !signbit(expected) || at != list + strlen(text) + 1)
        fail_msg("%s was read as %a", text, (double)value);
    return true;
}

static void plain_floats_round_as_the_library_does(void **state)
{
    (void)state;
    unsigned short seed[3] = {4, 5, 6};
    int taken = 0, count = 100000;
    for (int i = 0; i < count; i++) {
        float low = (float)ldexp(erand48(seed) - 0.5, (int)(nrand48(seed) % 44) - 16);
        double midpoint = ((double)low + nextafterf(low, 0)) / 2;
        char text[64];
        snprintf(text, sizeof text, "%.*f", (int)(nrand48(seed) % 27), i % 2 ? low : midpoint);
        taken += check_plain(text);
    }
    assert_in_range(taken, count / 3, count);
    assert_true(check_plain("-0.0") && check_plain("255"));
    assert_false(check_plain("01") || check_plain("1.") || check_plain("-") || check_plain(".5"));
}

static void check_reading(const char *text)
{
    check_plain(text);
    Number number = scan(text);
    float floats[] = {number_to_float(&number), strtof(text, NULL)};
    double doubles[] = {number_to_double(&number), strtod(text, NULL)};
    if (floats[0] != floats[1] || doubles[0] != doubles[1] ||
        !signbit(floats[0]) != !signbit(floats[1]) || !signbit(doubles[0]) != !signbit(doubles[1]))
        fail_msg("%s was read as %a and %a", text, (double)floats[0], doubles[0]);
}

static float float_of(uint64_t bits)
{
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof value);
    return value;
}

static void check_writing(float value)
{
    char text[64];
    char *end = write_float(text, value);
    *end = '\0';
    Number number = scan(text);
    if (end - text > FLOAT_TEXT_MAX || !strchr(text, '.') || number_to_float(&number) != value ||
        (float)number_to_double(&number) != value || number.negative != !!signbit(value))
        fail_msg("%a was written as %s", (double)value, text);
}

static void floats_read_back(void **state)
{
    (void)state;
    const char *given = getenv("FLOAT_STRIDE");
    uint64_t stride = given ? strtoull(given, NULL, 10) : 20011;
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += stride)
        if (isfinite(float_of(bits)))
            check_writing(float_of(bits));
    for (uint64_t power = 1; power < 255; power++)
        for (uint64_t bits = (power << 23) - 2; bits <= (power << 23) + 2; bits++)
            check_writing(float_of(bits));
}

static void floats_are_short(void **state)
{
    (void)state;
    static const char *const texts[] = {"0.1",    "-0.0",   "100.0",   "0.001",        "1.0e-4",
                                        "1.0e10", "3.1415", "1.0e-45", "3.4028235e38", "-Infinity"};
    for (size_t i = 0; i < sizeof texts / sizeof texts[0]; i++) {
        char text[64];
        *write_float(text, strtof(texts[i], NULL)) = '\0';
        assert_string_equal(text, texts[i]);
    }
}

/* Midpoints of neighbouring floats, cut at any digit, are the hardest to round. */
static void reading_rounds_as_the_library_does(void **state)
{
    (void)state;
    unsigned short seed[3] = {1, 2, 3};
    for (int i = 0; i < 40000; i++) {
        float low = float_of((uint64_t)jrand48(seed));
        double midpoint = ((double)low + nextafterf(low, 0)) / 2;
        char text[128];
        snprintf(text, sizeof text, i % 2 ? "%.*e" : "%.*f", (int)(nrand48(seed) % 30), midpoint);
        if (isfinite(midpoint))
            check_reading(text);
    }
    static const char *const edges[] = {"-0",
                                        "0e999999999999999999999",
                                        "1e-999999999999999999999",
                                        "1e999999999999999999999",
                                        "3.4028235677973366e38",
                                        "16777217",
                                        "9007199254740993"};
    for (size_t i = 0; i < sizeof edges / sizeof edges[0]; i++)
        check_reading(edges[i]);
}

static void only_json_is_a_number(void **state)
{
    (void)state;
    static const char *const texts[] = {"",   "-",  "+1",  ".5",  "1.",
                                        "01", "1e", "1e+", "nan", "-NaN"};
    for (size_t i = 0; i < sizeof texts / sizeof texts[0]; i++)
        assert_null(number_scan(texts[i], strchr(texts[i], '\0'), &(Number){0}));
}

static bool is_whole(const char *text, uint64_t *magnitude)
{
    Number number = scan(text);
    return number_to_whole(&number, magnitude);
}

static void whole_numbers_are_exact(void **state)
{
    (void)state;
    uint64_t value;
    assert_true(is_whole("18446744073709551615", &value) && value == UINT64_MAX);
    assert_true(is_whole("0.018446744073709551615000e21", &value) && value == UINT64_MAX);
    assert_true(is_whole("2.000000000000000000000000", &value) && value == 2);
    assert_true(is_whole("1200e-2", &value) && value == 12);
    assert_true(is_whole("0e99999999999", &value) && value == 0);
    assert_false(is_whole("18446744073709551616", &value));
    assert_false(is_whole("2.000000000000000000000001", &value));
    assert_false(is_whole("1e20", &value));
    assert_false(is_whole("1e-99999999999", &value));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_read_back),
        cmocka_unit_test(floats_are_short),
        cmocka_unit_test(reading_rounds_as_the_library_does),
        cmocka_unit_test(plain_floats_round_as_the_library_does),
        cmocka_unit_test(only_json_is_a_number),
        cmocka_unit_test(whole_numbers_are_exact),
    };
    return cmocka_run_group_tests_name("number", tests, NULL, NULL);
}
