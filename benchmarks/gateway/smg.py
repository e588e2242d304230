"""smg, the successor of sglang-router, in an environment of its own."""

import subprocess
import sys

from tests.lab.harness.system import cache_folder

VERSION = "1.13.0"


def install():
    """Gives its program. Raises CalledProcessError where pip cannot get it."""
    venv = cache_folder() / f"smg-{VERSION}"
    pip = (venv / "bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
    if not (venv / "installed").exists():
        for argv in ((sys.executable, "-m", "venv", "--clear", venv), (*pip, f"smg=={VERSION}")):
            subprocess.run(argv, check=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        (venv / "installed").touch()
    return venv / "bin/smg"
