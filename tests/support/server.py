"""Runs the inferd under test: $INFERD, or build/inferd."""

import contextlib
import fcntl
import functools
import os
import re
import select
import shlex
import signal
import subprocess
import tempfile
import time
import weakref
from pathlib import Path

from support.client import Client

ROOT = Path(__file__).resolve().parents[2]
INFERD = os.environ.get("INFERD", str(ROOT / "build" / "inferd"))
# A command to run it under, such as an emulator or valgrind.
_WRAPPER = shlex.split(os.environ.get("TEST_WRAPPER", ""))
_LISTENING = re.compile(r"listening on https?://\S+:(\d+)")
_SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|:\d+: runtime error: ")


class StartupError(Exception):
    """The daemon refused to start, in an orderly way. The text is its log."""


def _command(*args):
    return [*_WRAPPER, INFERD, *map(str, args)]


def _wait_for_exit(process, timeout):
    """Popen.wait alone sleeps for doubling spans, so it can take twice as long as the exit."""
    if process.poll() is None:
        without_pidfd = contextlib.suppress(AttributeError, OSError)
        with without_pidfd, open(os.pidfd_open(process.pid)) as handle:
            exits = select.poll()
            exits.register(handle, select.POLLIN)
            if not exits.poll(timeout * 1000):
                raise subprocess.TimeoutExpired(process.args, timeout)
    return process.wait(timeout)


def run_inferd(*args, env=None, timeout=120):
    """Runs a command to its end and returns the CompletedProcess. A crash fails the test."""
    done = subprocess.run(
        _command(*args),
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | (env or {}),
        timeout=timeout,
    )
    crashed = done.returncode < 0 or _SANITIZER_REPORT.search(done.stderr)
    assert not crashed, f"inferd crashed with status {done.returncode}:\n{done.stderr}"
    return done


class Server(Client):
    """`inferd serve ARGS` on a free port, and a client of it.

    Stopping it, which leaving a `with` block does, fails on a bad exit or a sanitizer report.
    """

    def __init__(self, *args, env=None, wait=True, port=0, headers=None, timeout=120):
        super().__init__(None, headers=headers, timeout=timeout)
        # A file, so that `log` has every line that was written, with no reader to wait for.
        self._log_file, name = tempfile.mkstemp()
        os.unlink(name)
        weakref.finalize(self, os.close, self._log_file)
        fcntl.fcntl(self._log_file, fcntl.F_SETFL, os.O_APPEND)
        self.process = subprocess.Popen(
            _command(*self._arguments(port, args)),
            stdin=subprocess.DEVNULL,
            stdout=self._log_file,
            stderr=subprocess.STDOUT,
            env=os.environ | (env or {}),
        )
        self._stopped = False
        try:
            self._wait_listening()
            if wait:
                self.wait_ready()
        except BaseException:
            self.kill()
            raise

    def _arguments(self, port, args):
        return "serve", "--port", port, *args

    def _wait_listening(self):
        deadline = time.monotonic() + self.timeout
        while not (match := _LISTENING.search(self.log)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self._fail_startup()
            time.sleep(0.001)
        self.port = int(match[1])

    def _reap(self, *good_statuses):
        try:
            status = _wait_for_exit(self.process, self.timeout)
        finally:
            self.kill()
        good = status in good_statuses and not _SANITIZER_REPORT.search(self.log)
        assert good, f"inferd ended with status {status}:\n{self.log[-8000:]}"

    def _fail_startup(self):
        self._reap(1, 2)
        raise StartupError(self.log)

    @property
    def log(self):
        size = os.fstat(self._log_file).st_size
        return os.pread(self._log_file, size, 0).decode(errors="replace")

    def _logged_port(self, words):
        deadline = time.monotonic() + self.timeout
        while not (match := re.search(rf"{words} on \S+:(\d+)", self.log)):
            waiting = self.process.poll() is None and time.monotonic() < deadline
            assert waiting, f"inferd has no port for {words}:\n{self.log[-8000:]}"
            time.sleep(0.001)
        return int(match[1])

    @functools.cached_property
    def grpc_port(self):
        """Needs `--grpc-port 0`."""
        return self._logged_port("gRPC")

    @property
    def grpc_address(self):
        return f"{self.host}:{self.grpc_port}"

    @functools.cached_property
    def metrics_port(self):
        """Needs `--metrics-port 0`."""
        return self._logged_port("metrics")

    def wait_ready(self):
        started = time.monotonic()
        while (waited := time.monotonic() - started) < self.timeout:
            try:
                if self.request("GET", "/v2/health/ready").status == 200:
                    return
            except OSError:
                self._fail_startup()
            time.sleep(min(0.02, 0.001 + waited / 20))
        raise TimeoutError(f"inferd is not ready after {self.timeout} s:\n{self.log}")

    def status(self, field):
        """A number from /proc/PID/status, such as Threads, or VmRSS in KiB."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"^{field}:\s+(\d+)", text, re.MULTILINE)[1])

    def stop(self):
        if not self._stopped:
            self.close()
            self.process.send_signal(signal.SIGTERM)
            self._reap(0)

    def kill(self):
        self._stopped = True
        self.close()
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
