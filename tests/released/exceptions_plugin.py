"""A pytest plugin that expects the tests in $RELEASED_EXCEPTIONS to fail.

Unlike an xfail mark it excuses only the test's body, so a daemon that crashes still fails the run.
"""

import json
import os

import pytest

EXCEPTIONS = json.loads(os.environ["RELEASED_EXCEPTIONS"])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if item.nodeid not in EXCEPTIONS:
        return (yield)
    try:
        yield
    except (Exception, pytest.fail.Exception):
        pytest.xfail(EXCEPTIONS[item.nodeid])
    pytest.fail("it passes: take it out of tests/released/releases.toml", pytrace=False)
