#include "server/grpc/call.h"

#include <stdio.h>
#include <string.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/core/budgets.h"
#include "server/core/lifecycle.h"
#include "server/grpc/report.h"
#include "server/grpc/status.h"

enum {
    /* A stream is not read while it holds so many messages, or so many windows' worth of them. */
    MAX_MESSAGES = 256,
    MAX_WINDOWS_HELD = 4,
    LEAST_WINDOW = 64 << 10,
    LARGEST_WINDOW = 4 << 20,
    WINDOWS_IN_ALL_BODIES = 32,
    MAX_PROBES = 16,
    MAX_BELIEVED = 4,
    MAX_ABANDONED = 4 * MAX_CALLS,
    CALL_BYTES = 1 << 10, /* with nghttp2's part */
    /* Once the port has closed, a stream that is silent for this long is ended. */
    LAST_SILENCE_NS = 1000 * 1000 * 1000,
};

struct Call {
    Calls *calls;
    int32_t stream;
    Head head;
    size_t charged;
    bool is_accepted, is_probe, is_stirred, is_over;
    TAILQ_ENTRY(Call) link, stirred_link;
    int64_t active_ns;
    int64_t receive_due_ns, send_due_ns; /* 0 while the client owes nothing */

    uint8_t prefix[PREFIX_BYTES];
    size_t prefix_length;
    Delivery *arriving;
    Body unread; /* came while there was no room; the window reopens when all of it is read */
    size_t unread_from;
    bool has_sent_all; /* the client */
    bool has_read_all; /* or will read no more */
    Error *fault;      /* of its input; it is the status, after the replies that are owed */

    DeliveryList deliveries;
    Delivery *unstarted;
    int count;
    size_t held;

    bool has_responded, is_sending;
    size_t sent;
};

uint32_t calls_window(void)
{
    size_t share = budget_limit(&all_bodies) / WINDOWS_IN_ALL_BODIES;
    return (uint32_t)MIN(MAX(share, LEAST_WINDOW), LARGEST_WINDOW);
}

static void stir(Call *call)
{
    if (!call->is_stirred)
        TAILQ_INSERT_TAIL(&call->calls->stirred, call, stirred_link);
    call->is_stirred = true;
}

static void note_activity(Call *call)
{
    call->active_ns = call->calls->active_ns = clock_ns();
}

static int64_t transfer_due(const Call *call)
{
    return call->active_ns + (int64_t)(settings.read_timeout * 1e9);
}

static void check(Call *call, int result)
{
    if (nghttp2_is_fatal(result))
        call->calls->is_broken = true;
}

/* Ending */

static void note_abandoned_change(Delivery *delivery)
{
    if (delivery->stage != DELIVERY_ENDED)
        return;
    Calls *calls = delivery->owner;
    if (calls) {
        TAILQ_REMOVE(&calls->abandoned, delivery, link);
        calls->abandoned_count--;
        calls->running -= !delivery->is_probe;
        calls->wake(calls->context);
    }
    delivery_free(delivery);
}

static void drop(Call *call, Delivery *delivery)
{
    TAILQ_REMOVE(&call->deliveries, delivery, link);
    call->count--;
    call->held -= delivery->weight;
    if (delivery->stage == DELIVERY_UNSTARTED || delivery->stage == DELIVERY_ENDED) {
        delivery_free(delivery);
        return;
    }
    delivery->owner = call->calls;
    delivery->changed = note_abandoned_change;
    TAILQ_INSERT_TAIL(&call->calls->abandoned, delivery, link);
    call->calls->abandoned_count++;
    job_cancel(&delivery->message.job);
}

static Delivery *take_arriving(Call *call)
{
    Delivery *delivery = call->arriving;
    call->arriving = NULL;
    call->calls->arriving_count--;
    return delivery;
}

static void stop_reading(Call *call)
{
    if (call->arriving)
        delivery_free(take_arriving(call));
    body_free(&call->unread);
    call->has_read_all = true;
    call->receive_due_ns = 0;
}

/* Lets go of the stream and all that the call holds. The rest is freed by calls_work. */
static void retire(Call *call, const Error *err)
{
    Calls *calls = call->calls;
    report_call_ended(&call->head, call->sent, err);
    nghttp2_session_set_stream_user_data(calls->session, call->stream, NULL);
    stop_reading(call);
    call->unstarted = NULL;
    while (!TAILQ_EMPTY(&call->deliveries))
        drop(call, TAILQ_LAST(&call->deliveries, DeliveryList));
    budget_return(&all_jobs, call->charged);
    calls->probe_count -= call->is_probe;
    TAILQ_REMOVE(&calls->open, call, link);
    call->is_over = true;
    note_activity(call);
    stir(call);
}

static nghttp2_nv field(const char *name, const char *value, uint8_t flags)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), flags};
}

