"""The cold deploy again, by sparkrun from PyPI."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from benchmarks.deploy import oci_relay
from benchmarks.deploy.cold import MBIT, MEGABYTES, against_the_wire
from benchmarks.deploy.rig import MODEL
from tests.lab.harness.node import USER
from tests.lab.harness.system import PATH, PYTHON, cache_folder, run

VERSION = "0.4.2"
MODES = ("delegated", "pull", "push", "local")
_NODES = 4
_TRIAL = 0.05
_TOOLS = {
    "nc": '#!/bin/bash\nexec 3<>"/dev/tcp/${@: -2:1}/${@: -1}"\n',
    "nvidia-smi": """#!/bin/sh
case "$*" in
*name,memory.total*) echo "NVIDIA GB10, [N/A]" ;;
*driver_version*) echo 580.95.05 ;;
*compute_cap*) echo 12.1 ;;
esac
""",
}


def _python():
    """sparkrun needs Python 3.12 or newer."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv") / "versions"
    named = (shutil.which(f"python3.{minor}") for minor in range(12, 16))
    for python in filter(None, (sys.executable, *named, *sorted(pyenv.glob("3.1[2-9]*/bin/python")))):
        check = [python, "-c", "import sys; sys.exit(sys.version_info < (3, 12))"]
        if not subprocess.run(check, capture_output=True).returncode:
            return python
    sys.exit("sparkrun needs Python 3.12 or newer: put python3.12 on PATH, or name the other cases")


def _installed():
    venv = cache_folder() / f"sparkrun-{VERSION}"
    if not (venv / "bin/sparkrun").exists():
        run(_python(), "-m", "venv", venv, env=os.environ)
        run(venv / "bin/pip", "install", f"sparkrun=={VERSION}", env=os.environ)
    if not (venv / "for-nodes").exists():
        wanted = next(line for line in run(venv / "bin/pip", "freeze").split() if "huggingface" in line)
        run(
            venv / "bin/pip",
            "--python",
            PYTHON,
            "install",
            "--target",
            venv / "for-nodes",
            wanted,
            env=os.environ,
        )
    return venv


def mesh(lab, nodes):
    """Let the nodes log in to each other."""
    for node in nodes:
        node.run("umask 077; mkdir -p .ssh; cat > .ssh/id_ed25519", stdin=lab.key.read_text())
        keys = "".join(f"{peer.host},{peer.fabric_ip} {peer.host_key}\n" for peer in nodes)
        node.run("cat > .ssh/known_hosts", stdin=keys)


def _configure(lab, nodes, image, relay):
    """`relay` holds the settings of the OCI Relay plugin, or is None to turn it off."""
    files = {
        ".config/sparkrun/config.yaml": {
            "telemetry": {"enabled": False},
            "features": {"plugins.oci_relay": bool(relay), "integration.arena": False},
            "plugins": {"defaults": {"enabled": False}, "oci-relay": relay or {}},
            "ssh": {"user": USER},
        },
        ".config/sparkrun/registries.yaml": {"config_version": 1, "registries": []},
        ".config/sparkrun/clusters/lab.yaml": {
            "name": "lab",
            "hosts": [node.host for node in nodes],
            "user": USER,
            "executor_config": {"accelerator_vendor": "cpu", "ulimit": ["nofile=1024:1024"]},
        },
        "recipe.yaml": {
            "recipe_version": "2",
            "model": MODEL,
            "runtime": "vllm-distributed",
            "container": image.ref,
            "defaults": {"port": 8000, "host": "0.0.0.0", "tensor_parallel": len(nodes)},
            "executor_config": {"entrypoint": ""},
        },
    }
    for name, content in files.items():
        (lab.home / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.home / name).write_text(yaml.safe_dump(content))
    # ssh looks for its configuration in the account's home, whatever HOME says.
    sharing = f"-o ControlMaster=auto -o ControlPersist=20 -o ControlPath={lab.home}/%C"
    # A shared connection outlives the ssh that follows a log, and sparkrun would wait on its output.
    choice = f'case "$*" in *"logs -f"*) sharing= ;; *) sharing="{sharing}" ;; esac'
    options = f"-i {lab.key} -o UserKnownHostsFile={lab.known_hosts} $sharing"
    _script(lab.home / "bin/ssh", f'#!/bin/sh\n{choice}\nexec /usr/bin/ssh {options} "$@"\n')


def _equip(lab, nodes, venv):
    """What sparkrun needs on a node, and preheat does not."""
    mesh(lab, nodes)
    shutil.copytree(venv / "for-nodes", lab.shared / "python")
    for node in nodes:
        node.run("cat > .bashrc", stdin=f"export PYTHONPATH=/mnt/python HF_ENDPOINT={lab.hub.url}\n")
        (node.bin / "hf").symlink_to("/mnt/python/bin/hf")
        for name, text in _TOOLS.items():
            _script(node.bin / name, text)


def _script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def _deploy(rig, mode, megabytes, relay):
    """A fifth machine is its controller. That gives it a Docker of its own, and no route out of the lab."""
    lab, venv = rig.lab, _installed()
    *nodes, controller = rig.reset(_NODES + 1, MBIT)
    payload = rig.publish(megabytes)
    _configure(lab, nodes, payload.image, oci_relay.settings(venv) if relay else None)
    _equip(lab, nodes, venv)
    env = {"HOME": str(lab.home), "PATH": f"{lab.home}/bin:{venv}/bin:{PATH}", "HF_ENDPOINT": lab.hub.url}
    env |= {
        "DOCKER_HOST": f"unix:///proc/{controller.pid}/root/run/docker.sock",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    argv = ["nsenter", "--target", str(controller.pid), "--net", "sparkrun", "run", "recipe.yaml"]
    argv += ["--cluster", "lab", "--no-sync-tuning", "--no-follow", "--transfer-mode", mode]
    with (log := lab.folder / "sparkrun.log").open("w") as output:
        options = {
            "env": env,
            "cwd": lab.home,
            "stdin": subprocess.DEVNULL,
            "stdout": output,
            "stderr": output,
        }
        watched = rig.watch(nodes, lambda: subprocess.Popen(argv, **options))
    if not lab.serving():
        raise RuntimeError(f"sparkrun left nothing serving in mode {mode}:\n{log.read_text()[-6000:]}")
    carried = oci_relay.carried_the_image(log.read_text())
    return against_the_wire(watched, payload, MBIT) | {"oci_relay_carried_the_image": carried}


def _relay_trouble(rig, mode):
    """Why the OCI Relay plugin stays off. None if it installs, and carries a small deploy's image."""
    if reason := oci_relay.why_not_installed(_installed()):
        return f"it did not install: {reason}"
    try:
        tried = _deploy(rig, mode, MEGABYTES * _TRIAL, relay=True)
    except RuntimeError as error:
        return f"with it, {error}"
    return None if tried["oci_relay_carried_the_image"] else "sparkrun copied the image without it"


def sparkrun(rig, modes=MODES):
    """The same deploy by sparkrun, in the transfer mode that is fastest at a twentieth of the size."""
    if trouble := _relay_trouble(rig, modes[0]):
        print(f"(the OCI Relay plugin is off, as {trouble})", end=" ", flush=True)
    deploy = functools.partial(_deploy, rig, relay=not trouble)
    trials = {mode: deploy(mode, MEGABYTES * _TRIAL)["seconds"] for mode in modes} if modes[1:] else {}
    fastest = min(trials, key=trials.get, default=modes[0])
    found = {"version": VERSION, "mode": fastest, "trials_s": trials, "oci_relay_off_because": trouble}
    return found | deploy(fastest, MEGABYTES)
