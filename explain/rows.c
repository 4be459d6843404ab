#include "explain/explain.h"

RowExplanation *explain_rows(Question *question, const Run *run)
{
    (void)question;
    (void)run;
    raise_error(ERR_UNSUPPORTED, "rows cannot be explained yet");
}
