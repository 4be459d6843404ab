#include "ir/graph/module.h"

#include <string.h>

#include "ir/support/suggest.h"

const char *module_dim_name(const Module *module, int64_t dim)
{
    if (!module || dim >= UNKNOWN_DIM || UNKNOWN_DIM - dim > module->dim_names.count)
        return NULL;
    return module->dim_names.items[UNKNOWN_DIM - dim - 1];
}

const char *module_metadatum(const Module *module, const char *key)
{
    for (int i = module->metadata.count - 1; i >= 0; i--)
        if (strcmp(module->metadata.items[i].key, key) == 0)
            return module->metadata.items[i].value;
    return NULL;
}

Expr *module_value(const Module *module, const char *name)
{
    Expr *value = dict_get(&module->values, name);
    if (value)
        return value;
    for (int i = 0; i < module->stored.count; i++) {
        const char *own = module->stored.items[i].value->name;
        if (own && strcmp(own, name) == 0)
            raise_coded(ERR_INVALID, "unknown_value",
                        "'%.500s' is the name of several weights, in different subgraphs", name);
    }
    Suggestions nearest = {name};
    for (size_t i = 0; i < module->values.capacity; i++)
        if (module->values.entries[i].key)
            suggestions_offer(&nearest, module->values.entries[i].key);
    raise_coded(ERR_INVALID, "unknown_value", "the model has no value named '%.500s'%s", name,
                suggestions_phrase(&nearest));
}

void module_free(Module *module)
{
    if (module)
        arena_free(&module->arena);
    mem_free(module);
}
