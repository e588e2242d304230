import subprocess
import sys
from pathlib import Path

TESTS = """
import pytest

@pytest.fixture
def lab():
    pytest.skip("the lab needs root")

def test_one(lab): ...
def test_two(lab): ...

@pytest.mark.skipif(True, reason="needs MLX")
def test_three(): ...
"""


def test_each_reason_for_skipping_is_given_once_across_files_and_processes(tmp_path):
    (tmp_path / "test_a.py").write_text(TESTS)
    (tmp_path / "test_b.py").write_text(TESTS)
    (tmp_path / "test_c.py").write_text('import pytest\npytest.skip("needs MLX", allow_module_level=True)')
    words = ["-c", "pyproject.toml", "--rootdir", tmp_path, "-p", "tests.skips", "-n", "2", tmp_path]

    done = subprocess.run(
        [sys.executable, "-m", "pytest", *words],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )

    said = [line.strip() for line in done.stdout.splitlines() if "needs" in line]
    assert said == ["4  the lab needs root", "3  needs MLX"], done.stdout
