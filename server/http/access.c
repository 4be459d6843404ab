#include "server/http/access.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

#include "config/settings/settings.h"
#include "server/core/keys.h"

String access_key(const Request *request)
{
    return keys_presented(request_header(request, "Authorization"));
}

void access_check_key(const Request *request)
{
    const char *refusal = keys_refusal(request_header(request, "Authorization"));
    if (refusal)
        raise_error(ERR_UNAUTHORIZED, "%s", refusal);
}

static bool is_listed(Names names, const char *name)
{
    for (int i = 0; i < names.count; i++)
        if (strcmp(names.items[i], "*") == 0 || strcasecmp(names.items[i], name) == 0)
            return true;
    return false;
}

const char *access_allowed_origin(const Request *request)
{
    const char *origin = settings.allow_origin.count ? request_header(request, "Origin") : NULL;
    return origin && is_listed(settings.allow_origin, origin) ? origin : NULL;
}

/* Whether nobody else's DNS can point this Host at us. */
static bool is_our_host(const Site *site, const char *host)
{
    char name[256];
    size_t length = MIN(strcspn(host, ":"), sizeof name - 1);
    *(char *)mempcpy(name, host, length) = '\0';
    if (length > 1 && name[length - 1] == '.' && !is_listed(settings.allow_host, name) &&
        strcasecmp(name, site->host) != 0)
        name[length - 1] = '\0'; /* it is only fully qualified */
    struct in_addr address;
    const char *last_dot = strrchr(name, '.');
    return host[0] == '\0' || host[0] == '[' || inet_pton(AF_INET, name, &address) == 1 ||
           strcasecmp(last_dot ? last_dot + 1 : name, "localhost") == 0 ||
           strcasecmp(name, site->host) == 0 || is_listed(settings.allow_host, name);
}

static bool header_is(const Request *request, const char *name, const char *value)
{
    const char *header = request_header(request, name);
    return header && strcasecmp(header, value) == 0;
}

void access_check_origin(const Request *request)
{
    const char *origin = request_header(request, "Origin"), *host = request->host;
    bool is_allowed = access_allowed_origin(request);
    const char *authority = origin ? strstr(origin, "://") : NULL;
    if (origin && !is_allowed && !(authority && host && strcasecmp(authority + 3, host) == 0))
        raise_coded(ERR_FORBIDDEN, "foreign_origin",
                    "pages of the origin '%.200s' may not call this daemon; see --allow-origin",
                    origin);
    /* An image or a script tag sends no Origin. A link to the daemon's page is fine. */
    if (!origin &&
        (header_is(request, "Sec-Fetch-Site", "cross-site") ||
         header_is(request, "Sec-Fetch-Site", "same-site")) &&
        !header_is(request, "Sec-Fetch-Dest", "document"))
        raise_coded(ERR_FORBIDDEN, "foreign_origin", "pages of another site may not embed this");
    /* A page that rebinds its name to our address has no key. */
    bool may_be_rebound =
        !settings.api_key_file && (request->site->is_loopback || (origin && !is_allowed));
    if (may_be_rebound && host && !is_our_host(request->site, host))
        raise_coded(ERR_FORBIDDEN, "foreign_host",
                    "'%.200s' is not a name of this daemon; see --allow-host", host);
}
