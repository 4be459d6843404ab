#include "server/grpc/channel.h"

#include <string.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/core/lifecycle.h"
#include "server/grpc/call.h"
#include "server/grpc/session_memory.h"

enum {
    FRAME_HEADER_BYTES = 9,
    LARGEST_FRAME_TAKEN = 64 << 10,
    /* Streams' own windows push back, so that one that is stuck holds up no other. */
    CONNECTION_WINDOW = 1 << 30,
    MAX_QUEUED_FRAMES = 4 * MAX_CALLS,
    /* Past its limit a head is refused with a status, and past this with a reset. */
    HOPELESS_HEAD_BYTES = 4 * MAX_HEAD_BYTES,
    /* For calls that were sent before the client saw our warning, unless its answer is sooner. */
    LAST_CALL_NS = 100 * 1000 * 1000,
};

static const uint8_t warning_ping[8] = "goodbye";

static const char not_http2[] = "HTTP/1.1 505 HTTP Version Not Supported\r\n"
                                "Content-Type: application/json\r\nConnection: close\r\n\r\n"
                                "{\"error\":\"this is the gRPC port; HTTP has another\","
                                "\"code\":\"wrong_port\"}\n";

struct Channel {
    Calls calls;
    SessionMemory memory;
    int64_t opened_ns;
    int64_t warned_ns; /* that it will take no more calls; or 0 */
    DaemonState opened_in;
    bool has_spoken, has_greeted; /* the client: a first byte, and its settings */
    bool is_dismissed;
    const char *last_words; /* in place of HTTP/2 */
    char *out, *out_end;    /* during a fill */
};

static void check(Channel *channel, int result)
{
    if (nghttp2_is_fatal(result))
        channel->calls.is_broken = true;
}

static Call *call_on(nghttp2_session *session, int32_t stream)
{
    return stream ? nghttp2_session_get_stream_user_data(session, stream) : NULL;
}

static bool is_request_head(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

/* A client that is told that there will be no more calls makes a new connection for them. */
static void warn(Channel *channel, int64_t now_ns)
{
    channel->warned_ns = now_ns;
    check(channel, nghttp2_submit_shutdown_notice(channel->calls.session));
    check(channel, nghttp2_submit_ping(channel->calls.session, 0, warning_ping));
}

static void dismiss(Channel *channel)
{
    nghttp2_session *session = channel->calls.session;
    if (!channel->is_dismissed)
        check(channel,
              nghttp2_submit_goaway(session, 0, nghttp2_session_get_last_proc_stream_id(session),
                                    NGHTTP2_NO_ERROR, NULL, 0));
    channel->is_dismissed = true;
    channel->calls.is_broken |= !channel->has_spoken;
}

static int begin_head(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    Channel *channel = context;
    int32_t stream = frame->hd.stream_id;
    if (!is_request_head(frame))
        return 0;
    if (call_open(&channel->calls, stream)) {
        /* By default the oldest stream would have the connection for as long as it had data. */
        static const nghttp2_extpri in_turns = {NGHTTP2_EXTPRI_DEFAULT_URGENCY, .inc = 1};
        check(channel,
              nghttp2_session_change_extpri_stream_priority(session, stream, &in_turns, 1));
        return 0;
    }
    check(channel, nghttp2_submit_rst_stream(session, 0, stream, NGHTTP2_REFUSED_STREAM));
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int take_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                       size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                       void *context)
{
    (void)flags, (void)context;
    Call *call = call_on(session, frame->hd.stream_id);
    /* gRPC's clients send no trailers. */
    if (!call || !is_request_head(frame) || call_head(call)->bytes > HOPELESS_HEAD_BYTES)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    head_add(call_head(call), (String){(const char *)name, name_length},
             (String){(const char *)value, value_length});
    return 0;
}

static int take_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    Channel *channel = context;
    const nghttp2_frame_hd *hd = &frame->hd;
    channel->has_greeted = true;
    if (hd->type == NGHTTP2_PING && (hd->flags & NGHTTP2_FLAG_ACK) && channel->warned_ns)
        dismiss(channel);
    Call *call = call_on(session, hd->stream_id);
    if (!call || (hd->type != NGHTTP2_HEADERS && hd->type != NGHTTP2_DATA))
        return 0;
    if (hd->flags & NGHTTP2_FLAG_END_STREAM)
        call_take_end(call);
    if (is_request_head(frame))
        call_take_head(call);
    return 0;
}

