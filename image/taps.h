/* Resizing along one axis: which pixels each new one is made of, and in what parts. */
#pragma once

#include "image/picture.h"

/* Pillow's, by its numbers, and then OpenCV's INTER_LINEAR, which has no antialiasing. */
typedef enum {
    FILTER_NEAREST,
    FILTER_LANCZOS,
    FILTER_BILINEAR,
    FILTER_BICUBIC,
    FILTER_BOX,
    FILTER_HAMMING,
    FILTER_OPENCV,
} Filter;

#define FILTER_NAMES "nearest lanczos bilinear bicubic box hamming opencv"

/* Weights are fixed-point numbers, with as many bits as those libraries give them. */
enum { WEIGHT_BITS = 22, OPENCV_WEIGHT_BITS = 11 };

typedef struct {
    int pixels;       /* stored along it */
    bool is_reversed; /* the new pixels run against the stored ones */
    int resized;      /* the new length */
    int first, count; /* the new pixels that are wanted */
} Axis;

typedef struct {
    int first, count;       /* stored pixels */
    const int32_t *weights; /* OpenCV's are always two: at an edge, both are of the one pixel */
} Tap;

typedef struct {
    Tap *items;
    int count;
    int begin, end; /* the stored pixels that any of them reads */
} Taps;

Taps taps_along(Arena *arena, const Axis *axis, Filter filter); /* raises */
