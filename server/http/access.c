#include "server/http/access.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

#include "config/settings/settings.h"
#include "ir/support/text_file.h"

typedef struct {
    Arena arena;
    VEC(String) keys;
} KeySet;

static KeySet current;
static bool on_loopback;

static void read_keys(void *context)
{
    KeySet *set = context;
    Names lines = file_read_lines(&set->arena, settings.api_key_file);
    for (int i = 0; i < lines.count; i++) {
        const char *key = lines.items[i] + strspn(lines.items[i], " \t");
        size_t length = strcspn(key, " \t");
        if (length == 0 || *key == '#')
            continue;
        const char *rest = key + length + strspn(key + length, " \t");
        require(*rest == '\0' || *rest == '#', "%s: line %d: a key cannot hold a space",
                settings.api_key_file, i + 1);
        vec_push(&set->arena, &set->keys, (String){key, length});
    }
    require(set->keys.count > 0, "%s holds no key", settings.api_key_file);
}

bool access_try_load_keys(Error *err)
{
    KeySet fresh = {0};
    if (settings.api_key_file && !attempt(read_keys, &fresh, err)) {
        arena_free(&fresh.arena);
        return false;
    }
    access_free_keys();
    current = fresh;
    return true;
}

void access_free_keys(void)
{
    arena_free(&current.arena);
    current = (KeySet){0};
}

void access_set_loopback(bool loopback)
{
    on_loopback = loopback;
}

/* The time depends on the length of what was presented, and on nothing of the key. */
static bool same_secret(String presented, String key)
{
    volatile size_t difference = presented.length ^ key.length;
    for (size_t i = 0; i < presented.length; i++)
        difference |= (unsigned char)(presented.bytes[i] ^ key.bytes[i % key.length]);
    return difference == 0;
}

void access_check_key(const Request *request)
{
    if (!settings.api_key_file)
        return;
    const char *header = request_header(request, "Authorization");
    if (!header || strncasecmp(header, "Bearer ", 7) != 0)
        raise_error(ERR_UNAUTHORIZED, "this route needs a key: send 'Authorization: Bearer KEY'");
    const char *token = header + 7 + strspn(header + 7, " ");
    String presented = {token, strcspn(token, " \t")};
    bool known = false;
    for (int i = 0; i < current.keys.count; i++)
        known |= same_secret(presented, current.keys.items[i]);
    if (!known)
        raise_error(ERR_UNAUTHORIZED, "the key is not valid");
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
static bool is_our_host(const char *host)
{
    char name[256];
    size_t length = MIN(strcspn(host, ":"), sizeof name - 1);
    *(char *)mempcpy(name, host, length) = '\0';
    if (length > 1 && name[length - 1] == '.' && !is_listed(settings.allow_host, name) &&
        strcasecmp(name, settings.host) != 0)
        name[length - 1] = '\0'; /* it is only fully qualified */
    struct in_addr address;
    const char *last_dot = strrchr(name, '.');
    return host[0] == '\0' || host[0] == '[' || inet_pton(AF_INET, name, &address) == 1 ||
           strcasecmp(last_dot ? last_dot + 1 : name, "localhost") == 0 ||
           strcasecmp(name, settings.host) == 0 || is_listed(settings.allow_host, name);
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
    bool may_be_rebound = !settings.api_key_file && (on_loopback || (origin && !is_allowed));
    if (may_be_rebound && host && !is_our_host(host))
        raise_coded(ERR_FORBIDDEN, "foreign_host",
                    "'%.200s' is not a name of this daemon; see --allow-host", host);
}
