"""The daemon takes as many compute threads as it has cores to run on."""

import os
import re

import pytest

from support import ROOT

EXAMPLE = ROOT / "examples" / "digits"


@pytest.fixture
def one_core():
    """A child inherits the affinity of the thread that starts it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    yield
    os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(("flags", "threads"), [((), 1), (("--threads", 3), 3)])
def test_pinned_to_one_core_it_takes_one_unless_told_otherwise(one_core, serve, flags, threads):
    log = serve(EXAMPLE, *flags).log
    assert int(re.search(r"(\d+) compute thread", log)[1]) == threads
