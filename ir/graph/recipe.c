#include "ir/graph/recipe.h"

#include <string.h>

static void add_number(Recipe *recipe, int64_t number)
{
    recipe_add(recipe, &number, sizeof number);
}

/* What is not plain bytes is known by the expression that has it, which only equals itself. */
static void add_tensor(Recipe *recipe, const Tensor *tensor, const Expr *e)
{
    add_number(recipe, tensor->dtype);
    recipe_add(recipe, tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t));
    if (dtype_in(tensor->dtype, TENSOR_TYPES & ~DT_SET(DT_STRING)))
        recipe_add(recipe, tensor->data, tensor_bytes(tensor));
    else
        add_number(recipe, (int64_t)e->serial);
}

static void add_attr(Recipe *recipe, const Attr *attr, const Expr *e)
{
    recipe_add(recipe, attr->name, strlen(attr->name));
    add_number(recipe, attr->kind);
    if (attr->kind == ATTR_STRINGS || attr->kind == ATTR_TYPE) {
        add_number(recipe, (int64_t)e->serial);
    } else if (attr->kind == ATTR_STRING) {
        recipe_add(recipe, attr->string, attr->count ? (size_t)attr->count : strlen(attr->string));
    } else {
        Tensor tensor = attr->kind == ATTR_TENSOR ? *attr->tensor : attr_as_tensor(attr);
        add_tensor(recipe, &tensor, e);
    }
}

Recipe recipe_of_value(const Expr *e)
{
    if (!e->type.value)
        return weight_recipe(e->weight);
    Recipe recipe = {0};
    add_number(&recipe, EXPR_CONSTANT);
    add_tensor(&recipe, e->type.value, e);
    return recipe;
}

Recipe recipe_of_operation(const Expr *e)
{
    Recipe recipe = {0};
    add_number(&recipe, e->kind);
    add_number(&recipe, e->kind == EXPR_CALL ? (intptr_t)e->op : e->index);
    add_number(&recipe, result_count(e));
    for (int i = 0; e->attrs && i < e->attrs->count; i++)
        add_attr(&recipe, &e->attrs->items[i], e);
    return recipe;
}
