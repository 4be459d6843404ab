import contextlib
import os
import zlib

import pytest

from support import Engine, Server, models

os.environ.setdefault("INFERD_VERIFY_IR", "1")


@pytest.fixture(autouse=True)
def _seed(request):
    """A test draws the same numbers whichever others run."""
    models.reseed(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def engine(tmp_path):
    return Engine(tmp_path)


@pytest.fixture
def serve():
    """Starts Servers that stop when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Server(*args, **options))
