"""ONNX Runtime behind FastAPI, written to be quick: no pydantic model and no thread hand-off."""

import os

import numpy as np
import onnxruntime
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
app = FastAPI()


@app.post("/infer")
async def infer(request: Request):
    body = await request.json()
    inputs = {name: np.array(value, np.float32) for name, value in body["inputs"].items()}
    return JSONResponse({"outputs": {"y": session.run(None, inputs)[0].tolist()}})
