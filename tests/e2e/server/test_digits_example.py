"""The bundled example, as `make run` serves it."""

from support import ROOT, decode

EXAMPLE = ROOT / "examples" / "digits"


def test_the_sample_request_shows_a_seven(serve):
    server = serve(EXAMPLE / "digits.onnx")
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = server.post("/infer", (EXAMPLE / "request.json").read_bytes(), as_curl_sends_it)
    assert decode(reply["outputs"]["logits"]).argmax() == 7
