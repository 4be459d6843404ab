#include "server/grpc/delivery.h"

#include <string.h>

#include "server/core/budgets.h"
#include "server/core/peers.h"
#include "server/core/scheduler.h"

enum { SMALL_JOB_BYTES = 16 << 10 };

static void note_handled(void *context)
{
    Delivery *delivery = context;
    delivery->stage = DELIVERY_HANDLED;
    delivery->changed(delivery);
}

static void note_ended(void *context)
{
    Delivery *delivery = context;
    delivery->stage = DELIVERY_ENDED;
    delivery->changed(delivery);
}

static void sink_end(Job *job)
{
    Delivery *delivery = (Delivery *)job;
    reactor_post(delivery->reactor, &delivery->ended);
}

static const Sink sink = {.end = sink_end};

static size_t own_charge(bool is_probe)
{
    return is_probe ? 0 : sizeof(Delivery);
}

static bool fail_large_probe(Error *err)
{
    return fail(err, ERR_TOO_LARGE, "this method takes a message of at most %d bytes",
                MAX_PROBE_BYTES);
}

static bool check_prefix(const Head *head, uint8_t flag, size_t length, Error *err)
{
    if (flag > 1)
        return fail_coded(err, ERR_INVALID, MALFORMED_MESSAGE,
                          "a message starts with the flag %d, where 0 or 1 belongs", flag);
    if (flag && head->encoding == ENCODING_NONE)
        return fail_coded(err, ERR_INVALID, MALFORMED_MESSAGE,
                          "a message is compressed, but the call has no grpc-encoding");
    if (method_is_probe(head->method) && length > MAX_PROBE_BYTES)
        return fail_large_probe(err);
    return length <= budgets_body_limit() || body_fail_too_large(err);
}

Delivery *delivery_try_open(const Head *head, const uint8_t prefix[PREFIX_BYTES], bool is_probe,
                            Error *err)
{
    size_t length = 0;
    for (int i = 1; i < PREFIX_BYTES; i++)
        length = length << 8 | prefix[i];
    if (!check_prefix(head, prefix[0], length, err) ||
        !budget_try_take(&all_jobs, own_charge(is_probe), err))
        return NULL;
    Delivery *delivery = mem_zeroed(1, sizeof *delivery);
    if (!delivery) {
        budget_return(&all_jobs, own_charge(is_probe));
        fail(err, ERR_NO_MEMORY, "out of memory");
        return NULL;
    }
    admission_open(&delivery->message.job, &sink);
    delivery->message.method = head->method;
    delivery->message.wants_status = head->wants_status;
    delivery->length = length;
    delivery->body.uncharged = is_probe ? MAX_PROBE_BYTES : 0;
    delivery->is_compressed = prefix[0];
    delivery->is_probe = is_probe;
    delivery->deadline_ns = head->deadline_ns;
    delivery->handled = (Notice){note_handled, delivery};
    delivery->ended = (Notice){note_ended, delivery};
    return delivery;
}

void delivery_free(Delivery *delivery)
{
    body_free(&delivery->body);
    text_free(&delivery->own_reply);
    budget_return(&all_jobs, own_charge(delivery->is_probe));
    admission_close(&delivery->message.job);
    mem_free(delivery);
}

static void show_bytes(Delivery *delivery)
{
    delivery->message.bytes = (String){body_bytes(&delivery->body), delivery->body.length};
}

static void handle(Delivery *delivery)
{
    Message *message = &delivery->message;
    admission_count_body(&message->job, message->bytes.length);
    arena_expect(&message->job.arena, SMALL_JOB_BYTES);
    message->method->handler(message);
}

/* Returns false if that is for the bulk queue. */
static bool inflate_message(Delivery *delivery)
{
    bool must_be_small = method_is_probe(delivery->message.method);
    size_t most = must_be_small ? MAX_PROBE_BYTES : delivery->is_large ? SIZE_MAX : LARGE_BODY;
    Error err;
    if (body_try_inflate(&delivery->body, most, &err))
        return true;
    if (err.kind == ERR_NOT_QUICK && !must_be_small)
        return false;
    if (err.kind == ERR_NOT_QUICK)
        fail_large_probe(&err);
    if (err.kind == ERR_INVALID)
        err.code = MALFORMED_MESSAGE;
    raise_again(&err);
}

