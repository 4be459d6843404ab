#include "server/codec/rows.h"

Items rows_from_json(const Value *rows, const Task *task)
{
    (void)rows, (void)task;
    raise_error(ERR_UNSUPPORTED, "rows are not supported");
}

Items rows_from_csv(String text, const Task *task)
{
    (void)text, (void)task;
    raise_error(ERR_UNSUPPORTED, "rows are not supported");
}
