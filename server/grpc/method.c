#include "server/grpc/method.h"

static MethodGroup *groups;

void method_group_register(MethodGroup *group)
{
    group->next = groups;
    groups = group;
}

const MethodGroup *method_groups(void)
{
    return groups;
}

bool method_is_probe(const Method *method)
{
    return (method->start == METHOD_IMMEDIATE || method->start == METHOD_MONITOR) &&
           !method->streams;
}
