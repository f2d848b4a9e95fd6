"""The `device` and `threads` of a command or a Recognizer."""

import threading
import time

import pytest
import torch

import asrlm
from asrlm.runtime import parallel
from asrlm.runtime.device import select_device
from asrlm.runtime.inference_pool import map_on_inference_threads
from asrlm.runtime.resources import Resources
from tests import beeps


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_workers_and_caller_together_stay_within_threads(threads, monkeypatch):
    monkeypatch.setattr(parallel, "_count_available_cores", lambda: 8)
    busy_ids, busy_counts = set(), []

    def occupy_core(item):
        busy_ids.add(threading.get_ident())
        time.sleep(0.02)
        busy_counts.append(len(busy_ids))
        busy_ids.remove(threading.get_ident())
        return item

    with Resources(None, threads).activate():
        results = map_on_inference_threads(occupy_core, map(occupy_core, range(7)))
        assert list(map(occupy_core, results)) == list(range(7))
    assert max(busy_counts) == threads


def test_recognizer_limits_threads_only_during_its_calls(beep_network):
    original_count = torch.get_num_threads()
    counts = set()
    segments = asrlm.Recognizer("model", lm=None, threads=1).stretches(
        beeps.synthesise_beeps("a cat"),
        beeps.RATE,
        progress=lambda *_: counts.add(torch.get_num_threads()),
    )
    assert next(segments).text == "a cat"
    assert (counts, torch.get_num_threads()) == ({1}, original_count)


def test_device_applies_to_worker_threads_and_mps_is_never_the_default(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with Resources("mps", None).activate():
        assert list(parallel.map_in_threads(lambda _: select_device().type, [0])) == ["mps"]
    assert select_device().type != "mps"


def test_cuda_index_must_exist(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90"])
    for name in ("cpu", "cuda:1"):
        with Resources(name, None).activate():
            assert select_device() == torch.device(name)
    with pytest.raises(asrlm.InputError, match="the highest GPU index is 1"):
        Resources("cuda:2", None)


@pytest.mark.parametrize(
    "options", [{"device": "gpu"}, {"device": 0}, {"threads": 0}, {"threads": 1.5}]
)
def test_invalid_value_is_refused_before_models_load(options):
    with pytest.raises(asrlm.InputError, match=f"`{min(options)}` must be"):
        asrlm.Recognizer("missing", **options)
