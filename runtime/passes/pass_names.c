/* Looks up the passes that a user names. */
#include "runtime/passes/pipeline.h"

#include <string.h>

bool pass_find(const char *name, PassPhase *phase)
{
    *phase = pipeline_has(pass_at, PHASE_SHAPE, 0, name) ? PHASE_SHAPE : PHASE_LOAD;
    return pipeline_has(pass_at, *phase, 0, name);
}

static bool check_names(Names names, Error *err)
{
    for (int i = 0; i < names.count; i++) {
        PassPhase phase;
        if (pass_find(names.items[i], &phase) || strcmp(names.items[i], DECODER_PASS) == 0)
            continue;
        fail(err, ERR_INVALID, "there is no pass named '%.200s'; the passes are", names.items[i]);
        const char *separator = " ";
        for (phase = PHASE_LOAD; phase <= PHASE_SHAPE; phase++) {
            const Pass *pass;
            for (size_t k = 0; (pass = pass_at(phase, k)); k++) {
                if (pipeline_has(pass_at, phase, k + 1, pass->name) ||
                    (phase == PHASE_LOAD && pipeline_has(pass_at, PHASE_SHAPE, 0, pass->name)))
                    continue;
                fail(err, ERR_INVALID, "%s%s%s", err->message, separator, pass->name);
                separator = ", ";
            }
        }
        return fail(err, ERR_INVALID, "%s, " DECODER_PASS, err->message);
    }
    return true;
}

bool passes_try_names(const PassOptions *options, Error *err)
{
    return check_names(options->disabled, err) && check_names(options->required, err);
}
