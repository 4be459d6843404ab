#include "server/service/visibility.h"

#include "config/settings/settings.h"
#include "ir/support/suggest.h"

void require_visible_output(const Model *model, const char *name)
{
    if (feature_enabled(FEATURE_GRAPH) || model_output(model, name))
        return;
    const Module *module = model_module(model);
    Suggestions suggestions = {name};
    for (int i = 0; i < module->outputs.count; i++)
        suggestions_offer(&suggestions, module->outputs.items[i].name);
    raise_error(ERR_FORBIDDEN,
                "'%s' is not an output of the model, and other values are switched off by "
                "--disable graph%s",
                name, suggestions_phrase(&suggestions));
}

const Expr *visible_value(const Model *model, const char *name)
{
    if (!model_input(model, name) && !model_output(model, name))
        feature_require(FEATURE_GRAPH, "naming a value inside the model");
    return module_value(model_module(model), name);
}

const Type *feedable_type(const Model *model, const char *name)
{
    const Expr *inner = feature_enabled(FEATURE_GRAPH) && !model_input(model, name)
                            ? dict_get(&model_module(model)->values, name)
                            : NULL;
    return inner ? &inner->type : &model_require_input(model, name)->type;
}
