"""The command line and the settings."""

import json
import re

import pytest

from support import ROOT, Graph, randn, run_inferd
from support.serving import identity, metric, scaler


@pytest.fixture
def model(tmp_path):
    return scaler().save(tmp_path / "m.onnx")


def test_help_and_version():
    assert re.fullmatch(r"inferd \d+\.\d+\.\d+\n", run_inferd("--version").stdout)
    commands = re.findall(r"^  inferd (\w+)", run_inferd("--help").stdout, re.MULTILINE)
    assert {"serve", "check", "bench", "health"} <= set(commands)
    for command in commands:
        done = run_inferd(command, "--help")
        assert (done.returncode, f"Usage: inferd {command}" in done.stdout) == (0, True)


def test_the_configuration_page_is_current():
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert run_inferd("serve", "--help-markdown").stdout == page


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("sevre", "did you mean 'serve'"),
        ("serve m --prot 1", "did you mean 'port'"),
        ("serve m --port", "needs a value"),
        ("serve m --port 65536", "from 0 to 65535"),
        ("serve m --threads 1.5", "whole number"),
        ("serve m --poll nan", "expected seconds"),
        ("serve m --max-body 3parsecs", "expected a size"),
        ("serve m --disable graph,gradient", "not one of graph, gradients"),
        ("check m --port 1", "unknown option --port"),
        ("check", "usage: inferd check"),
    ],
)
def test_bad_arguments(args, words):
    done = run_inferd(*args.split())
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_flags_win_over_variables_and_those_over_the_file(serve, model, tmp_path):
    file = tmp_path / "inferd.json"
    settings = {"threads": 3, "max_body": "1 MiB", "model-repository": [str(model)]}
    file.write_text("\ufeff" + json.dumps(settings, indent="\t").replace("\n", "\r\n"))

    def threads(*args, **env):
        return metric(serve(*args, env=env), "inferd_compute_threads")

    assert threads("--config", file, INFERD_THREADS="") == 3
    assert threads(INFERD_CONFIG=str(file), INFERD_THREADS="4") == 4
    assert threads("--config", file, "--threads=5", INFERD_THREADS="4") == 5


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n"port": 1,\n}', "line 3"),
        ('{"thread": 1}', "unknown setting 'thread'; did you mean 'threads'"),
        ('{"threads": [1]}', "'threads': expected a single value"),
        ('{"keep-going": "maybe"}', "expected true or false"),
        ("[]", "expected a JSON object"),
    ],
)
def test_bad_settings_files(tmp_path, text, words):
    file = tmp_path / "inferd.json"
    file.write_text(text)
    done = run_inferd("serve", "m", "--config", file)
    assert (done.returncode, words in done.stderr, str(file) in done.stderr) == (2, True, True)


def test_check(model, tmp_path):
    done = run_inferd("check", model)
    assert done.returncode == 0
    assert "input  x: FP32[rows, 2]\noutput y: FP32[rows, 2]\n" in done.stdout
    assert "'absent'" in run_inferd("check", model, "--disable-pass", "absent").stderr

    g = Graph()
    y = g.Second(g.First(g.input(randn(3), "x"), domain="example.com"), domain="example.com")
    done = run_inferd("check", g.build(y, annotate=False).save(tmp_path / "odd.onnx"))
    assert done.returncode == 1
    assert re.search("First.*Second", done.stderr, re.DOTALL)
    assert "input  x: FP32[3]\noutput " in done.stdout


def test_bench(tmp_path):
    g = Graph()
    ids = g.input([[0]], "ids", shape=["batch", "tokens"])
    mask = g.input([[0.0]], "mask", shape=["batch", "tokens"])
    rows = g.Mul(g.Gather(randn(2, 8), ids), g.Unsqueeze(mask, [2]))
    model = g.build(g.MatMul(rows, randn(8, 4), outputs="y")).save(tmp_path / "m.onnx")
    args = ["bench", model, "--shape", "ids:2x5", "--runs", 7]
    result = json.loads(run_inferd(*args, "--json").stdout)
    latency = result["latency_us"]
    assert 0 < latency["min"] <= latency["p50"] <= latency["p99"]
    assert result["runs"] == 7
    assert result["flops"] == sum(layer["flops"] for layer in result["layers"]) >= 2 * 10 * 8 * 4
    assert re.search(
        r"^y +MatMul .*\[2, 5, 4\].*mask \[2, 5\]", run_inferd(*args).stdout, re.M | re.S
    )
    assert "did you mean 'ids'" in run_inferd("bench", model, "--shape", "id:1x1").stderr
    assert "NAME:1x128" in run_inferd("bench", model, "--shape", "ids:1x").stderr


def test_bench_takes_its_inputs_in_turn(model, tmp_path):
    file = tmp_path / "inputs.json"
    file.write_text(json.dumps([{"inputs": {"x": x}} for x in ([[1, 2]], [[3, 4]], [[5]])]))
    args = ["bench", model, "--inputs", file, "--warmup", 1, "--no-layers", "--json", "--runs"]
    assert json.loads(run_inferd(*args, 1).stdout)["layers"] == []
    assert "[1, 1]" in run_inferd(*args, 2).stderr
    unshaped = identity(shape=None).save(tmp_path / "unshaped.onnx")
    assert "give --shape x:" in run_inferd("bench", unshaped).stderr


def test_health(serve, model):
    server = serve(model, "--drain-delay", 600)

    def status(*args):
        return run_inferd("health", *args, env={"INFERD_PORT": str(server.port)}).returncode

    assert status() == 0
    server.process.terminate()
    assert (status(), status("--live")) == (1, 0)
    server.stop()
    assert status("--live") == 1
