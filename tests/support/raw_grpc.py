"""gRPC frame by frame, for clients that stall or misbehave."""

import collections
import itertools
import socket
import struct
import urllib.parse
from dataclasses import dataclass, field

import hpack

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM, ACK, END_HEADERS = 1, 1, 4
MAX_STREAMS, INITIAL_WINDOW = 3, 4
NO_ERROR, REFUSED_STREAM, CANCEL = 0, 7, 8
LARGEST_FRAME, LARGEST_WINDOW = 1 << 14, (1 << 31) - 1


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def _pieces(payload):
    return [payload[at : at + LARGEST_FRAME] for at in range(0, len(payload) or 1, LARGEST_FRAME)]


def greeting(window=LARGEST_WINDOW):
    """`window` is what the server may send on each stream."""
    settings = frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW, window))
    return PREFACE + settings + allow(0, LARGEST_WINDOW - 65535)


def allow(stream, count):
    return frame(WINDOW_UPDATE, 0, stream, struct.pack(">I", count))


def header_block(path, more=None):
    """It refers to no earlier block, so it can be sent again and again."""
    usual = {":method": "POST", ":scheme": "http", ":authority": "x", ":path": path}
    fields = usual | {"content-type": "application/grpc", "te": "trailers"} | (more or {})
    return hpack.Encoder().encode([(*item, True) for item in fields.items()], huffman=False)


def headers(stream, block):
    pieces = _pieces(block)
    return b"".join(
        frame(CONTINUATION if i else HEADERS, END_HEADERS * (i == len(pieces) - 1), stream, piece)
        for i, piece in enumerate(pieces)
    )


def data(stream, payload, end=False):
    pieces = _pieces(payload)
    return b"".join(
        frame(DATA, END_STREAM * (end and i == len(pieces) - 1), stream, piece)
        for i, piece in enumerate(pieces)
    )


def reset(stream):
    return frame(RESET, 0, stream, struct.pack(">I", CANCEL))


def message(body, flag=0):
    body = body if isinstance(body, bytes) else body.SerializeToString()
    return struct.pack(">BI", flag, len(body)) + body


@dataclass
class Answer:
    fields: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    reset: int | None = None
    allowed: int = 0  # what the server has added to the stream's window

    @property
    def status(self):
        return int(self.fields["grpc-status"]) if "grpc-status" in self.fields else None

    @property
    def text(self):
        return urllib.parse.unquote(self.fields.get("grpc-message", ""))

    @property
    def messages(self):
        """Those that have come whole."""
        found, at = [], 0
        while (end := at + 5 + int.from_bytes(self.body[at + 1 : at + 5], "big")) <= len(self.body):
            found.append(bytes(self.body[at + 5 : end]))
            at = end
        return found


class Link:
    """One connection. It reads only when it is told to wait, and heeds no window."""

    def __init__(self, server, window=LARGEST_WINDOW):
        self.socket = socket.create_connection((server.host, server.grpc_port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self.socket.sendall
        self.answers = collections.defaultdict(Answer)
        self.settings, self.goaways = {}, []
        self.streams = itertools.count(1, 2)
        self._input, self._decoder, self._pongs = self.socket.makefile("rb"), hpack.Decoder(), 0
        self.send(greeting(window))
        self.wait(lambda: self.settings)

    def open(self, path, payload=None, more=None, end=True):
        stream = next(self.streams)
        body = b"" if payload is None else data(stream, payload, end)
        self.send(headers(stream, header_block(path, more)) + body)
        return stream

    def call(self, path, payload, more=None):
        return self.result(self.open(path, payload, more))

    def result(self, stream):
        answer = self.answers[stream]
        self.wait(lambda: answer.status is not None or answer.reset is not None)
        return answer

    def sync(self):
        """Returns once the server has read all that was sent."""
        pongs = self._pongs
        self.send(frame(PING, 0, 0, bytes(8)))
        self.wait(lambda: self._pongs > pongs)

    def wait(self, condition):
        while not condition():
            if not self._read_frame():
                raise ConnectionError("the server closed the connection")

    def wait_closed(self):
        while self._read_frame():
            pass

    def _read_frame(self):
        try:
            head = self._input.read(9)
        except ConnectionResetError:
            return False
        if not head:
            return False
        kind, flags, stream = struct.unpack(">BBI", head[3:])
        payload = self._input.read(int.from_bytes(head[:3], "big"))
        answer = self.answers[stream]
        if kind == DATA:
            answer.body += payload
        elif kind == HEADERS:
            answer.fields.update(self._decoder.decode(payload))
        elif kind == RESET:
            answer.reset = int.from_bytes(payload, "big")
        elif kind == WINDOW_UPDATE:
            answer.allowed += int.from_bytes(payload, "big")
        elif kind == SETTINGS and not flags & ACK:
            self.settings = dict(struct.iter_unpack(">HI", payload))
            self.send(frame(SETTINGS, ACK, 0))
        elif kind == PING:
            self._pongs += flags & ACK
        elif kind == GOAWAY:
            self.goaways.append(struct.unpack(">II", payload[:8]))
        return True

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._input.close()
        self.socket.close()
