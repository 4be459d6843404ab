"""Streamed completions on raw sockets. It shares the daemon's cores, so it parses no token."""

import re
import selectors
import time

from support.serving import raw_request, send

_END = b"data: [DONE]"


class Stream:
    """Greedy, past any end. One that `leaves` closes its connection at the first token."""

    def __init__(self, prompt, count, leaves=False):
        self.prompt, self.count, self.leaves = prompt, count, leaves
        body = {"model": "m", "prompt": prompt, "max_tokens": count, "temperature": 0}
        body |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
        self._request = raw_request("/v1/completions", body, "Content-Type: application/json")
        self._received = bytearray()
        self.sent = self.first = self.ended = None

    def open(self, server):
        self.sent = time.perf_counter()
        return send(server, self._request)

    def take(self, data):
        """Returns whether the stream is over."""
        now = time.perf_counter()
        self._received += data
        if not data or not b"HTTP/1.1 200".startswith(self._received[:12]):
            raise RuntimeError(f"the stream failed: {bytes(self._received[-600:])}")
        if self.first is None and b"data: " in self._received:
            self.first = now
        if _END in self._received[-64:]:
            self.ended = now
            assert self.usage("completion_tokens") == self.count
        return bool(self.ended or (self.leaves and self.first))

    def usage(self, key):
        found = re.search(rb'"%b": ?(\d+)' % key.encode(), self._received)
        assert found, f"no {key} in {bytes(self._received[-600:])}"
        return int(found[1])

    @property
    def wait(self):
        """The seconds to the first token."""
        return self.first - self.sent


def run(server, streams, at_once=1):
    waiting = list(reversed(streams))
    with selectors.DefaultSelector() as selector:
        while waiting or selector.get_map():
            while waiting and len(selector.get_map()) < at_once:
                stream = waiting.pop()
                selector.register(stream.open(server), selectors.EVENT_READ, stream)
            ready = selector.select(server.timeout)
            assert ready, "the daemon has gone quiet"
            for key, _ in ready:
                if key.data.take(key.fileobj.recv(1 << 16)):
                    selector.unregister(key.fileobj)
                    key.fileobj.close()
    return streams


def decode_rate(streams):
    """Tokens a second, from the first token of any to the end of all."""
    elapsed = max(stream.ended for stream in streams) - min(stream.first for stream in streams)
    return sum(stream.count - 1 for stream in streams) / elapsed
