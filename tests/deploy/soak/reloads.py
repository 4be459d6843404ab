"""Reloads of any model, under the other clients' requests."""

import collections

from deploy.soak.traffic import Traffic

# By model. Lists, as threads can append to one with no lock.
RELOADS_BEGUN, RELOADS_DONE = collections.defaultdict(list), collections.defaultdict(list)


class Reloads(Traffic):
    @staticmethod
    def _prepare(root):
        return sorted(path.stem for path in root.iterdir())

    def reload(self):
        if self._chance(0.3):
            model = self._pick(self._known)
            RELOADS_BEGUN[model].append(self)
            self._server.request("POST", f"/v2/repository/models/{model}/load").checked()
            RELOADS_DONE[model].append(self)
