/* If, Loop and Scan. Their Functions are closed: the outer values that they use, weights too, are
 * the last `captures` (an attribute) arguments of the Call and parameters of each Function.
 *
 *   If(condition, then, else, captures...)
 *       branch: (captures...) -> (results...)
 *   Loop(trip count?, condition?, body, carried..., captures...) -> (carried..., stacked...)
 *       body: (iteration, condition, carried..., captures...) -> (condition, carried..., items...)
 *   Scan(body, states..., scanned..., captures...) -> (states..., stacked...)
 *       body: (states..., slices..., captures...) -> (states..., items...)
 *
 * Scan has one more attribute, num_scan_inputs. It always runs forward along axis 0: import makes
 * other axes and directions into operators around it. A body's parameters have an element type
 * but no shape (type_without_shape); each is planned for the shapes that it is called with.
 *
 * Loop and Scan may have `item_shapes`, what the file declares of each item: its rank (or -1), and
 * then its dimensions. It counts only when there is no trip, and the type rules leave a gap. */
#pragma once

#include "ir/graph/builder.h"

/* The places of the first argument after the Functions. */
enum { IF_FIRST_VALUE = 3, LOOP_FIRST_VALUE = 3, SCAN_FIRST_VALUE = 1 };

static inline int capture_count(const Attrs *attrs)
{
    return (int)attr_int(attrs, "captures", 0);
}

static inline int scan_input_count(const Attrs *attrs)
{
    return (int)attr_int(attrs, "num_scan_inputs", 0);
}

/* Of a Loop or Scan: how many values go from one trip to the next. */
static inline int count_carried(const Op *op, const Attrs *attrs, int arg_count)
{
    return arg_count - (op == OP(Loop) ? LOOP_FIRST_VALUE : SCAN_FIRST_VALUE) -
           scan_input_count(attrs) - capture_count(attrs);
}

static inline bool is_control_flow(const Expr *e)
{
    return is_call(e, OP(If)) || is_call(e, OP(Loop)) || is_call(e, OP(Scan));
}

/* The Call with its constant captures moved inside its Functions, and without those that none of
 * them uses. Returns `call` if there is nothing to do. */
Expr *sink_captures(Builder *b, Expr *call);

/* A Loop or Scan that captures, ready made, the casts, transposes and views of captures that its
 * body picks from. NULL if there are none. */
Expr *hoist_from_loop(const Expansion *call);
/* The same for a loop that will be differentiated, in which narrowing casts are delayed instead. */
Expr *hoist_for_gradient(const Expansion *call);

/* A Cast between floats that loses precision, or Casts of one. */
bool is_narrowing(const Expr *e);
/* The Function with those after the views, transposes and picks that followed them, also in the
 * Functions within. Itself if there are none. */
Expr *delay_narrowing(Builder *b, Expr *function);

/* From the arguments of an If: its branch, inlined, or NULL while the condition is unknown. */
Expr *inline_taken_branch(Builder *b, Expr *const *args);

Shape stacked_shape(int64_t trips, const Shape *item);

/* For the type rule of a Loop or Scan that makes no trip: gives each stacked result the shape of no
 * items, each like the one that a first trip would have made. */
void infer_empty_stacks(const Infer *call);

void if_vjp(const Backward *call);
void iteration_vjp(const Backward *call); /* of Loop and Scan */
