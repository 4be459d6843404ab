/* Finds a builtin, and gives it its arguments. */
#include "text/template/builtins.h"

#include "text/template/operators.h"

static bool is_spelled(String name, const char *spelling)
{
    return name.length && name.bytes[0] == spelling[0] &&
           is_same(name, (String){spelling, strlen(spelling)});
}

static const Builtin *row_named(const Builtin *rows, String name)
{
    for (; rows->name; rows++)
        if (is_spelled(name, rows->name))
            return rows;
    return NULL;
}

const Builtin *builtin_filter(String name)
{
    const Builtin *row = row_named(text_filters, name);
    row = row ? row : row_named(collection_filters, name);
    return row ? row : row_named(value_filters, name);
}

const Builtin *builtin_test(String name)
{
    return row_named(value_tests, name);
}

const Builtin *builtin_function(String name)
{
    return row_named(template_functions, name);
}

static int parameter_for(const Builtin *builtin, Datum key, int position)
{
    for (int i = 0; i < MOST_PARAMETERS && builtin->parameters[i]; i++)
        if (key.kind == KIND_TEXT ? is_spelled(key.text.string, builtin->parameters[i])
                                  : i == position)
            return i;
    if (key.kind == KIND_TEXT)
        UNSUPPORTED("the argument '%.*s' of %s", SHOWN(key.text), builtin->name);
    UNSUPPORTED("argument %d of %s", position + 1, builtin->name);
}

Datum builtin_call(Quota *q, const Builtin *builtin, Datum self, Arguments arguments)
{
    Invocation call = {
        q, builtin->name, builtin->variant, self, {NONE, NONE, NONE, NONE}, .rest = arguments};
    spend(q, STEP * (2 + (size_t)arguments.count));
    for (int i = 0; i < arguments.count && !builtin->takes_any; i++) {
        int index = parameter_for(builtin, arguments.items[i].key, i);
        require(!call.is_given[index], "%s got '%s' twice", call.name, builtin->parameters[index]);
        call.args[index] = arguments.items[i].value;
        call.is_given[index] = true;
    }
    for (int i = 0; i < builtin->required; i++)
        require(call.is_given[i], "%s needs its argument '%s'", call.name, builtin->parameters[i]);
    descend(q);
    Datum result = builtin->run(&call);
    ascend(q);
    return result;
}

Items arguments_split(Quota *q, Arguments arguments, Pairs *named)
{
    Items unnamed = {0};
    for (int i = 0; i < arguments.count; i++) {
        Pair argument = arguments.items[i];
        if (argument.key.kind == KIND_TEXT)
            pairs_put(q, named, argument.key, argument.value);
        else
            items_push(q, &unnamed, argument.value);
    }
    return unnamed;
}

const Builtin *builtin_method(Datum object, Datum name)
{
    const Builtin *rows = object.kind == KIND_TEXT   ? text_methods
                          : object.kind == KIND_DICT ? dict_methods
                          : is_indexed(object)       ? list_methods
                                                     : NULL;
    return rows && name.kind == KIND_TEXT ? row_named(rows, name.text.string) : NULL;
}

Datum datum_attribute(Quota *q, Datum object, Datum name)
{
    const Builtin *method = builtin_method(object, name);
    return method ? (Datum){KIND_METHOD, .builtin = method} : datum_item(q, object, name);
}

Datum datum_subscript(Quota *q, Datum object, Datum key)
{
    Datum item = datum_item(q, object, key);
    const Builtin *method = item.kind == KIND_UNDEFINED ? builtin_method(object, key) : NULL;
    return method ? (Datum){KIND_METHOD, .builtin = method} : item;
}
