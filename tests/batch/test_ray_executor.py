"""Batch runs on a local Ray instance, and the private Ray API that ray_executor.py patches."""

import inspect
from pathlib import Path
from types import SimpleNamespace

import pytest

import asrlm
from tests import beeps
from tests.batch.helpers import run_in_subprocess, write_mixed_length_audio

# Runs in the driver process: it limits Ray's resources, and gives the workers BeepNetwork.
RAY_SETUP_CODE = """
import functools, ray, ray._private.services, asrlm.batch.ray_executor as cluster
ray._private.services.start_api_server = None  # The run fails if that server is ever started.
ray.init = functools.partial(ray.init, num_cpus=2, object_store_memory=10**8)
start = cluster.RayExecutor
cluster.RayExecutor = lambda build: start(functools.partial(beeps.call_with_beep_network, build))
"""


def test_disable_usage_reports_patches_existing_private_method():
    """A failure means that ray_executor.py or the version bound in setup.cfg must change.

    This test does not start Ray.
    """
    pytest.importorskip("ray")
    from ray._private import node, services

    from asrlm.batch.ray_executor import _disable_usage_reports

    assert hasattr(node.Node, "start_api_server"), "Ray has removed Node.start_api_server"
    method = node.Node.start_api_server
    with _disable_usage_reports():
        assert node.Node.start_api_server is not method
    assert node.Node.start_api_server is method

    # The patch is sufficient only if no other method starts the server. RAY_SETUP_CODE replaces
    # the same function.
    assert hasattr(services, "start_api_server"), "Ray has removed services.start_api_server"
    server_call = "services.start_api_server("
    assert inspect.getsource(node).count(server_call) == 1
    assert server_call in inspect.getsource(method)


@pytest.mark.parametrize("address", ["ray://localhost:10001", "auto"])
def test_ray_client_address_is_rejected_before_connecting(monkeypatch, address):
    ray = pytest.importorskip("ray")
    from asrlm.batch.ray_executor import connect_to_ray

    monkeypatch.setenv("RAY_ADDRESS", "ray://localhost:10001")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("connected"))
    with pytest.raises(asrlm.InputError, match="Ray Client"), connect_to_ray(address, None):
        pass


@pytest.mark.parametrize(
    ("resources", "device_type", "expected"),
    [({"GPU": 1}, "cuda", True), ({"GPU": 1}, "cpu", False), ({"CPU": 1}, "cuda", False)],
)
def test_gpu_is_requested_only_if_workers_use_it(monkeypatch, resources, device_type, expected):
    ray = pytest.importorskip("ray")
    from asrlm.batch.ray_executor import _has_usable_gpu

    device = SimpleNamespace(type=device_type)
    monkeypatch.setattr("asrlm.runtime.device.select_device", lambda: device)
    monkeypatch.setattr(ray, "cluster_resources", lambda: resources)
    monkeypatch.setattr(ray, "remote", lambda **_: lambda task: SimpleNamespace(remote=task))
    monkeypatch.setattr(ray, "get", lambda result: result)
    assert _has_usable_gpu() == expected


def test_ray_output_matches_local_output_after_worker_is_killed(
    run, beep_network, ngram, monkeypatch, capfd
):
    pytest.importorskip("ray")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Loopback only.
    ngram.save("lm.arpa")
    write_mixed_length_audio()
    Path("in/bad.wav").write_text("This is not audio.")
    Path("in/cut.wav").write_bytes(Path("in/3.wav").read_bytes()[:32044])
    command = ("transcribe", "in", "--model", "model", "--lm", "lm.arpa", "--format", "json")
    run(*command, "-o", "expected")
    beeps.schedule_kill(len(beeps.read_call_log()) * 3 // 4)
    beeps.pop_processed_seconds()

    process = run_in_subprocess(
        *command, "-o", "actual", "--ray", "local", setup_code=RAY_SETUP_CODE
    )
    assert process.returncode == 1  # Because of bad.wav.
    assert capfd.readouterr().err.count("cut.wav: the audio is cut off") == 1
    assert not beeps.is_kill_pending()
    assert Path("actual").read_text() == Path("expected").read_text()
    loading_pids = [pid for pid, entry in beeps.read_call_log() if entry == "loaded"]
    assert len(loading_pids) >= 2
    assert len(loading_pids) == len(set(loading_pids)), "a worker loaded the model twice"
