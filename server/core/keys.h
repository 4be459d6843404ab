/* The bearer keys of --api-key-file. Any thread may use them. */
#pragma once

#include "ir/support/error.h"
#include "ir/support/string.h"

/* Reads the file, if one is set. On failure the keys stay as they were. */
bool keys_try_load(Error *err);
void keys_free(void);

/* Both take an Authorization header, or NULL. This says why it will not do; NULL if it will. */
const char *keys_refusal(const char *authorization);
/* What the client presents, whether or not the daemon has keys. It may be empty. */
String keys_presented(const char *authorization);

/* What stands for a key where the key itself should not be kept. Raises. */
void keys_digest(String key, uint8_t digest[32]);
