"""Model folders, side files and inferd.json."""

import shutil
import signal

import pytest
from onnx import helper

from support import Graph, Server, StartupError, randn, run_inferd
from support import text_models as tm
from support.serving import add_model, eventually, refused, scaler


def only_model(server):
    [model] = server.get("/models")["models"]
    return model


def described(server):
    model = only_model(server)
    return model["name"], model["task"], model["accepts"]


def test_a_folder_is_named_after_itself(serve, tmp_path):
    folder = tm.embedder(tmp_path / "tiny-v1.5")
    for source, name in [
        (folder, "tiny-v1.5"),
        (f"{folder}/", "tiny-v1.5"),
        (f"other={folder}", "other"),
        (f"variant={folder}/onnx/model.onnx", "variant"),
        (folder / "onnx", "model"),
    ]:
        assert described(serve(source)) == (name, "embedding", ["text"])


def test_a_snapshot_is_named_after_its_repository(serve, tmp_path):
    cache = tmp_path / "models--Owner--tiny-L6-v2"
    snapshot = tm.embedder(cache / "snapshots" / "0123abc")
    (cache / "blobs").mkdir()
    for number, file in enumerate(sorted(snapshot.rglob("*.*"))):
        file.symlink_to(file.rename(cache / "blobs" / str(number)))
    for source in (snapshot, f"\x1b[32m✓ Downloaded\x1b[0m\n  path: {snapshot}"):
        assert described(serve(source)) == ("tiny-L6-v2", "embedding", ["text"])


def test_files_at_the_top_keep_their_names(serve, tmp_path):
    folder = tm.classifier(tmp_path)
    shutil.copy(folder / "onnx" / "model.onnx", folder / "model.onnx")
    assert described(serve(folder)) == ("model", "classification", ["text"])
    assert described(serve(f"m={folder}")) == ("m", "classification", ["text"])


def test_a_repository_has_side_files_in_a_version_or_above_it(serve, tmp_path):
    config = 'output { name: "logits" label_filename: "labels.txt" }'
    add_model(tmp_path, "m", tm.encoder(tm.scoring(2)), config)
    files = {
        "labels.txt": "no\nyes\n",
        "tokenizer.json": "{",
        "1/tokenizer.json": tm.tokenizer().to_str(),
    }
    tm.write_files(tmp_path / "m", files)
    [result] = serve(tmp_path).post("/infer", {"text": "a cat"})["results"]
    assert {each["label"] for each in result["labels"]} == {"no", "yes"}


@pytest.mark.parametrize(
    "files, hint",
    [
        ({"config.json": {}}, "optimum-cli export onnx"),
        ({"onnx/model_q4.onnx": b""}, "onnx/model_q4.onnx"),
    ],
)
def test_a_folder_with_no_model_says_what_to_do(tmp_path, files, hint):
    with pytest.raises(StartupError, match=hint):
        Server(tm.write_files(tmp_path, files))


@pytest.mark.parametrize(
    "files, cause",
    [
        ({"tokenizer.json": '{"model": '}, "tokenizer.json: line 1"),
        ({"tokenizer.json": {"model": {"type": "Morse"}}}, "Morse"),
        ({"tokenizer.json": None, "vocab.txt": "a\n"}, "AutoTokenizer.from_pretrained"),
        ({"tokenizer_config.json": {"model_max_length": "long"}}, "model_max_length"),
        ({"config.json": "[]"}, "config.json: expected an object"),
        ({"config.json": {"id2label": {"x": "a"}}}, "id2label"),
        ({"config.json": {"id2label": {"0": "a", "1": "b"}}}, "2 labels, but the model scores 3"),
    ],
)
def test_a_bad_side_file_is_one_warning_and_tensors_are_served(serve, tmp_path, files, cause):
    case = tm.encoder(tm.scoring(3))
    tm.text_folder(tmp_path, case, files)
    for name in (name for name, content in files.items() if content is None):
        (tmp_path / name).unlink()
    server = serve(tmp_path)
    assert server.infer(case.inputs)["logits"].shape == (2, 3)
    error = refused(server.post, "/infer", {"text": "a cat"})
    assert error.status == 400 and cause in error.message
    [warning] = [line for line in server.log.splitlines() if " warn" in line]
    assert warning.endswith(error.message.split(": ", 1)[1])


def test_side_files_as_python_and_windows_write_them(serve, tmp_path):
    config = '\ufeff{"limit": [-Infinity, NaN],\r\n'
    config += '"id2label": {"1": "NaN \\\\", "0": "\\"Infinity", "2": 5}}'
    server = serve(tm.classifier(tmp_path, files={"config.json": config}))
    [result] = server.post("/infer", {"text": "a cat"})["results"]
    assert {each["label"] for each in result["labels"]} == {"NaN \\", '"Infinity', "5"}


def test_inferd_json_wins(serve, tmp_path):
    own = {"format": 1, "task": "embedding", "pooling": "cls", "normalize": False}
    files = {"inferd.json": own, "1_Pooling/config.json": {"pooling_mode_max_tokens": True}}
    [result] = serve(tm.embedder(tmp_path, files)).post("/infer", {"text": "a cat"})["results"]
    assert result["embedding"] == pytest.approx(tm.expected_output(tmp_path, "a cat")[0], abs=1e-5)


