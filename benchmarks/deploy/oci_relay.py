"""sparkrun's OCI Relay plugin. The wheel has only its adapter, which downloads the relay from GitHub."""

import os
import subprocess

_ACQUIRE = """
import platform, sys
from sparkrun.plugins.oci_relay.release import BinaryUnavailable, acquire
architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
try:
    acquire(architecture, {"cache_dir": sys.argv[1]}, offline=False)
except BinaryUnavailable as error:
    sys.exit(str(error))
"""


def why_not_installed(venv):
    """The lab has no route out, so the adapter fetches its pinned release beforehand. None if it has."""
    argv = [venv / "bin/python", "-c", _ACQUIRE, _cache(venv)]
    tried = subprocess.run(argv, capture_output=True, text=True, env=os.environ)
    return (tried.stderr.strip().splitlines() or ["no reason given"])[-1] if tried.returncode else None


def settings(venv):
    """For `plugins.oci-relay` in sparkrun's configuration."""
    return {"cache_dir": str(_cache(venv)), "registry_plain_http": True}


def carried_the_image(log):
    """sparkrun falls back to its own copy where the relay declines."""
    return "OCI Relay: complete" in log


def _cache(venv):
    return venv / "oci-relay"
