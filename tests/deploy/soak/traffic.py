"""What all kinds of traffic share."""

import numpy as np

# Until it expires, a session holds the model version that it recorded on, with its plans. That
# memory follows the machine's speed, so it has to be small beside the allowed growth.
SESSION_TTL_S = 2


class Traffic:
    """One client. Each public method of a subclass is one kind of traffic, and checks what it gets.

    `_prepare` puts the models in a repository, and returns what all clients then have as `_known`.
    """

    def __init__(self, server, known, seed):
        self._server, self._known, self._rng = server, known, np.random.default_rng(seed)

    def _normal(self, *shape):
        return self._rng.standard_normal(shape, np.float32)

    def _size(self, most):
        return int(self._rng.integers(1, most + 1))

    def _pick(self, choices):
        return choices[self._rng.integers(len(choices))]

    def _chance(self, share):
        return self._rng.random() < share


def kinds_of(traffic):
    return [name for name in vars(type(traffic)) if not name.startswith("_")]