static void handle_on_worker(void *context)
{
    Delivery *delivery = context;
    if (delivery->is_compressed && !inflate_message(delivery)) {
        delivery->is_large = true;
        job_continue(&delivery->message.job, &bulk_queue, handle_on_worker, delivery);
        return;
    }
    show_bytes(delivery);
    handle(delivery);
    if (delivery->message.method->streams)
        reactor_post(delivery->reactor, &delivery->handled);
}

/* Where the handler runs; NULL for here. */
static Queue *first_queue(const Delivery *delivery)
{
    MethodStart start = delivery->message.method->start;
    if (delivery->is_large)
        return &bulk_queue;
    if (delivery->body.length > SMALL_BODY || start == METHOD_WORKER)
        return &general_queue;
    if (start == METHOD_SMALL_MESSAGE)
        return delivery->is_compressed ? &general_queue : NULL;
    return start == METHOD_MONITOR || delivery->is_compressed ? &monitor_queue : NULL;
}

static void start_job(void *context)
{
    Delivery *delivery = context;
    Job *job = &delivery->message.job;
    admission_start_clock(job);
    if (delivery->deadline_ns && (!job->deadline_ns || delivery->deadline_ns < job->deadline_ns))
        job->deadline_ns = delivery->deadline_ns;
    if (!delivery->is_probe) {
        if (delivery->needs_place)
            peers_require_place();
        admission_charge(job);
    }
    Queue *queue = first_queue(delivery);
    if (queue) {
        job_continue(job, queue, handle_on_worker, delivery);
        return;
    }
    handle(delivery);
    delivery->stage = DELIVERY_HANDLED;
}

void delivery_start(Delivery *delivery, Reactor *reactor, bool needs_place)
{
    delivery->reactor = reactor;
    delivery->needs_place = needs_place;
    delivery->is_large = delivery->body.length > LARGE_BODY;
    delivery->stage = DELIVERY_STARTED;
    if (!delivery->is_compressed)
        show_bytes(delivery);
    if (scheduler_run_here(&delivery->message.job, start_job, delivery))
        delivery->stage = DELIVERY_ENDED;
    else
        scheduler_submit(&delivery->message.job);
}

static bool use_own_reply(Delivery *delivery)
{
    delivery->own_piece = (String){delivery->own_reply.bytes, delivery->own_reply.length};
    delivery->message.reply.items = &delivery->own_piece;
    delivery->message.reply.count = 1;
    return !delivery->own_reply.failed;
}

/* In the method's own form, if it has one. */
static bool reply_with_error(Delivery *delivery)
{
    const Method *method = delivery->message.method;
    return method->reply_error && method->reply_error(&delivery->message, &delivery->own_reply) &&
           use_own_reply(delivery);
}

/* A probe is charged to nothing, and making its reply can take hundreds of times that one's size.
 */
static bool keep_only_reply(Delivery *delivery)
{
    Message *message = &delivery->message;
    for (int i = 0; i < message->reply.count; i++)
        text_append(&delivery->own_reply, message->reply.items[i].bytes,
                    message->reply.items[i].length);
    arena_free(&message->job.arena);
    return use_own_reply(delivery) || fail(&message->job.error, ERR_NO_MEMORY, "out of memory");
}

bool delivery_prepare_reply(Delivery *delivery)
{
    Message *message = &delivery->message;
    if (message->job.failed ? !reply_with_error(delivery)
                            : delivery->is_probe && !keep_only_reply(delivery))
        return false;
    size_t length = 0;
    for (int i = 0; i < message->reply.count; i++)
        length += message->reply.items[i].length;
    if (length > INT32_MAX)
        return fail(&message->job.error, ERR_TOO_LARGE,
                    "the reply has %zu bytes, and a gRPC message holds less than 2 GiB", length);
    for (int i = 1; i < PREFIX_BYTES; i++)
        delivery->prefix[i] = (char)(length >> 8 * (PREFIX_BYTES - 1 - i));
    delivery->sending = (String){delivery->prefix, PREFIX_BYTES};
    delivery->unsent = PREFIX_BYTES + length;
    return true;
}

void delivery_take_reply(Delivery *delivery, char *into, size_t length)
{
    String *piece = &delivery->sending;
    delivery->unsent -= length;
    while (length > 0) {
        while (piece->length == 0)
            *piece = delivery->message.reply.items[delivery->next_piece++];
        size_t part = MIN(length, piece->length);
        into = mempcpy(into, piece->bytes, part);
        *piece = (String){piece->bytes + part, piece->length - part};
        length -= part;
    }
}
