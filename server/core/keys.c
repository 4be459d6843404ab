#include "server/core/keys.h"

#include <gnutls/crypto.h>
#include <pthread.h>
#include <string.h>
#include <strings.h>

#include "config/settings/settings.h"
#include "ir/support/text_file.h"

typedef struct {
    Arena arena;
    VEC(String) keys;
} KeySet;

static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static KeySet current;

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

static void replace_keys(KeySet fresh)
{
    pthread_rwlock_wrlock(&lock);
    KeySet old = current;
    current = fresh;
    pthread_rwlock_unlock(&lock);
    arena_free(&old.arena);
}

bool keys_try_load(Error *err)
{
    KeySet fresh = {0};
    if (settings.api_key_file && !attempt(read_keys, &fresh, err)) {
        arena_free(&fresh.arena);
        return false;
    }
    replace_keys(fresh);
    return true;
}

void keys_free(void)
{
    replace_keys((KeySet){0});
}

/* The time depends on the length of what was presented, and on nothing of the key. */
static bool same_secret(String presented, String key)
{
    volatile size_t difference = presented.length ^ key.length;
    for (size_t i = 0; i < presented.length; i++)
        difference |= (unsigned char)(presented.bytes[i] ^ key.bytes[i % key.length]);
    return difference == 0;
}

static bool is_known(String presented)
{
    bool known = false;
    pthread_rwlock_rdlock(&lock);
    for (int i = 0; i < current.keys.count; i++)
        known |= same_secret(presented, current.keys.items[i]);
    pthread_rwlock_unlock(&lock);
    return known;
}

static bool is_bearer(const char *header)
{
    return header && strncasecmp(header, "Bearer ", 7) == 0;
}

String keys_presented(const char *authorization)
{
    if (!is_bearer(authorization))
        return authorization ? (String){authorization, strlen(authorization)} : (String){"", 0};
    const char *token = authorization + 7 + strspn(authorization + 7, " ");
    return (String){token, strcspn(token, " \t")};
}

const char *keys_refusal(const char *authorization)
{
    if (!settings.api_key_file)
        return NULL;
    if (!is_bearer(authorization))
        return "this route needs a key: send 'Authorization: Bearer KEY'";
    return is_known(keys_presented(authorization)) ? NULL : "the key is not valid";
}

void keys_digest(String key, uint8_t digest[32])
{
    if (gnutls_hash_fast(GNUTLS_DIG_SHA256, key.bytes, key.length, digest) < 0)
        raise_error(ERR_INTERNAL, "SHA-256 is not available");
}
