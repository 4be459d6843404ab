"""What the Python tests share: a daemon, its clients, model builders and oracles."""

from support.client import ApiError, Client, Reply
from support.engine import Engine
from support.models import Case, Const, Graph, node_case, randn
from support.oracles import assert_same, run_onnxruntime, run_reference
from support.server import INFERD, ROOT, Server, StartupError, run_inferd
from support.tensors import decode, encode

__all__ = [
    "INFERD",
    "ROOT",
    "ApiError",
    "Case",
    "Client",
    "Const",
    "Engine",
    "Graph",
    "Reply",
    "Server",
    "StartupError",
    "assert_same",
    "decode",
    "encode",
    "node_case",
    "randn",
    "run_inferd",
    "run_onnxruntime",
    "run_reference",
]
