#include "server/routes/openai/errors.h"

#include <string.h>

#include "ir/support/utf8.h"

static const char *code_of(const Request *request, int status)
{
    const char *code = error_code(&request->job.error);
    return status == 401                        ? "invalid_api_key"
           : status == 404 && request->route    ? "model_not_found"
           : strcmp(code, "text_too_long") == 0 ? "context_length_exceeded"
                                                : code;
}

static int write_error(Text *body, const Request *request, int status)
{
    text_puts(body, "{\"error\":{\"message\":");
    utf8_quote(body, request->job.error.message);
    text_printf(body, ",\"type\":\"%s\",\"param\":null,\"code\":\"%s\"}}\n",
                status < 500 ? "invalid_request_error" : "server_error", code_of(request, status));
    return status;
}

const ErrorForm openai_errors = {write_error, "error:object", .prefix = "/v1/"};
