"""ONNX Runtime behind FastAPI, in two styles."""

import os

import numpy as np
import onnxruntime
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
app = FastAPI()


class Body(BaseModel):
    inputs: dict[str, list[list[float]]]


def predict(inputs):
    arrays = {name: np.array(value, np.float32) for name, value in inputs.items()}
    return {"outputs": {"y": session.run(None, arrays)[0].tolist()}}


@app.post("/usual")
def usual(body: Body):
    """As FastAPI's guide has it: a validated body, and blocking work in a plain function."""
    return predict(body.inputs)


@app.post("/tuned")
async def tuned(request: Request):
    """No validation, and the model blocks the event loop, which only a tiny one can afford."""
    return JSONResponse(predict((await request.json())["inputs"]))
