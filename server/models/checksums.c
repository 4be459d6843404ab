#include "server/models/checksums.h"

#include <gnutls/crypto.h>
#include <strings.h>

#include "ir/onnx/files.h"

enum { PIECE_BYTES = 1 << 18, LONGEST_DIGEST = 64 };

static void end_hash(void *hash)
{
    gnutls_hash_deinit(hash, NULL);
}

static void verify(Arena *arena, const Checksum *checksum, const char *folder)
{
    gnutls_digest_algorithm_t algorithm = gnutls_digest_get_id(checksum->algorithm);
    size_t length = gnutls_hash_get_len(algorithm);
    gnutls_hash_hd_t hash = NULL;
    require(length > 0 && length <= LONGEST_DIGEST && gnutls_hash_init(&hash, algorithm) == 0,
            "unknown checksum '%s'; use MD5, SHA1, SHA256 or SHA512", checksum->algorithm);
    arena_defer(arena, end_hash, hash);

    const char *path = arena_printf(arena, "%s/%s", folder, checksum->filename);
    const File *file = file_open_named(arena, path);
    char *piece = arena_buffer(arena, PIECE_BYTES, 1);
    for (size_t at = 0; at < file->size; at += PIECE_BYTES) {
        size_t size = MIN(file->size - at, PIECE_BYTES);
        file_read(file, at, piece, size);
        gnutls_hash(hash, piece, size);
    }
    uint8_t digest[LONGEST_DIGEST];
    gnutls_hash_output(hash, digest);
    char found[2 * LONGEST_DIGEST + 1];
    gnutls_hex_encode(&(gnutls_datum_t){digest, (unsigned)length}, found, &(size_t){sizeof found});
    require(strcasecmp(found, checksum->digest) == 0,
            "%s has the %s checksum %s, but the config expects %s", path, checksum->algorithm,
            found, checksum->digest);
}

void checksums_verify(Arena *arena, const ModelConfig *config, const char *folder)
{
    Arena *scratch = arena_child(arena);
    for (int i = 0; i < config->checksums.count; i++) {
        verify(scratch, &config->checksums.items[i], folder);
        arena_reset(scratch);
    }
}