static int take_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                     size_t length, void *context)
{
    (void)flags;
    check(context, nghttp2_session_consume_connection(session, length));
    Call *call = call_on(session, stream);
    if (call)
        call_take_bytes(call, bytes, length);
    return 0;
}

static int note_closed(nghttp2_session *session, int32_t stream, uint32_t reason, void *context)
{
    (void)reason, (void)context;
    Call *call = call_on(session, stream);
    if (call)
        call_cancel(call);
    return 0;
}

static int give_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
                     size_t length, nghttp2_data_source *source, void *context)
{
    (void)source;
    Channel *channel = context;
    channel->out = mempcpy(channel->out, header, FRAME_HEADER_BYTES);
    call_give_bytes(call_on(session, frame->hd.stream_id), channel->out, length);
    channel->out += length;
    return channel->out_end - channel->out < FRAME_ROOM ? NGHTTP2_ERR_PAUSE : 0;
}

static int note_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    const nghttp2_frame_hd *hd = &frame->hd;
    if (hd->type == NGHTTP2_DATA)
        call_note_frame_sent(call_on(session, hd->stream_id));
    /* The status has gone, so the rest of the request is not needed. */
    if (hd->type == NGHTTP2_HEADERS && (hd->flags & NGHTTP2_FLAG_END_STREAM) &&
        nghttp2_session_get_stream_remote_close(session, hd->stream_id) == 0)
        check(context, nghttp2_submit_rst_stream(session, 0, hd->stream_id, NGHTTP2_NO_ERROR));
    return 0;
}

static nghttp2_session *new_session(Channel *channel, nghttp2_session_callbacks *hooks,
                                    nghttp2_option *options)
{
    nghttp2_session_callbacks_set_on_begin_headers_callback(hooks, begin_head);
    nghttp2_session_callbacks_set_on_header_callback(hooks, take_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(hooks, take_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(hooks, take_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(hooks, note_closed);
    nghttp2_session_callbacks_set_send_data_callback(hooks, give_data);
    nghttp2_session_callbacks_set_on_frame_send_callback(hooks, note_sent);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    /* gRPC's libraries send a value with its outer spaces. */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
    /* Honest clients reset every call that expires. It is their jobs that we limit. */
    nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);
    channel->memory.is_broken = &channel->calls.is_broken;
    nghttp2_mem memory = session_memory_hooks(&channel->memory);
    nghttp2_session *session;
    return nghttp2_session_server_new3(&session, hooks, channel, options, &memory) ? NULL : session;
}

static void greet(Channel *channel)
{
    const nghttp2_settings_entry entries[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_CALLS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, calls_window()},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, LARGEST_FRAME_TAKEN},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HOPELESS_HEAD_BYTES},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    nghttp2_session *session = channel->calls.session;
    check(channel, nghttp2_submit_settings(session, 0, entries, COUNT_OF(entries)));
    check(channel, nghttp2_session_set_local_window_size(session, 0, 0, CONNECTION_WINDOW));
}

Channel *channel_open(Reactor *reactor, void (*wake)(void *context), void *context)
{
    Channel *channel = mem_zeroed(1, sizeof *channel);
    if (!channel)
        return NULL;
    channel->calls = (Calls){NULL, reactor, wake, context};
    calls_init(&channel->calls);
    nghttp2_session_callbacks *hooks = NULL;
    nghttp2_option *options = NULL;
    if (nghttp2_session_callbacks_new(&hooks) == 0 && nghttp2_option_new(&options) == 0)
        channel->calls.session = new_session(channel, hooks, options);
    nghttp2_session_callbacks_del(hooks);
    nghttp2_option_del(options);
    if (!channel->calls.session) {
        channel_close(channel);
        return NULL;
    }
    channel->opened_ns = clock_ns();
    channel->opened_in = daemon_state();
    greet(channel);
    return channel;
}

