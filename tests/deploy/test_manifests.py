"""The files of config/deploy/ pass their validators, and give inferd flags that it takes."""

import re
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from support import ROOT, grpc_client

DEPLOY = ROOT / "config" / "deploy"
KUBERNETES_VERSION = "1.37"


def documents(name):
    return list(yaml.safe_load_all((DEPLOY / name).read_text()))


def pod_specs():
    """KServe's own schema is not at hand, so its containers are checked as those of a pod."""
    deployment, runtime = documents("kubernetes.yaml")[0], documents("kserve.yaml")[0]
    return [deployment["spec"]["template"]["spec"], {"containers": runtime["spec"]["containers"]}]


def as_pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "inferd"}, "spec": spec}


@pytest.mark.parametrize("resource", [*documents("kubernetes.yaml"), *map(as_pod, pod_specs())])
def test_resources_fit_the_kubernetes_schema(resource):
    kubernetes_validate.validate(resource, KUBERNETES_VERSION, strict=True)


def test_the_validator_notices_a_misspelled_key():
    pod = as_pod(pod_specs()[0] | {"enableServiceLink": False})
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pod, KUBERNETES_VERSION, strict=True)


@pytest.mark.parametrize("spec", pod_specs())
def test_containers_start_and_pass_their_probes(serve, spec):
    (container,) = spec["containers"]
    flags = [re.sub(r"port=\d+", "port=0", flag) for flag in container["args"][2:]]
    server = serve(ROOT / "examples" / "digits", *flags)
    with grpc_client.triton_client(server) as client:
        assert client.is_server_ready()
    for probe in (key for key in container if key.endswith("Probe")):
        assert server.request("GET", container[probe]["httpGet"]["path"]).status == 200


def test_prometheus_is_sent_to_the_port_that_serves():
    pod = documents("kubernetes.yaml")[0]["spec"]["template"]
    runtime = documents("kserve.yaml")[0]["spec"]
    for port, spec in (
        (pod["metadata"]["annotations"]["prometheus.io/port"], pod["spec"]),
        (runtime["annotations"]["prometheus.kserve.io/port"], runtime),
    ):
        assert f"--metrics-port={port}" in spec["containers"][0]["args"]


def test_the_service_leads_to_the_ports_that_serve():
    (container,), service = pod_specs()[0]["containers"], documents("kubernetes.yaml")[1]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert [port["targetPort"] for port in service["spec"]["ports"]] == list(ports)
    assert {f"--{name}-port={ports[name]}" for name in ("grpc", "metrics")} < set(container["args"])


def test_every_replica_has_a_memory_limit():
    """Without one, each would size its own limits as if it had the machine to itself."""
    services = documents("compose.yaml")[0]["services"]
    assert all("mem_limit" in services[name] for name in services["proxy"]["depends_on"])
    assert all("memory" in spec["containers"][0]["resources"]["limits"] for spec in pod_specs())


def test_compose_accepts_its_file():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    subprocess.run([*compose, "--file", DEPLOY / "compose.yaml", "config", "--quiet"], check=True)