/* Sends the headers, the trailers, or both as one. */
static void submit_fields(Call *call, bool is_last, const Error *err)
{
    nghttp2_nv fields[6], *next = fields;
    char number[4], text[MAX_STATUS_TEXT];
    if (!call->has_responded) {
        *next++ = field(":status", head_http_status(&call->head), 0);
        *next++ = field("content-type", "application/grpc", 0);
        *next++ = field("grpc-accept-encoding", "identity,deflate,gzip", 0);
        *next++ = field("x-request-id", call->head.id, NGHTTP2_NV_FLAG_NO_INDEX);
    }
    call->has_responded = true;
    if (is_last) {
        if (err)
            snprintf(number, sizeof number, "%d", status_of(err));
        *next++ = field("grpc-status", err ? number : "0", 0);
    }
    if (err) {
        status_text(text, err);
        *next++ = field("grpc-message", text, NGHTTP2_NV_FLAG_NO_INDEX);
    }
    check(call, nghttp2_submit_headers(call->calls->session, is_last ? NGHTTP2_FLAG_END_STREAM : 0,
                                       call->stream, NULL, fields, (size_t)(next - fields), NULL));
}

/* With OK if `err` is NULL. A status cannot follow half a reply, so then the stream is reset. */
static void end(Call *call, const Error *err)
{
    if (call->is_sending)
        check(call,
              nghttp2_submit_rst_stream(call->calls->session, 0, call->stream, NGHTTP2_CANCEL));
    else
        submit_fields(call, true, err);
    retire(call, err);
}

static void end_as(Call *call, ErrorKind kind, const char *message)
{
    Error err;
    fail(&err, kind, "%s", message);
    end(call, &err);
}

void call_cancel(Call *call)
{
    Error err;
    fail(&err, ERR_CANCELLED, "the call was cancelled");
    retire(call, &err);
}

/* The requests of a stream that came before the fault are still answered. */
static void refuse_input(Call *call, const Error *err)
{
    if (call->head.method->streams && call->count > 0)
        call->fault = mem_alloc(sizeof *err);
    if (!call->fault) {
        end(call, err);
        return;
    }
    *call->fault = *err;
    stop_reading(call);
}

/* Replies */

static ssize_t measure_frame(nghttp2_session *session, int32_t stream, uint8_t *unused, size_t most,
                             uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)unused, (void)source, (void)context;
    const Call *call = nghttp2_session_get_stream_user_data(session, stream);
    if (!call)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    size_t unsent = TAILQ_FIRST(&call->deliveries)->unsent;
    *flags = NGHTTP2_DATA_FLAG_NO_COPY | (unsent <= most ? NGHTTP2_DATA_FLAG_EOF : 0);
    return (ssize_t)MIN(unsent, most);
}

static void send_next(Call *call)
{
    Delivery *first = TAILQ_FIRST(&call->deliveries);
    if (!first && call->has_read_all)
        end(call, call->fault);
    if (!first || first->stage != DELIVERY_ENDED || call->is_sending)
        return;
    const Job *job = &first->message.job;
    if (!delivery_prepare_reply(first)) {
        end(call, &job->error);
        return;
    }
    if (job->failed)
        report_failed_message(&call->head, job);
    if (!call->has_responded)
        submit_fields(call, false, NULL);
    check(call, nghttp2_submit_data(call->calls->session, 0, call->stream,
                                    &(nghttp2_data_provider){.read_callback = measure_frame}));
    call->is_sending = true;
    note_activity(call);
    call->send_due_ns = transfer_due(call);
}

void call_give_bytes(Call *call, char *into, size_t length)
{
    delivery_take_reply(TAILQ_FIRST(&call->deliveries), into, length);
    call->sent += length;
}

void call_note_frame_sent(Call *call)
{
    Delivery *first = TAILQ_FIRST(&call->deliveries);
    note_activity(call);
    if (first->unsent > 0)
        return;
    call->is_sending = false;
    call->send_due_ns = 0;
    drop(call, first);
    if (call->unread.length > 0 || call->unstarted)
        stir(call);
    send_next(call);
}

/* Jobs */

static void reweigh(Call *call, Delivery *delivery, size_t weight)
{
    call->held += weight - delivery->weight;
    delivery->weight = weight;
}

static void note_end(Call *call, Delivery *delivery)
{
    call->calls->running -= !delivery->is_probe;
    reweigh(call, delivery, delivery->body.length + delivery->message.job.arena.bytes);
}

static void note_change(Delivery *delivery)
{
    Call *call = delivery->owner;
    if (delivery->stage == DELIVERY_ENDED)
        note_end(call, delivery);
    else
        reweigh(call, delivery, delivery->body.length); /* it may have been inflated */
    stir(call);
    call->calls->wake(call->calls->context);
}