void channel_close(Channel *channel)
{
    calls_free(&channel->calls);
    nghttp2_session_del(channel->calls.session);
    session_memory_free(&channel->memory);
    mem_free(channel);
}

void channel_feed(Channel *channel, const void *bytes, size_t length)
{
    if (channel->calls.is_broken)
        return;
    ssize_t result = nghttp2_session_mem_recv(channel->calls.session, bytes, length);
    if (result == NGHTTP2_ERR_BAD_CLIENT_MAGIC)
        channel->last_words = not_http2;
    channel->calls.is_broken |= result < 0;
    channel->has_spoken = true;
}

void channel_work(Channel *channel)
{
    if (!channel->calls.is_broken)
        calls_work(&channel->calls);
}

/* Our settings wait for the client's first bytes, which may not be HTTP/2. */
static bool may_send(const Channel *channel)
{
    return channel->has_spoken && !channel->calls.is_broken;
}

size_t channel_fill(Channel *channel, char *into, size_t room)
{
    channel->out = channel->last_words ? stpcpy(into, channel->last_words) : into;
    channel->out_end = into + room;
    channel->last_words = NULL;
    while (may_send(channel) && channel->out_end - channel->out >= FRAME_ROOM) {
        const uint8_t *bytes;
        ssize_t length = nghttp2_session_mem_send(channel->calls.session, &bytes);
        channel->calls.is_broken |= length < 0;
        if (length <= 0)
            break;
        /* Data may have gone out in the same call, but that left a frame's room. */
        channel->out = mempcpy(channel->out, bytes, (size_t)length);
    }
    return (size_t)(channel->out - into);
}

void channel_tend(Channel *channel, int64_t now_ns)
{
    Calls *calls = &channel->calls;
    if (calls->is_broken)
        return;
    double idle_s = (double)(now_ns - MAX(channel->opened_ns, calls->active_ns)) / 1e9;
    if (!calls_tend(calls, now_ns) ||
        (!channel->has_greeted && idle_s >= MIN(settings.read_timeout, settings.idle_timeout))) {
        calls->is_broken = true;
    } else if (channel->warned_ns) {
        if (now_ns - channel->warned_ns >= LAST_CALL_NS)
            dismiss(channel);
    } else if (daemon_state() > MIN(channel->opened_in, STATE_DRAINING) ||
               (idle_s >= settings.idle_timeout && !calls_are_open(calls))) {
        /* One that came while we drain stays until the port closes, or it would only come again. */
        warn(channel, now_ns);
    }
}

void channel_abort(Channel *channel)
{
    if (channel->calls.is_broken)
        return;
    calls_abort(&channel->calls);
    dismiss(channel);
}

void channel_evict(Channel *channel)
{
    if (!channel->calls.is_broken)
        check(channel, nghttp2_session_terminate_session(channel->calls.session, NGHTTP2_NO_ERROR));
}

bool channel_has_more(Channel *channel)
{
    return may_send(channel) &&
           (calls_have_work(&channel->calls) || nghttp2_session_want_write(channel->calls.session));
}

bool channel_is_over(Channel *channel)
{
    nghttp2_session *session = channel->calls.session;
    if (channel->calls.is_broken)
        return !channel->last_words;
    return !nghttp2_session_want_read(session) && !nghttp2_session_want_write(session);
}

bool channel_is_backed_up(Channel *channel)
{
    return nghttp2_session_get_outbound_queue_size(channel->calls.session) > MAX_QUEUED_FRAMES;
}

bool channel_waits_for_job(const Channel *channel)
{
    return channel->calls.running > 0;
}

int64_t channel_active_ns(const Channel *channel)
{
    return channel->calls.active_ns;
}
