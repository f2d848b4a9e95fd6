"""The contents of the wheel."""

import shutil
import subprocess
import sys
import zipfile

from tests.helpers import ROOT

MAX_BUNDLED_LM_BYTES = 45_000_000


def build_wheel(directory):
    """Build the wheel in directory from a clean copy of the source, and return its path."""
    source = directory / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    pip_wheel = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip_wheel, "--wheel-dir", directory, source], check=True)
    return next(directory.glob("*.whl"))


def test_wheel_contains_every_module_and_bundled_lms(tmp_path):
    install_directory = tmp_path / "installed"
    source_paths = [*ROOT.glob("asrlm/**/*.py"), *ROOT.glob("asrlm/*/page.*")]
    expected_names = {path.relative_to(ROOT).as_posix() for path in source_paths}
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        wheel.extractall(install_directory)
        assert expected_names <= set(wheel.namelist())

    lm_paths = install_directory.glob("asrlm/models/english.*")
    assert sum(path.stat().st_size for path in lm_paths) < MAX_BUNDLED_LM_BYTES

    script = "import asrlm; print(asrlm.__file__, asrlm.load_lm(), asrlm.load_lm('default-lstm'))"
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, cwd=install_directory, text=True)
    assert output.startswith(str(install_directory))
    assert "4-gram" in output
    assert "LSTM" in output
