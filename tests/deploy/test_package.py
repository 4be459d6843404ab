"""The package that `make deb` built."""

import json
import subprocess
from pathlib import Path

import pytest

from support import INFERD, run_inferd, server
from support.tensors import decode


@pytest.fixture(scope="module")
def package():
    version = run_inferd("--version").stdout.split()[1]
    (file,) = Path(INFERD).parent.glob(f"inferd_{version}_*.deb")
    return file


@pytest.fixture(scope="module")
def root(package, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
    return folder


def relocated(root, file):
    text = (root / file).read_text()
    for folder in ("/usr/", "/etc/"):
        text = text.replace(folder, f"{root}{folder}")
    copy = root / Path(file).name
    copy.write_text(text)
    return copy


def test_it_depends_on_its_shared_libraries(package):
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    assert "libmicrohttpd" in depends and "libjansson" in depends


def test_its_configuration_serves_its_example(root, serve, monkeypatch):
    monkeypatch.setattr(server, "INFERD", str(root / "usr/bin/inferd"))
    monkeypatch.chdir(root)
    daemon = serve("--config", relocated(root, "etc/inferd/config.json"))
    request = json.loads((root / "usr/share/inferd/digits/request.json").read_text())
    assert decode(daemon.post("/infer", request)["outputs"]["logits"]).argmax() == 7


def test_systemd_accepts_its_unit(root):
    unit = relocated(root, "usr/lib/systemd/system/inferd.service")
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and "inferd" not in done.stderr, done.stderr
