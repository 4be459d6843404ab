/* What a Gather shares with the MatMulNBits that its table is tied to. */
#pragma once

#include "runtime/lower/panels.h"

/* The packed form of one of its constants, in which each of the file's rows is a column. */
Panels lower_nbits_rows(Lowering *l, const Expr *call, int arg);
