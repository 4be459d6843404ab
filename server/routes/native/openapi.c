/* GET /openapi.json, made from the route table. */
#include <ctype.h>
#include <string.h>

#include "server/core/version.h"
#include "server/http/route.h"

static const char components[] =
    "{\"securitySchemes\": {\"key\": {\"type\": \"http\", \"scheme\": \"bearer\"}},"
    " \"schemas\": {"
    "  \"Error\": {\"type\": \"object\", \"required\": [\"error\", \"code\"], \"properties\":"
    "   {\"error\": {\"type\": \"string\"}, \"code\": {\"type\": \"string\"}}},"
    "  \"Tensor\": {\"anyOf\": ["
    "   {\"description\": \"A bare value, nested arrays, or an empty optional\","
    "    \"type\": [\"number\", \"boolean\", \"string\", \"array\", \"null\"]},"
    "   {\"type\": \"object\", \"anyOf\": [{\"required\": [\"data\"]},"
    "                                    {\"required\": [\"shape\", \"b64\"]}],"
    "    \"properties\": {\"datatype\": {\"type\": \"string\"},"
    "     \"shape\": {\"type\": \"array\", \"items\": {\"type\": \"integer\", \"minimum\": 0}},"
    "     \"data\": {}, \"b64\": {\"type\": \"string\", \"contentEncoding\": \"base64\"},"
    "     \"labels\": {\"type\": \"array\"}}},"
    "   {\"type\": \"object\", \"required\": [\"sequence\"], \"properties\": {\"sequence\":"
    "    {\"type\": \"array\", \"items\": {\"$ref\": \"#/components/schemas/Tensor\"}}}},"
    "   {\"description\": \"A map, whose INT64 keys are in decimal\", \"type\": \"object\","
    "    \"required\": [\"map\"], \"properties\": {\"map\": {\"type\": \"object\","
    "     \"additionalProperties\": {\"type\": [\"number\", \"string\", \"null\"]}}}},"
    "   {\"description\": \"A slot of a session's array\", \"type\": \"object\","
    "    \"required\": [\"array\", \"index\"], \"properties\": {\"array\": {\"type\": \"string\"},"
    "     \"index\": {\"type\": \"integer\"}, \"flow_in\": {\"type\": \"integer\"}}}]}}}";

static json_t *type_schema(const char *type)
{
    if (*type == '[' || *type == '{') {
        json_t *inner = type_schema(arena_string(json_arena(), type + 1, strlen(type) - 2));
        return *type == '[' ? json_pack("{ss so}", "type", "array", "items", inner)
                            : json_pack("{ss so}", "type", "object", "additionalProperties", inner);
    }
    if (isupper((unsigned char)*type))
        return json_pack("{ss+}", "$ref", "#/components/schemas/", type);
    return strcmp(type, "any") == 0 ? json_object() : json_pack("{ss}", "type", type);
}

static json_t *fields_schema(const char *specs, bool closed)
{
    if (strncmp(specs, "[]", 2) == 0)
        return json_pack("{ss so}", "type", "array", "items", fields_schema(specs + 2, closed));
    if (*specs == '[')
        return type_schema(specs);
    json_t *properties = json_object(), *required = json_array();
    for (FieldSpec spec; field_spec_next(&specs, &spec);) {
        json_put(properties, spec.name, type_schema(spec.type));
        if (!spec.optional)
            json_add(required, json_text(spec.name));
    }
    return json_pack("{ss so so sb}", "type", "object", "properties", properties, "required",
                     required, "additionalProperties", !closed);
}

static json_t *content(const Route *route, const char *type, json_t *schema)
{
    json_t *types = json_pack("{s{so}}", type, "schema", schema);
    if (route && route->takes_binary)
        json_put(types, "application/octet-stream", json_object());
    return types;
}

static const char uploads[] =
    "{\"image/*\": {}, \"text/csv\": {\"schema\": {\"type\": \"string\"}},"
    " \"multipart/form-data\": {\"schema\": {\"type\": \"object\","
    "  \"description\": \"Images, texts or one CSV file. Query parameters may be fields too.\","
    "  \"properties\": {"
    "   \"image\": {\"type\": \"array\", \"items\": {\"type\": \"string\", \"format\": "
    "\"binary\"}},"
    "   \"text\": {\"type\": \"array\", \"items\": {\"type\": \"string\"}},"
    "   \"file\": {\"type\": \"string\", \"format\": \"binary\"}}}}}";

static json_t *request_body(const Route *route)
{
    if (route->takes_file)
        return json_pack("{s{s{}}}", "content", "application/octet-stream");
    json_t *types = content(route, "application/json", fields_schema(route->body, !route->lenient));
    if (route->takes_uploads)
        json_object_update(types, json_loads(uploads, 0, NULL));
    return json_pack("{so}", "content", types);
}

static json_t *parameter(const char *name, const char *place, bool required, const char *type)
{
    return json_pack("{ss ss sb so}", "name", name, "in", place, "required", required, "schema",
                     type_schema(type));
}

static json_t *parameters(const Route *route)
{
    json_t *list = json_array();
    for (const char *at = route->path; (at = strchr(at, '{')); at++)
        json_add(list, parameter(arena_string(json_arena(), at + 1, strcspn(at + 1, "}")), "path",
                                 true, "string"));
    const char *specs = route->query;
    for (FieldSpec spec; field_spec_next(&specs, &spec);)
        json_add(list, parameter(spec.name, "query", !spec.optional, spec.type));
    return list;
}

static json_t *operation(const RouteGroup *group, const Route *route)
{
    json_t *success = json_pack("{ss}", "description", "Success");
    if (route->reply_type)
        json_put(success, "content", content(route, route->reply_type, type_schema("string")));
    else if (!route->empty_reply)
        json_put(success, "content",
                 content(route, "application/json",
                         fields_schema(route->reply ? route->reply : "", false)));
    json_t *failure =
        group->errors ? fields_schema(group->errors->fields, false) : type_schema("Error");
    json_t *result =
        json_pack("{ss s[s] so s{so s{ss so}}}", "summary", route->summary, "tags", group->tag,
                  "parameters", parameters(route), "responses", "200", success, "default",
                  "description", "Failure", "content", content(NULL, "application/json", failure));
    if (route->body)
        json_put(result, "requestBody", request_body(route));
    if (settings.api_key_file && !route->open)
        json_put(result, "security", json_pack("[{s[]}]", "key"));
    return result;
}

static void get_openapi(Request *request)
{
    json_t *paths = json_object();
    for (const RouteGroup *group = route_groups(); group; group = group->next) {
        if (!route_group_is_offered(group))
            continue;
        for (const Route *route = group->routes; route < group->routes + group->count; route++) {
            if (!feature_enabled(route->feature))
                continue;
            if (!json_object_get(paths, route->path))
                json_put(paths, route->path, json_object());
            char *method = arena_printf(&request->job.arena, "%s", route->method);
            for (char *c = method; *c; c++)
                *c = (char)tolower((unsigned char)*c);
            json_put(json_object_get(paths, route->path), method, operation(group, route));
        }
    }
    reply_json(request, json_pack("{ss s{ss ss} so so}", "openapi", "3.1.0", "info", "title",
                                  "inferd", "version", INFERD_VERSION, "paths", paths, "components",
                                  json_loads(components, 0, NULL)));
}

static const Route routes[] = {
    {"GET", "/openapi.json", get_openapi,
     .reply = "openapi:string info:object paths:object components:object",
     .summary = "This description of the routes that are switched on"},
};

ROUTE_GROUP(routes, .tag = "operations")