static bool is_heavy(const Call *call)
{
    return call->held >= (size_t)MAX_WINDOWS_HELD * calls_window();
}

static void start_jobs(Call *call)
{
    if (!call->head.method->streams && !call->has_read_all)
        return;
    for (Delivery *next; (next = call->unstarted);) {
        const Delivery *before = TAILQ_PREV(next, DeliveryList, link);
        if (before && (before->stage < DELIVERY_HANDLED || (next->is_compressed && is_heavy(call))))
            return;
        call->unstarted = TAILQ_NEXT(next, link);
        Calls *calls = call->calls;
        bool needs_place = calls->running == 0 && !calls->has_place;
        calls->running += !next->is_probe;
        delivery_start(next, calls->reactor, needs_place);
        if (next->stage == DELIVERY_ENDED)
            note_end(call, next);
    }
}

/* Requests */

static bool has_room(const Call *call)
{
    return !call->head.method->streams || call->count == 0 ||
           (call->count < MAX_MESSAGES && !is_heavy(call));
}

static bool fail_not_one_message(Error *err)
{
    return fail(err, ERR_WRONG_METHOD, "this method takes exactly one message");
}

static bool open_message(Call *call, Error *err)
{
    if (!call->head.method->streams && call->count > 0)
        return fail_not_one_message(err);
    call->arriving = delivery_try_open(&call->head, call->prefix, call->is_probe, err);
    if (!call->arriving)
        return false;
    /* A length that is believed reserves address space, which a few bytes must not do at will. */
    if (call->calls->arriving_count++ < MAX_BELIEVED || call->arriving->length <= SMALL_BODY)
        call->arriving->body.expected = call->arriving->length;
    return true;
}

static void queue_message(Call *call)
{
    Delivery *delivery = take_arriving(call);
    call->prefix_length = 0;
    if (call->head.method->streams)
        call->receive_due_ns = 0;
    delivery->owner = call;
    delivery->changed = note_change;
    TAILQ_INSERT_TAIL(&call->deliveries, delivery, link);
    call->count++;
    reweigh(call, delivery, delivery->body.length);
    if (!call->unstarted)
        call->unstarted = delivery;
}

/* Takes from `input` until that is empty or there is no room. A message that has begun is always
 * let through. */
static bool read_messages(Call *call, String *input, Error *err)
{
    while (input->length > 0 && (call->prefix_length > 0 || has_room(call))) {
        size_t part;
        if (!call->receive_due_ns) {
            note_activity(call);
            call->receive_due_ns = transfer_due(call);
        }
        if (call->arriving) {
            Body *body = &call->arriving->body;
            part = MIN(input->length, call->arriving->length - body->length);
            if (!body_try_append(body, input->bytes, part, err))
                return false;
        } else {
            part = MIN(input->length, PREFIX_BYTES - call->prefix_length);
            memcpy(call->prefix + call->prefix_length, input->bytes, part);
            call->prefix_length += part;
            if (call->prefix_length == PREFIX_BYTES && !open_message(call, err))
                return false;
        }
        *input = (String){input->bytes + part, input->length - part};
        if (call->arriving && call->arriving->body.length == call->arriving->length)
            queue_message(call);
    }
    return true;
}

static void reopen_window(Call *call, size_t length)
{
    check(call, nghttp2_session_consume_stream(call->calls->session, call->stream, length));
}

void call_take_bytes(Call *call, const uint8_t *bytes, size_t length)
{
    if (!call->is_accepted || call->has_read_all)
        return;
    note_activity(call);
    stir(call);
    String input = {(const char *)bytes, length};
    Error err;
    if ((call->unread.length == 0 && !read_messages(call, &input, &err)) ||
        (input.length > 0 && !body_try_keep(&call->unread, input.bytes, input.length, &err)))
        refuse_input(call, &err);
    else
        reopen_window(call, length - input.length);
}

void call_take_end(Call *call)
{
    call->has_sent_all = true;
    stir(call);
}

static bool catch_up(Call *call, Error *err)
{
    Body *unread = &call->unread;
    if (unread->length > 0) {
        String input = {body_bytes(unread) + call->unread_from, unread->length - call->unread_from};
        if (!read_messages(call, &input, err))
            return false;
        call->unread_from = unread->length - input.length;
        if (input.length > 0)
            return true;
        reopen_window(call, unread->length);
        body_free(unread);
        call->unread_from = 0;
    }
    if (!call->has_sent_all)
        return true;
    if (call->prefix_length > 0)
        return fail_coded(err, ERR_INVALID, MALFORMED_MESSAGE, "the last message is cut short");
    if (!call->head.method->streams && call->count == 0)
        return fail_not_one_message(err);
    stop_reading(call);
    return true;
}

/* Opening */

