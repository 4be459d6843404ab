"""Streams a signal through a recurrent cell, then asks what its last output depended on."""

import json
import math
import sys
import urllib.request
from typing import Any

SERVER = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
STEPS = 16


def call(path: str, method: str = "POST", **body: Any) -> Any:
    request = urllib.request.Request(SERVER + path, json.dumps(body).encode(), method=method)
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def slot(array: str, index: int) -> dict[str, Any]:
    return {"array": array, "index": index}


session = call("/sessions")["session"]
base = f"/sessions/{session}"
for name in ("x", "y"):
    call(f"{base}/arrays", name=name, size=STEPS)
call(f"{base}/arrays", name="h", size=STEPS + 1, element_shape=[1, 1, 8])  # h[0] reads as zeros

signal = [math.sin(t / 2) for t in range(STEPS)]
for t, sample in enumerate(signal):
    call(f"{base}/arrays/x/write", index=t, value=[[[sample]]])
    inputs = {"x": slot("x", t), "h": slot("h", t)}
    store = {"y": slot("y", t), "h_next": slot("h", t + 1)}
    call("/infer", model="cell", session=session, inputs=inputs, store=store, record=True)

seed = slot("y", STEPS - 1) | {"value": [[[1]]]}
back = call(f"{base}/backward", seeds=[seed], wrt={"cell": ["readout"]})
slopes = call(f"{base}/arrays/x@{back['source']}/concat")["value"]["data"]
call(base, "DELETE")

print("step       x  d y[last] / d x")
for t, (sample, slope) in enumerate(zip(signal, slopes)):
    bar = "#" * round(40 * abs(slope) / max(map(abs, slopes)))
    print(f"{t:4} {sample:7.3f} {slope:8.4f} {bar}")
print("d y[last] / d readout:", *(f"{g:.3f}" for g in back["gradients"]["cell"]["readout"]["data"]))
