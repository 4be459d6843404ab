"""The package that `make deb` built."""

import contextlib
import http.client
import json
import re
import ssl
import subprocess
from pathlib import Path

import pytest

from support import INFERD, ROOT, StartupError, run_inferd, server
from support.certificates import self_signed
from support.serving import eventually
from support.tensors import decode

UNIT = "usr/lib/systemd/system/inferd.service"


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
    unit = relocated(root, UNIT)
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and "inferd" not in done.stderr, done.stderr


def hand_over_credentials(root, folder):
    """Fills the folder as systemd.exec(5) says, and gives the manual's settings that name it."""
    unit = relocated(root, UNIT).read_text()
    folder.mkdir()
    for name, default in re.findall(r"^SetCredential=(.+?):(.*)", unit, re.MULTILINE):
        (folder / name).write_text(default)
    for name, source in re.findall(r"^LoadCredential=(.+?):(.*)", unit, re.MULTILINE):
        if Path(source).exists():
            (folder / name).write_bytes(Path(source).read_bytes())
        assert (folder / name).exists(), f"the unit would not start without {source}"
    manual = (ROOT / "docs" / "deployment.md").read_text()
    named = re.findall(r'"([a-z-]+)": "/run/credentials/inferd.service/(.+?)"', manual)
    return {setting: f"--{setting}={folder / name}" for setting, name in named}


@pytest.fixture
def secrets(root):
    (cert, key), keys = self_signed(root / "etc/inferd"), root / "etc/inferd/keys.txt"
    keys.write_text("secret\n")
    yield cert
    for file in (key, cert, keys):
        file.unlink()


def test_its_unit_hands_over_the_keys_and_the_certificate(root, secrets, serve, tmp_path):
    flags = hand_over_credentials(root, tmp_path / "credentials")
    assert flags.keys() == {"api-key-file", "tls-cert", "tls-key"}
    daemon = serve(root / "usr/share/inferd/digits", *flags.values(), wait=False)
    context = ssl.create_default_context(cafile=secrets)

    def status(key):
        link = http.client.HTTPSConnection(daemon.host, daemon.port, context=context)
        with contextlib.closing(link):
            link.request("GET", "/v2/models/digits", headers={"Authorization": f"Bearer {key}"})
            return link.getresponse().status

    eventually(lambda: status("secret") == 200)
    assert status("guess") == 401


def test_a_secret_that_is_named_but_missing_stops_the_start(root, serve, tmp_path):
    flags = hand_over_credentials(root, tmp_path / "credentials")
    example = root / "usr/share/inferd/digits"
    with pytest.raises(StartupError, match="holds no key"):
        serve(example, flags["api-key-file"])
    with pytest.raises(StartupError, match="--tls-cert"):
        serve(example, flags["tls-cert"], flags["tls-key"])