Call *call_open(Calls *calls, int32_t stream)
{
    Call *call = calls->abandoned_count < MAX_ABANDONED ? mem_zeroed(1, sizeof *call) : NULL;
    if (!call)
        return NULL;
    call->calls = calls;
    call->stream = stream;
    note_activity(call);
    call->head.arrived_ns = call->active_ns;
    call->receive_due_ns = transfer_due(call);
    TAILQ_INIT(&call->deliveries);
    TAILQ_INSERT_TAIL(&calls->open, call, link);
    nghttp2_session_set_stream_user_data(calls->session, stream, call);
    report_call_opened();
    return call;
}

Head *call_head(Call *call)
{
    return &call->head;
}

static bool admit(Call *call, Error *err)
{
    if (!head_try_accept(&call->head, err))
        return false;
    call->is_probe = method_is_probe(call->head.method) && call->calls->probe_count < MAX_PROBES;
    if (!call->is_probe && call->head.key_refusal)
        return fail(err, ERR_UNAVAILABLE,
                    "%d calls with no key are open on this connection already", MAX_PROBES);
    call->calls->probe_count += call->is_probe;
    size_t bytes = call->is_probe ? 0 : CALL_BYTES;
    if (!budget_try_take(&all_jobs, bytes, err))
        return false;
    call->charged = bytes;
    return true;
}

void call_take_head(Call *call)
{
    Error err;
    call->is_accepted = admit(call, &err);
    if (!call->is_accepted) {
        end(call, &err);
    } else if (call->head.method->streams) {
        call->receive_due_ns = 0;
        submit_fields(call, false, NULL); /* some clients send nothing until they have these */
    }
}

/* All calls */

static bool is_past(int64_t due_ns, int64_t now_ns)
{
    return due_ns && now_ns >= due_ns;
}

static void expire(Call *call)
{
    end_as(call, ERR_DEADLINE, "the call's deadline has passed (grpc-timeout)");
}

static void advance(Call *call)
{
    if (call->head.deadline_ns && is_past(call->head.deadline_ns, clock_ns())) {
        expire(call);
        return;
    }
    Error err;
    if (!call->has_read_all && !catch_up(call, &err))
        refuse_input(call, &err);
    if (call->is_over)
        return;
    start_jobs(call);
    send_next(call);
}

void calls_work(Calls *calls)
{
    for (Call *call; (call = TAILQ_FIRST(&calls->stirred));) {
        if (call->is_accepted && !call->is_over)
            advance(call);
        TAILQ_REMOVE(&calls->stirred, call, stirred_link);
        call->is_stirred = false;
        if (call->is_over) {
            mem_free(call->fault);
            mem_free(call);
        }
    }
    calls->has_place = calls->running > 0;
}

bool calls_have_work(const Calls *calls)
{
    return !TAILQ_EMPTY(&calls->stirred);
}

bool calls_are_open(const Calls *calls)
{
    return !TAILQ_EMPTY(&calls->open);
}

static void dismiss(Call *call)
{
    end_as(call, ERR_UNAVAILABLE, "the server is shutting down");
}

static void tend(Call *call, int64_t now_ns)
{
    int64_t closing_ns = call->calls->closing_ns;
    bool is_silent = call->count == 0 && !call->receive_due_ns;
    if (is_past(call->head.deadline_ns, now_ns))
        expire(call);
    else if (is_past(call->receive_due_ns, now_ns))
        end_as(call, ERR_DEADLINE, "the client took too long to send a message (--read-timeout)");
    else if (is_past(call->send_due_ns, now_ns))
        end_as(call, ERR_DEADLINE, "the client took too long to take a reply (--read-timeout)");
    else if (is_silent && closing_ns &&
             now_ns - MAX(call->active_ns, closing_ns) >= LAST_SILENCE_NS)
        dismiss(call);
}

bool calls_tend(Calls *calls, int64_t now_ns)
{
    if (!calls->closing_ns && daemon_state() >= STATE_CLOSING)
        calls->closing_ns = now_ns;
    for (Call *call = TAILQ_FIRST(&calls->open), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (call->is_accepted)
            tend(call, now_ns);
        else if (is_past(call->receive_due_ns, now_ns))
            return false;
    }
    return true;
}

void calls_abort(Calls *calls)
{
    for (Call *call = TAILQ_FIRST(&calls->open), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (call->is_accepted)
            dismiss(call);
    }
}

void calls_init(Calls *calls)
{
    TAILQ_INIT(&calls->open);
    TAILQ_INIT(&calls->stirred);
    TAILQ_INIT(&calls->abandoned);
}

void calls_free(Calls *calls)
{
    while (calls_are_open(calls))
        call_cancel(TAILQ_FIRST(&calls->open));
    calls_work(calls);
    for (Delivery *each = TAILQ_FIRST(&calls->abandoned); each; each = TAILQ_NEXT(each, link))
        each->owner = NULL;
}
