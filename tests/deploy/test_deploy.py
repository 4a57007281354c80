import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def output(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    environment = {"PATH": os.environ["PATH"], "POSTGRES_PASSWORD": "test"}
    return subprocess.check_output([program, *arguments], cwd=ROOT, env=environment, text=True)


def compose(*files):
    options = [f"--file={DEPLOY / name}" for name in ("compose.yaml", *files)]
    return json.loads(output("docker-compose", *options, "--profile=cli", "config", "--format=json"))[
        "services"
    ]


def kustomize(overlay):
    return output("kubectl", "kustomize", DEPLOY / "kubernetes" / overlay)


def pod(overlay):
    resources = {resource["kind"]: resource for resource in yaml.safe_load_all(kustomize(overlay))}
    assert "Secret" not in resources
    return resources["Deployment"]["spec"]["template"]["spec"]


def drain_timeout(arguments):
    return int(arguments[arguments.index("--drain-timeout") + 1])


def test_compose_pins_images_and_publishes_on_loopback_only():
    services = compose().values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    assert all(re.search(r":\d+\.\d+", service["image"]) for service in services if "build" not in service)


def test_compose_lets_workers_drain_and_share_blobs():
    services = compose()
    worker = services["worker"]
    minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", worker["stop_grace_period"]).groups()
    assert int(minutes) * 60 + int(seconds) > drain_timeout(worker["command"])
    for service in (worker, services["nexus"]):
        [volume] = service["volumes"]
        assert Path(service["environment"]["NEXUS_BLOB_STORE"]).is_relative_to(volume["target"])


def test_containers_are_loosened_only_for_the_sandbox():
    assert "unconfined" not in json.dumps(compose()) + kustomize("base").lower()
    assert "seccomp=unconfined" in compose("compose.sandbox.yaml")["worker"]["security_opt"]
    assert pod("sandbox")["containers"][0]["securityContext"]["procMount"] == "Unmasked"


@pytest.mark.parametrize("overlay", ["base", "sandbox"])
def test_pods_are_not_root_and_have_time_to_drain(overlay):
    spec = pod(overlay)
    assert spec["securityContext"]["runAsNonRoot"]
    assert spec["terminationGracePeriodSeconds"] > drain_timeout(spec["containers"][0]["args"])


@pytest.mark.parametrize("overlay", ["base", "sandbox"])
def test_manifests_fit_the_kubernetes_schema(overlay, tmp_path):
    (tmp_path / "all.yaml").write_text(kustomize(overlay))
    assert output("kubernetes-validate", "--strict", tmp_path / "all.yaml").count(" passed ") == 3


def test_the_image_has_a_worker_that_takes_the_options_it_is_given(tmp_path):
    allowed = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    for line in re.findall(r"^COPY (.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE):
        for source in line.split():
            assert f"!{source}" in allowed
            (tmp_path / source).symlink_to((ROOT / source).resolve(strict=True))
    usage = subprocess.check_output([sys.executable, "worker.py", "--help"], cwd=tmp_path, text=True)
    manifests = [DEPLOY / "compose.yaml", DEPLOY / "kubernetes/base/worker.yaml"]
    lists = re.findall(r"(?:command|args): \[(.*)\]", "".join(path.read_text() for path in manifests))
    options = set(re.findall(r"--[\w-]+", " ".join(lists)))
    assert options and options <= set(re.findall(r"--[\w-]+", usage))
