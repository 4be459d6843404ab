"""The configs that the manual shows for Triton's users, on real models and through tritonclient."""

import queue
import random
import shutil

import numpy as np
import torch
import transformers

from models import catalog, image_folders, photographs, text_folders
from support import grpc_client
from support.oracles import OnnxRuntime
from support.pictures import opened
from support.triton_models import add_documented


def test_silero_streams_a_hundred_interleaved_sequences(serve, tmp_path):
    path, windows = catalog.path("silero_vad"), catalog.sample("silero_vad").feeds
    add_documented(tmp_path, "sequences.md", "vad", path.read_bytes())
    rng, oracle = random.Random(0), OnnxRuntime(path)
    sequences, expected = {}, {}
    for id in range(1, 101):
        first, gain = rng.randrange(12), np.float32(rng.uniform(0.05, 1))
        sequences[id] = [feed["input"] * gain for feed in windows[first : first + 20]]
        state, expected[id] = windows[0]["state"], []
        for window in sequences[id]:
            outputs = oracle.infer({"input": window, "state": state, "sr": windows[0]["sr"]})
            state = outputs["stateN"]
            expected[id].append(outputs["output"].item())

    order = rng.sample(list(sequences) * 20, 2000)
    replies, sent = queue.Queue(), dict.fromkeys(sequences, 0)
    with grpc_client.triton_client(serve(tmp_path, "--grpc-port", 0)) as client:
        client.start_stream(lambda result, error: replies.put((result, error)))
        for id in order:
            at, sent[id] = sent[id], sent[id] + 1
            inputs = grpc_client.triton_inputs(input=sequences[id][at], sr=windows[0]["sr"][None])
            client.async_stream_infer(
                "vad", inputs, sequence_id=id, sequence_start=at == 0, sequence_end=at == 19
            )
        answers = {id: [] for id in sequences}
        for id in order:
            result, error = replies.get(timeout=60)
            assert error is None
            answers[id].append(result.as_numpy("output").item())
    ours, theirs = (np.array(list(found.values())) for found in (answers, expected))
    print(f"probabilities off by at most {np.abs(ours - theirs).max():.2g}")
    assert len(np.unique(theirs, axis=0)) == 100 and theirs.min() < 0.1 and theirs.max() > 0.9
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


def add_member(root, name, folder, *side_files):
    (root / name / "1").mkdir(parents=True)
    shutil.copy(next(folder.rglob("model.onnx")), root / name / "1")
    for file in side_files:
        shutil.copy(folder / file, root / name)


def test_the_ensembles_give_what_their_python_steps_did(serve, tmp_path):
    add_member(
        tmp_path, "bert", text_folders.exported(text_folders.SST2), "tokenizer.json", "config.json"
    )
    resnet = image_folders.RESNET
    add_member(tmp_path, "resnet", image_folders.folder(resnet), "preprocessor_config.json")
    for name in ("sentiment", "photo"):
        add_documented(tmp_path, "from-triton.md", name)
    texts = ["A warm and funny film.", "Dull, and far too long for what it has to say.", "Naïve!"]
    photo = next(iter(photographs.small().values()))
    with grpc_client.triton_client(serve(tmp_path, "--grpc-port", 0)) as client:
        inputs = grpc_client.triton_inputs(TEXT=np.array(texts, object)[:, None])
        sentiments = client.infer("sentiment", inputs).as_numpy("LOGITS")
        inputs = grpc_client.triton_inputs(INPUT=np.frombuffer(photo, np.uint8)[None])
        classes = client.infer("photo", inputs).as_numpy("OUTPUT")

    tokens = transformers.AutoTokenizer.from_pretrained(text_folders.SST2)(
        texts, padding=True, return_tensors="pt"
    )
    pixels = transformers.AutoImageProcessor.from_pretrained(resnet)(
        opened(photo), return_tensors="pt"
    )
    with torch.no_grad():
        bert = transformers.AutoModelForSequenceClassification.from_pretrained(text_folders.SST2)(
            **tokens
        )
        seen = transformers.AutoModelForImageClassification.from_pretrained(resnet)(**pixels)
    np.testing.assert_allclose(sentiments, bert.logits, atol=1e-4)
    assert classes.argmax() == seen.logits.argmax()
    np.testing.assert_allclose(torch.tensor(classes).softmax(1), seen.logits.softmax(1), atol=0.02)
