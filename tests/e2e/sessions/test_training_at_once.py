"""Sessions that train one model at the same time."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import Server, randn
from support.completions import complete, picks, random_prompt
from support.decoders import decoder_folder
from support.learning import ADAMW, SGD, Network
from support.serving import eventually, metric, raw_request, refused, replace, send
from support.sessions import Session

SETS = [{"weights": "head.*"}, {"weights": "*"}, {"lora": {"match": "*", "rank": 2}}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("at_once") / "model.onnx"
    with Server(Network(70, 70).case().save(path)) as started:
        yield started


def lesson(number, steps=3):
    rng = np.random.default_rng(number)
    body = {"inputs": {"x": np.float32(rng.normal(size=(5, 70)))}, "batch_size": 3, "steps": steps}
    loss = {"cross_entropy": "logits", "labels": rng.integers(0, 3, 5).tolist()}
    return body | SETS[number % 3] | {"loss": loss, "optimizer": [SGD, ADAMW][number % 2]}


def test_a_hundred_sessions_end_with_the_bits_that_they_get_alone(server):
    x, is_over = {"x": randn(2, 70)}, threading.Event()

    def learn(number):
        session = Session(server)
        losses = [session.train(**lesson(number))["losses"] for _ in range(2)]
        ending = losses, session.download(), session.infer(x)["logits"].tobytes()
        session.delete()
        return ending

    def plain_answers():
        answers = set()
        while not answers or not is_over.is_set():
            answers.add(server.infer(x)["logits"].tobytes())
        return answers

    base, alone = server.infer(x)["logits"].tobytes(), [learn(number) for number in range(100)]
    assert len({ending[1] for ending in alone}) == 100
    with ThreadPoolExecutor(101) as pool:
        plain = pool.submit(plain_answers)
        try:
            assert list(pool.map(learn, range(100))) == alone
        finally:
            is_over.set()
    assert plain.result() == {base}
    eventually(lambda: metric(server, "inferd_session_bytes") == 0)


def test_requests_to_one_session_take_turns(server):
    session, twin, x = Session(server), Session(server), {"x": randn(2, 70)}
    states = {twin.infer(x)["logits"].tobytes()}
    for _ in range(8):
        twin.train(**lesson(1))
        states.add(twin.infer(x)["logits"].tobytes())

    def train_and_ask(_):
        return session.train(**lesson(1))["step"], session.infer(x)["logits"].tobytes()

    with ThreadPoolExecutor(8) as pool:
        steps, answers = zip(*pool.map(train_and_ask, range(8)))
    assert sorted(steps) == list(range(3, 25, 3)) and set(answers) <= states
    assert session.download() == twin.download()


def has_run(server, count):
    start = metric(server, "inferd_plan_cache_hits_total")
    return lambda: metric(server, "inferd_plan_cache_hits_total") > start + count


def test_a_cancelled_request_leaves_the_weights_and_the_optimizer(server):
    session, twin = Session(server), Session(server)
    for each in (session, twin):
        each.train(**lesson(1))
    endless = lesson(1, 10**6) | {"inputs": {"x": np.ones((5, 70)).tolist()}}
    is_under_way = has_run(server, 10)
    with send(server, raw_request(f"{session.path}/train", endless)):
        eventually(is_under_way)
        assert session.download() == twin.download()
        assert refused(session.train, **lesson(1), timeout_ms=20).status == 504
    assert session.train(**lesson(1)) == twin.train(**lesson(1))
    assert session.download() == twin.download()


def test_ending_the_session_ends_its_training(server):
    session, is_under_way = Session(server), has_run(server, 10)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(refused, session.train, **lesson(1, 10**6))
        eventually(is_under_way)
        session.delete()
        assert training.result().status == 404


def test_adapters_come_and_go_while_a_decoder_generates(serve, tmp_path):
    folder = decoder_folder(tmp_path / "chat", attention="gqa_packed", layers=1)
    server, prompt, files = serve(f"model={folder}", "--poll", "0.01"), random_prompt(5), []
    session, is_over = Session(server), threading.Event()
    for _ in range(2):
        session.train(text="the cat sat", loss={"cross_entropy": "logits"}, lora={"match": "*"})
        files.append(session.download())

    def answer(name):
        return picks(complete(server, prompt, 6, model=name))

    def save(name, file):
        replace(folder / "adapters" / f"{name}.safetensors", file)
        eventually(lambda: name in server.get("/models")["models"][0].get("adapters", []))
        return answer(f"model:{name}")

    def keep_asking(name, wanted):
        while not is_over.is_set():
            assert answer(name) == wanted

    first, second = save("first", files[0]), save("second", files[1])
    assert first != second
    with ThreadPoolExecutor(2) as pool:
        wanted = {"model": answer("model"), "model:second": second}
        askers = [pool.submit(keep_asking, *pair) for pair in wanted.items()]
        try:
            (folder / "adapters" / "first.safetensors").unlink()
            assert [save(f"next{i}", files[i]) for i in range(2)] == [first, second]
            save("next0", files[1])
            eventually(lambda: answer("model:next0") == second)
        finally:
            is_over.set()
    assert [asker.result() for asker in askers] == [None, None]
    assert refused(answer, "model:first").status == 404
