#include "server/grpc/head.h"

#include <string.h>

#include "server/core/keys.h"

enum { FIELD_OVERHEAD = 32, MOST_TIMEOUT_DIGITS = 8 };

static bool is(String text, const char *word)
{
    return text.length == strlen(word) && memcmp(text.bytes, word, text.length) == 0;
}

static const Method *find_method(String path)
{
    for (const MethodGroup *group = method_groups(); group; group = group->next)
        for (size_t i = 0; i < group->count; i++)
            if (strcmp(group->methods[i].path, path.bytes) == 0)
                return &group->methods[i];
    return NULL;
}

/* Not application/grpc-web, which is another protocol, nor +json. */
static bool is_grpc_type(String type)
{
    type.length = strcspn(type.bytes, "; ");
    return is(type, "application/grpc") || is(type, "application/grpc+proto");
}

static bool read_timeout(Head *head, String text)
{
    static const char units[] = "HMSmun";
    static const double unit_ns[] = {3600e9, 60e9, 1e9, 1e6, 1e3, 1}, longest_ns = 1e18;
    size_t digits = strspn(text.bytes, "0123456789");
    if (digits == 0 || digits > MOST_TIMEOUT_DIGITS || digits + 1 != text.length)
        return false;
    const char *unit = memchr(units, text.bytes[digits], COUNT_OF(unit_ns));
    if (!unit)
        return false;
    double count = 0;
    for (size_t i = 0; i < digits; i++)
        count = 10 * count + (text.bytes[i] - '0');
    head->deadline_ns = head->arrived_ns + (int64_t)MIN(count * unit_ns[unit - units], longest_ns);
    return true;
}

static Encoding encoding_named(String name)
{
    if (is(name, "gzip") || is(name, "deflate"))
        return ENCODING_ZLIB;
    return is(name, "identity") ? ENCODING_NONE : ENCODING_UNKNOWN;
}

void head_add(Head *head, String name, String value)
{
    head->bytes += name.length + value.length + FIELD_OVERHEAD;
    if (is(name, ":path")) {
        head->method = find_method(value);
        *(char *)mempcpy(head->path, value.bytes, MIN(value.length, sizeof head->path - 1)) = '\0';
    } else if (is(name, ":method")) {
        head->is_post = is(value, "POST");
    } else if (is(name, "content-type")) {
        head->is_grpc = is_grpc_type(value);
    } else if (is(name, "grpc-timeout")) {
        head->has_bad_timeout |= !read_timeout(head, value);
    } else if (is(name, "grpc-encoding")) {
        head->encoding = encoding_named(value);
    } else if (is(name, "authorization") && !head->has_key) {
        head->has_key = true;
        head->key_refusal = keys_refusal(value.bytes);
    } else if (is(name, "x-request-id")) {
        admission_choose_id(head->id, value.bytes);
    } else if (is(name, "traceparent")) {
        trace_id_of(head->trace_id, value.bytes);
    } else if (is(name, "triton_grpc_error")) {
        head->wants_status = is(value, "true");
    }
}

bool head_try_accept(Head *head, Error *err)
{
    if (!*head->id)
        admission_choose_id(head->id, NULL);
    if (head->bytes > MAX_HEAD_BYTES)
        return fail(err, ERR_TOO_LARGE, "the metadata is larger than the limit of %d bytes",
                    MAX_HEAD_BYTES);
    if (!head->is_post || !head->is_grpc)
        return fail(err, ERR_INVALID, "this port takes only gRPC: a POST of application/grpc");
    if (!head->method)
        return fail(err, ERR_WRONG_METHOD, "there is no method %s", head->path);
    if (!head->has_key)
        head->key_refusal = keys_refusal(NULL);
    if (head->key_refusal && !head->method->open)
        return fail(err, ERR_UNAUTHORIZED, "%s", head->key_refusal);
    if (head->has_bad_timeout)
        return fail_coded(err, ERR_INVALID, MALFORMED_MESSAGE,
                          "grpc-timeout: expected up to 8 digits, and one of H, M, S, m, u and n");
    if (head->encoding == ENCODING_UNKNOWN)
        return fail(err, ERR_UNSUPPORTED, "grpc-encoding: expected gzip, deflate or identity");
    return true;
}

const char *head_http_status(const Head *head)
{
    if (head->bytes > MAX_HEAD_BYTES)
        return "200";
    return !head->is_post ? "405" : !head->is_grpc ? "415" : "200";
}
