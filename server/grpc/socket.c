#include "server/grpc/socket.h"

#include <errno.h>
#include <gnutls/x509.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "config/settings/settings.h"
#include "ir/support/text_file.h"

enum { LONGEST_KEEPALIVE_S = 32767 };

struct Tls {
    gnutls_certificate_credentials_t credentials;
    gnutls_priority_t priorities;
    bool verifies_clients;
};

static void free_tls(void *context)
{
    Tls *tls = context;
    if (tls->credentials)
        gnutls_certificate_free_credentials(tls->credentials);
    if (tls->priorities)
        gnutls_priority_deinit(tls->priorities);
}

static gnutls_datum_t read_pem(Arena *arena, const char *path)
{
    String text = file_read_text(arena, path);
    return (gnutls_datum_t){(unsigned char *)text.bytes, (unsigned)text.length};
}

Tls *tls_load(Arena *arena, const Endpoint *endpoint)
{
    require(endpoint->tls_cert || !endpoint->tls_client_ca,
            "clients' certificates can be checked only if the server has one too");
    if (!endpoint->tls_cert)
        return NULL;
    Tls *tls = ARENA_NEW(arena, Tls, 1);
    arena_defer(arena, free_tls, tls);
    if (gnutls_certificate_allocate_credentials(&tls->credentials) < 0 ||
        gnutls_priority_init(&tls->priorities, TLS_PRIORITIES, NULL) < 0)
        raise_error(ERR_INTERNAL, "cannot set up TLS");
    gnutls_datum_t cert = read_pem(arena, endpoint->tls_cert);
    gnutls_datum_t key = read_pem(arena, endpoint->tls_key);
    int status =
        gnutls_certificate_set_x509_key_mem(tls->credentials, &cert, &key, GNUTLS_X509_FMT_PEM);
    require(status >= 0, "cannot serve gRPC with the certificate %s and the key %s: %s",
            endpoint->tls_cert, endpoint->tls_key, gnutls_strerror(status));
    tls->verifies_clients = endpoint->tls_client_ca;
    if (tls->verifies_clients) {
        gnutls_datum_t ca = read_pem(arena, endpoint->tls_client_ca);
        require(gnutls_certificate_set_x509_trust_mem(tls->credentials, &ca, GNUTLS_X509_FMT_PEM) >
                    0,
                "%s holds no certificate", endpoint->tls_client_ca);
    }
    return tls;
}

static bool start_tls(Socket *socket, const Tls *tls)
{
    static const gnutls_datum_t h2 = {(unsigned char *)"h2", 2};
    static gnutls_typed_vdata_st for_clients = {GNUTLS_DT_KEY_PURPOSE_OID,
                                                (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT};
    gnutls_session_t session;
    if (gnutls_init(&session, GNUTLS_SERVER | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL) < 0)
        return false;
    socket->tls = session;
    socket->shakes_hands = true;
    gnutls_transport_set_int(session, socket->fd);
    if (tls->verifies_clients) {
        gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUIRE);
        gnutls_session_set_verify_cert2(session, &for_clients, 1, 0);
    }
    return gnutls_priority_set(session, tls->priorities) >= 0 &&
           gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, tls->credentials) >= 0 &&
           gnutls_alpn_set_protocols(session, &h2, 1, 0) >= 0;
}

bool socket_open(Socket *socket, int fd, const Tls *tls)
{
    *socket = (Socket){fd};
    int yes = 1, quiet_s = (int)MIN(settings.idle_timeout, LONGEST_KEEPALIVE_S);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    /* An open stream may be silent for ever, so only this finds that its client's host has gone. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &yes, sizeof yes);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &quiet_s, sizeof quiet_s);
    return !tls || start_tls(socket, tls);
}

static void end_tls(Socket *socket)
{
    if (socket->tls)
        gnutls_deinit(socket->tls);
    *socket = (Socket){socket->fd};
}

void socket_close(Socket *socket)
{
    end_tls(socket);
    close(socket->fd);
}

static bool must_wait(ssize_t status)
{
    return status == GNUTLS_E_AGAIN || status == GNUTLS_E_INTERRUPTED;
}

/* With room for a whole record each time, none stays behind in GnuTLS where epoll cannot see it. */
static ssize_t read_records(Socket *socket, char *into, size_t room)
{
    if (socket->shakes_hands) {
        int status = gnutls_handshake(socket->tls);
        if (must_wait(status))
            return 0;
        if (status < 0) {
            gnutls_alert_send_appropriate(socket->tls, status);
            return -1;
        }
        socket->shakes_hands = false;
    }
    size_t total = 0;
    while (room - total >= LEAST_READ) {
        ssize_t length = gnutls_record_recv(socket->tls, into + total, room - total);
        if (must_wait(length))
            break;
        if (length <= 0)
            return -1;
        total += (size_t)length;
    }
    return (ssize_t)total;
}

static ssize_t nothing_or_lost(void)
{
    return errno == EAGAIN || errno == EINTR ? 0 : -1;
}

ssize_t socket_read(Socket *socket, char *into, size_t room)
{
    if (socket->tls)
        return read_records(socket, into, room);
    ssize_t length = recv(socket->fd, into, room, 0);
    return length > 0 ? length : length == 0 ? -1 : nothing_or_lost();
}

ssize_t socket_write(Socket *socket, const char *bytes, size_t length)
{
    if (!socket->tls) {
        ssize_t sent = send(socket->fd, bytes, length, MSG_NOSIGNAL);
        return sent >= 0 ? sent : nothing_or_lost();
    }
    size_t total = 0;
    while (total < length) {
        ssize_t sent = gnutls_record_send(socket->tls, bytes + total, length - total);
        if (must_wait(sent))
            break;
        if (sent < 0)
            return -1;
        total += (size_t)sent;
    }
    return (ssize_t)total;
}

bool socket_is_stuck(const Socket *socket)
{
    return socket->shakes_hands && gnutls_record_get_direction(socket->tls) == 1;
}

void socket_finish(Socket *socket)
{
    if (socket->tls && !socket->shakes_hands)
        gnutls_bye(socket->tls, GNUTLS_SHUT_WR);
    end_tls(socket);
    shutdown(socket->fd, SHUT_WR);
}

bool socket_has_unsent(const Socket *socket)
{
    int bytes = 0;
    ioctl(socket->fd, SIOCOUTQ, &bytes);
    return bytes > 1; /* the end of the stream counts as one */
}
