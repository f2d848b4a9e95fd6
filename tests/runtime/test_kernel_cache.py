"""The kernels' disk cache, and the private Numba APIs that it uses.

A failure after upgrading Numba means that kernel_cache.py or the bound in setup.cfg must change.
"""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from asrlm.runtime import kernel_cache
from asrlm.utils.errors import WarnOnce
from tests.helpers import ROOT

KERNEL_SOURCE = """
from asrlm.runtime.jit import kernel

@kernel
def increment(value):
    return value + 1
"""
INLINED_SOURCE = """
from asrlm.runtime.jit import inline

@inline
def get_addend():
    return 1
"""
CALLER_SOURCE = """
import sys
from asrlm.inlined import get_addend
from asrlm.runtime.jit import kernel

@kernel
def add(value):
    return value + get_addend()

print(add(1), len(add.stats.cache_hits), "numba.np.arraymath" in sys.modules)
"""


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def call_kernel(tmp_path):
    """A function that defines a kernel anew, checks it, and returns whether it was cached."""
    path = tmp_path / "example.py"
    path.write_text(KERNEL_SOURCE)

    def call(value=1):
        increment = runpy.run_path(str(path), run_name=__name__)["increment"]
        assert increment(value) == value + 1
        return bool(increment.stats.cache_hits)

    return call


def set_build_id(monkeypatch, build_id):
    monkeypatch.setattr(kernel_cache, "_compute_build_id", lambda: build_id)
    monkeypatch.setattr(kernel_cache, "_get_imported_build_id", lambda: build_id)


def test_kernel_is_keyed_by_content_of_whole_package(tmp_path):
    package = tmp_path / "asrlm"
    for name in ("runtime", "utils"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "asrlm" / name, package / name, ignore=ignore)
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER_SOURCE)
    inlined_path = package / "inlined.py"
    environment = {key: value for key, value in os.environ.items() if "NUMBA" not in key}
    environment |= {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "user")}

    def run_caller(inlined_source, mtime):
        inlined_path.write_text(inlined_source)
        os.utime(inlined_path, (mtime, mtime))
        command = [sys.executable, "-B", "-m", "asrlm.caller"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert run_caller(INLINED_SOURCE, mtime=1) == ["2", "0", "True"]
    assert run_caller(INLINED_SOURCE.replace("1", "5"), mtime=1) == ["6", "0", "True"]
    # The first version is still cached, and loads without importing the compiler.
    assert run_caller(INLINED_SOURCE, mtime=2) == ["2", "1", "False"]


def test_each_signature_is_cached(cache_root, call_kernel):
    assert [call_kernel(value) for value in (1, 0.5, 1, 0.5)] == [False, False, True, True]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
    ],
    ids=["empty", "truncated", "zeroed", "one bit"],
)
def test_damaged_file_is_compiled_and_cached_again(cache_root, call_kernel, damage):
    call_kernel()
    (path,) = cache_root.rglob("*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    assert [call_kernel(), call_kernel()] == [False, True]


def test_full_disk_is_bypassed_with_one_warning(cache_root, call_kernel, monkeypatch, caplog):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(kernel_cache, "_warn_once", WarnOnce())
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, original_limits[1]))
    try:
        actual = [call_kernel(), call_kernel()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert actual == [False, False]
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1
    assert not any(map(Path.is_file, cache_root.rglob("*")))


def test_unwritable_package_uses_user_cache(tmp_path, call_kernel, monkeypatch):
    set_build_id(monkeypatch, "build")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(kernel_cache, "_PACKAGE_DIRECTORY", tmp_path / "example.py")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda: tmp_path / "user")
    assert [call_kernel(), call_kernel()] == [False, True]
    assert len(list(tmp_path.glob("user/asrlm-kernels/build/*.nbc"))) == 1


def test_least_recently_used_build_is_evicted(cache_root, call_kernel, monkeypatch):
    monkeypatch.setattr(kernel_cache, "_MAX_BUILD_COUNT", 2)
    builds = cache_root / "asrlm-kernels"
    for mtime, build_id in enumerate(["used", "unused"]):
        set_build_id(monkeypatch, build_id)
        call_kernel()
        os.utime(builds / build_id, (mtime, mtime))
    for build_id in ("used", "new"):
        set_build_id(monkeypatch, build_id)
        call_kernel()
    assert sorted(os.listdir(builds)) == ["new", "used"]


def test_nothing_is_cached_after_package_changes_on_disk(cache_root, call_kernel, monkeypatch):
    call_kernel(1)
    monkeypatch.setattr(kernel_cache, "compute_package_digest", lambda: "upgraded")
    call_kernel(0.5)
    assert len(list(cache_root.rglob("*.nbc"))) == 1
