#include "task/feeder.h"

static const void *bind_rows(Arena *arena, const Task *task)
{
    (void)arena, (void)task;
    raise_error(ERR_UNSUPPORTED, "rows are not supported");
}

const Feeder row_feeder = {bind_rows};