@pytest.mark.parametrize(
    "own, cause",
    [
        ("{", "line 1"),
        ([], "expected an object"),
        ({"lables": []}, "unknown key 'lables'; did you mean 'labels'"),
        ({"format": 2, "new": 1}, "format 2 is newer"),
        ({"format": 2}, "format 2 is newer"),
        ({"task": "classification", "threads": 1}, "unknown key 'threads'"),
        ({"task": "ner"}, "token-classification"),
        ({"task": "detection"}, "logits"),
        ({"max_length": 0}, "max_length"),
        ({"labels": ["a", 1]}, r"labels\[1\]"),
        ({"labels": ["a"]}, "1 labels, but the model scores 3"),
        ({"precision": "half"}, "exact fast"),
    ],
    ids=str,
)
def test_a_bad_inferd_json_fails_the_load(tmp_path, own, cause):
    with pytest.raises(StartupError, match=f"inferd.json.*{cause}"):
        Server(tm.classifier(tmp_path, files={"inferd.json": own}))


def test_a_config_file_of_that_name_is_no_side_file(serve, tmp_path):
    folder = tm.classifier(tmp_path, files={"inferd.json": {"threads": 1, "max_queue": 7}})
    assert described(serve(folder, "--config", folder / "inferd.json"))[1] == "classification"


def test_side_files_are_reloaded_with_the_model(serve, tmp_path):
    server = serve(tm.classifier(tmp_path))
    tm.write_files(tmp_path, {"inferd.json": {"labels": ["x", "x", "x"]}})
    server.process.send_signal(signal.SIGHUP)

    def best():
        return server.post("/infer", {"text": "a"})["results"][0]["labels"][0]["label"]

    eventually(lambda: best() == "x")
    tm.write_files(tmp_path, {"inferd.json": "{"})
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "the old one serves on" in server.log)
    assert best() == "x"


def test_metadata_is_shown_as_text(serve, tmp_path):
    case = scaler()
    metadata = {"author": "A\x1b[2Jb\n", "notes": "n" * 999}
    helper.set_model_props(case.model, metadata)
    path = case.save(tmp_path / "m.onnx")
    model = only_model(serve(path))
    assert (model["task"], model["metadata"]) == (None, metadata)
    assert '"author": "A\\u001b[2Jb\\n"' in run_inferd("check", path).stdout


def test_check_takes_a_folder(tmp_path):
    lines = run_inferd("check", tm.tagger(tmp_path)).stdout.splitlines()
    assert lines[-3:] == ["task   token-classification", "accepts text", "It can be served."]


def sentence_head(g, states):
    return g.ReduceMax(states, [1], keepdims=0, outputs="sentence_embedding")


def unnamed_head(g, states):
    return g.Neg(states, outputs="output")


@pytest.mark.parametrize(
    "architecture, head, task",
    [
        ("XLMRobertaForSequenceClassification", tm.scoring(1), "classification"),
        ("XLMRobertaModel", unnamed_head, "embedding"),
        ("BertForSequenceClassification", sentence_head, "embedding"),
        ("MPNetForMaskedLM", None, "embedding"),
        ("XLMRobertaForMaskedLM", unnamed_head, None),
        ("GPT2LMHeadModel", tm.scoring(3), None),
        ("LlamaForCausalLM", tm.scoring(3), None),
        ("T5ForConditionalGeneration", unnamed_head, None),
        ("BertForQuestionAnswering", unnamed_head, None),
    ],
)
def test_the_task_of_an_architecture(serve, tmp_path, architecture, head, task):
    folder = tm.text_folder(tmp_path, tm.encoder(head), architectures=[architecture])
    assert described(serve(folder))[1] == task


def test_an_encoder_of_speech_is_no_embedder(serve, tmp_path):
    g = Graph()
    case = g.build(g.Neg(g.input(randn(1, 4, 6), "input_features"), outputs="last_hidden_state"))
    assert described(serve(tm.text_folder(tmp_path, case)))[1:] == (None, [])


@pytest.mark.parametrize(
    "head, own, files, cause",
    [
        (tm.scoring(3), {"task": "classification"}, {"config.json": "{"}, "config.json: line 1"),
        (tm.tagging, {"task": "token-classification"}, {"tokenizer.json": "{"}, "tokenizer.json"),
        (None, {"pooling": "cls"}, {"modules.json": {}}, "a list of modules"),
    ],
)
def test_a_good_inferd_json_is_not_blamed_for_another_file(
    serve, tmp_path, head, own, files, cause
):
    case = tm.encoder(head)
    server = serve(tm.text_folder(tmp_path, case, files | {"inferd.json": own}))
    assert server.infer(case.inputs)
    assert cause in refused(server.post, "/infer", {"text": "a cat"}).message


def test_what_inferd_json_replaces_may_be_bad_or_missing(serve, tmp_path):
    modules = [{"type": "Transformer"}, {"type": "Pooling", "path": "1_Pooling"}]
    files = {
        "inferd.json": {"pooling": "cls", "labels": []},
        "modules.json": modules,
        "config.json": {"id2label": ["a"]},
    }
    [result] = serve(tm.embedder(tmp_path, files)).post("/infer", {"text": "a cat"})["results"]
    assert result["embedding"] == pytest.approx(tm.expected_output(tmp_path, "a cat")[0], abs=1e-5)


def test_pooling_that_cannot_be_applied_is_not_passed_over(tmp_path):
    files = {"inferd.json": {"pooling": "cls"}}
    with pytest.raises(StartupError, match="inferd.json: pooling needs the output"):
        Server(tm.text_folder(tmp_path, tm.encoder(sentence_head), files))
