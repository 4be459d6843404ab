"""Forms as clients write them, and files as curl sends them by mistake."""

import numpy as np
import pytest

from support import ApiError, Graph, Server
from support.pictures import mirror, picture, save_folder, saved

FORM = "multipart/form-data; boundary=xy"
PHOTOS = [picture(3, 2, seed=seed) for seed in range(3)]
FILES = [saved(photo) for photo in PHOTOS]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uploads") / "mirror"
    with Server(save_folder(folder, mirror(("n", "h", "w", 3), np.uint8))) as started:
        yield started


@pytest.fixture
def echo(engine, serve):
    g = Graph()
    text = g.input(np.array([["a"]], object), "review", ["n", 1])
    return serve(engine.save(g.build(g.Identity(text, outputs="y"))))


def form(*parts, boundary=b"xy"):
    opened = (b"--%s\r\n%s\r\n\r\n%s\r\n" % (boundary, *part) for part in parts)
    return b"".join(opened) + b"--%s--\r\n" % boundary


def field(parameters, value):
    return b"Content-Disposition: form-data; " + parameters, value


def answer(server, body, content_type=FORM, path="/infer"):
    (output,) = server.post(path, body, {"Content-Type": content_type})["outputs"].values()
    return output["data"]


def refusal(*request):
    with pytest.raises(ApiError) as caught:
        answer(*request)
    assert caught.value.status == 400
    return caught.value.message


def test_each_field_is_one_item_wherever_it_lies(echo):
    rng = np.random.default_rng(1)
    pieces = ["a", "\r\n", "\r", "-", "--x", "a--xy\r\n"]
    texts = ["".join(rng.choice(pieces, rng.integers(4))) for _ in range(9000)]
    for sent in (texts, ["\r\n--xyz", "\r\n--xy--z", "", ""]):
        assert answer(echo, form(*(field(b'name="text"', text.encode()) for text in sent))) == sent


def test_forms_of_other_clients(server):
    parts = [field(b'name="image"; filename="a.png"', file) for file in FILES]
    unquoted = [field(b"name=image; filename=a.png; filename*=utf-8''a.png", f) for f in FILES]
    listed = [(b'Content-Disposition: attachment; filename="a.png"', file) for file in FILES[:2]]
    mixed = field(
        b'name="image"\r\ncontent-type: multipart/mixed; boundary=z', form(*listed, boundary=b"z")
    )
    for body, content_type in [
        (form(*unquoted), 'multipart/form-data; boundary="xy"'),
        (form(*parts), FORM + "; charset=UTF-8"),
        (b"preamble\r\n" + form(*parts) + b"epilogue", FORM),
        (form(mixed, parts[2]), FORM),
    ]:
        assert answer(server, body, content_type) == np.ravel(PHOTOS).tolist()


def test_a_file_is_named_as_it_was_sent(server):
    body = form(field(b'filename="a; name=\\"b\\".png"; name="image"', b""))
    assert refusal(server, body).startswith('images[0] (a; name="b".png): it is empty')


def test_a_form_that_is_cut_short_is_refused(server):
    body = form(*[field(b'name="image"', FILES[0])] * 2)
    for length in range(1, len(body) - 2, 3):
        assert "ends before its last boundary" in refusal(server, body[:length])
    assert "needs a boundary" in refusal(server, body, "multipart/form-data")


def test_slips_of_curl_are_named(server, echo):
    usual = "application/x-www-form-urlencoded"
    for file in (FILES[0], saved(PHOTOS[0], "JPEG")):
        assert "--data-binary" in refusal(server, file.translate(None, b"\0\r\n"), usual)
    assert "--data-binary" in refusal(echo, b"reviewgoodbad", "text/csv")
    assert "put @ before" in refusal(server, b"photos/cat.JPG", usual, "/infer?top_k=1")
    assert "text/csv" in refusal(echo, b"id,review\n1,good\n", usual, "/infer?top_k=1")
