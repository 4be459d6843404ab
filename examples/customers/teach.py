"""Two customers teach one model their own handwriting, and each then gets their own answers."""

import json
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

ADAPTERS = Path(sys.argv[1], "adapters")
SERVER = sys.argv[2] if len(sys.argv) > 2 else "http://127.0.0.1:8000"

# In Berlin a 1 starts with a long stroke, and a 7 is crossed. In Boston the first three are 7s.
DRAWINGS = """
    ..####+.  .+#####.  ..#####.  ...##...  ..#####.  ...##...
    ..+..##.  .++..##.  ..+..##.  ...##...  .....##.  ..####..
    .....#+.  .....#+.  .....##.  ...##...  ....##..  .+#..#+.
    ....##..  ....##..  ....##..  ...##...  ..#####.  .+#..#+.
    ....#+..  ....#+..  ....#+..  ...##...  ...##...  .+#..#+.
    ...##...  ...##...  ...+#...  ...##...  ...#+...  .+#..#+.
    ...#+...  ...#+...  ...##...  ...##...  ..##....  ..####..
    ...#....  ..+#....  ...#+...  ...##...  ..#+....  ...##...
"""
LINES = [line.split() for line in DRAWINGS.strip().splitlines()]
UNSEEN, *TAUGHT = [[8 * ".+#".index(dot) for dot in "".join(rows)] for rows in zip(*LINES)]
LABELS = {"berlin": [1, 1, 1, 7, 0], "boston": [7, 7, 1, 7, 0]}


def call(method: str, path: str, **body: Any) -> bytes:
    request = urllib.request.Request(SERVER + path, json.dumps(body).encode(), method=method)
    with urllib.request.urlopen(request) as reply:
        return bytes(reply.read())


def post(path: str, **body: Any) -> Any:
    return json.loads(call("POST", path, **body))


def teach(customer: str) -> None:
    session = "/sessions/" + post("/sessions")["session"]
    losses = post(
        f"{session}/train",
        rows=TAUGHT,
        loss={"cross_entropy": "logits", "labels": LABELS[customer]},
        weights=["fc.*"],
        steps=200,
    )["losses"]
    file = ADAPTERS / f"{customer}.safetensors"
    file.write_bytes(call("GET", f"{session}/weights/digits"))
    call("DELETE", session)
    print(f"{customer}: the loss went from {losses[0]:.3f} to {losses[-1]:.3f}; saved {file}")


def adapters_are_served() -> bool:
    served = json.loads(call("GET", "/models"))["models"][0].get("adapters", [])
    return all(customer in served for customer in LABELS)


ADAPTERS.mkdir(exist_ok=True)
for name in LABELS:
    teach(name)
give_up_at = time.monotonic() + 30
while not adapters_are_served():
    if time.monotonic() > give_up_at:
        sys.exit(f"The daemon has not loaded {ADAPTERS}. Does it serve that folder, with --poll?")
    time.sleep(0.05)

print("", *(line[0] for line in LINES), "", sep="\n")
for adapter in (None, *LABELS):
    best = post("/infer", rows=[UNSEEN], adapter=adapter)["results"][0]["labels"][0]
    print(f"{adapter or 'base':6} reads {best['label']} ({best['score']:.2f})")
