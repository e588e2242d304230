"""One machine of the lab."""

import contextlib
import os
import shutil
import signal
import socket
import uuid
from pathlib import Path

import docker

from tests import standin
from tests.lab.harness.system import PATH, Tethered, run, wait_until

USER = "deployer"
UID = 2000
HOME = f"/home/{USER}"
_ACCOUNTS = {
    "passwd": "root:x:0:0::/root:/bin/bash\nsshd:x:100:65534::/run/sshd:/bin/false\n"
    f"nobody:x:65534:65534::/:/bin/false\n{USER}:x:{UID}:{UID}::{HOME}:/bin/bash\n",
    "shadow": f"root:*:1::::::\n{USER}:*:1::::::\n",
    "group": f"root:x:0:\nnogroup:x:65534:\ndocker:x:1999:{USER}\n{USER}:x:{UID}:\n",
}
_SSHD_CONFIG = """\
HostKey {disk}/host_key
AuthorizedKeysFile /etc/authorized_keys
PasswordAuthentication no
KbdInteractiveAuthentication no
Subsystem sftp internal-sftp
"""


class Node:
    """`home` and `bin` are the node's own folders as this machine sees them; `bin` is first on its PATH."""

    def __init__(self, number, slot, network, public_key, registries):
        self.name = f"n{number}"
        self._namespace, self.management, self.fabric = network.plug(self.name, number)
        self.host, self.fabric_ip = self.management.address, self.fabric.address
        self._slot, self._registries, self._gateway = slot, registries, network.uplink.address
        self._disk = slot.folder / self.name
        self.home, self.bin = self._disk / HOME[1:], self._disk / "bin"
        self._init = None
        self._mounts = []
        self._install(public_key)

    def run(self, *argv, root=False, stdin="", check=True):
        """Run a command as the SSH user, or as root, and return its output. One word is a shell script."""
        user = () if root else ("setpriv", "--reuid", UID, "--regid", UID, "--init-groups")
        command = ("bash", "-c", *argv) if len(argv) == 1 else argv
        home = "/root" if root else HOME
        enter = ("nsenter", "--target", self.pid, "--all", *user, "env", "--chdir", home)
        return run(*enter, *command, stdin=stdin, check=check, env={"PATH": PATH, "HOME": home})

    def containers(self, *, stopped=False):
        return self.docker.containers.list(all=stopped, ignore_removed=True)

    def processes(self):
        """Command lines by this machine's process ids. Containers are left out."""
        namespace, found = os.readlink(f"/proc/{self.pid}/ns/pid"), {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(process / "ns/pid") == namespace:
                    words = (process / "cmdline").read_text(errors="replace")
                    found[int(process.name)] = words.replace("\0", " ").strip()
        return found

    def drop_ssh(self):
        """End every SSH connection, and return how many processes served them."""
        sessions = (f"sshd: {USER}", "sshd: root", "sshd-session:")
        return self._kill(pid for pid, line in self.processes().items() if line.startswith(sessions))

    def restart_docker(self):
        """It stops its containers as it goes."""
        old = self._dockerd()
        os.kill(old, signal.SIGTERM)
        wait_until(lambda: old not in self.processes() and self._answers_docker(), f"dockerd on {self.name}")
        self._daemons |= {
            pid for pid, line in self.processes().items() if line.startswith(("dockerd", "containerd "))
        }

    @contextlib.contextmanager
    def docker_hung(self):
        os.kill(pid := self._dockerd(), signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def small_disk(self, megabytes, path=f"{HOME}/.cache"):
        """Put an empty disk of this size at a path. Only `run` sees inside it."""
        self.run("mkdir", "-p", path)
        self.run(
            "mount", "-t", "tmpfs", "-o", f"size={megabytes}m,uid={UID},mode=755", "small", path, root=True
        )
        self._mounts.append(path)

    def lose_way_out(self):
        """Refuse this node's connections to the Hub and the registries. SSH still comes in."""
        rule = f"ip daddr {self._gateway} tcp flags & (syn | ack) == syn reject with tcp reset"
        self._firewall(f"table ip lab {{\nchain out {{\ntype filter hook output priority 0\n{rule}\n}}\n}}")

    def power_on(self):
        """Returns at once, so that nodes boot side by side."""
        self._init = Tethered(
            (Path(__file__).parent / "boot-node.sh").read_text(),
            *(self.name, self._disk, self._slot.folder / "shared", standin.BIN.parent, self._namespace),
            *(f"--insecure-registry={address}" for address in self._registries),
            log=self._disk / "log",
            enter=("nsenter", f"--net=/run/netns/{self._namespace}"),
            namespaces=("--mount", "--uts", "--ipc", "--mount-proc"),
        )

    def wait_until_up(self):
        self._init.wait_until(self._answers_ssh, f"sshd on {self.name}")
        self.pid = self._init.init_pid
        self.docker = docker.DockerClient(f"unix:///proc/{self.pid}/root/run/docker.sock", version="1.41")
        self._init.wait_until(self._answers_docker, f"dockerd on {self.name}")
        self._daemons = set(self.processes())

    def power_off(self):
        if self._init:
            self._init.stop()
        self._init, self._mounts = None, []

    def reboot(self):
        self.power_off()
        self.power_on()
        self.wait_until_up()

    def heal(self):
        """Undo every injected fault, and leave what runs."""
        self.management.reset()
        self.fabric.reset()
        self._firewall("flush ruleset")
        if not (self._init and self._answers_ssh() and self._answers_docker()):
            self.reboot()
        while self._mounts:
            self.run("umount", "--lazy", self._mounts.pop(), root=True)

    def wipe(self, *, keep_images=False):
        self._kill(p for p, line in self.processes().items() if p not in self._daemons and "shim" not in line)
        wait_until(self._remove_containers, f"the containers on {self.name} to go")
        if not keep_images:
            self.docker.images.prune({"dangling": False})
        self._empty_folders()

    def _dockerd(self):
        return next(pid for pid, line in self.processes().items() if line.startswith("dockerd "))

    def _remove_containers(self):
        left = self.containers(stopped=True)
        for container in left:
            with contextlib.suppress(docker.errors.APIError):
                container.remove(force=True)
        return not left

    def _install(self, public_key):
        for folder in ("etc", "etc.work", "bin", "root", "tmp", HOME[1:]):
            (self._disk / folder).mkdir(parents=True)
        (self._disk / "tmp").chmod(0o1777)
        identity = {"hostname": self.name, "machine-id": uuid.uuid4().hex, "resolv.conf": ""}
        identity |= {
            "hosts": f"127.0.0.1 localhost\n{self.host} {self.name}\n",
            "authorized_keys": public_key,
        }
        for name, text in (_ACCOUNTS | identity).items():
            (self._disk / "etc" / name).write_text(text)
        (self._disk / "sshd_config").write_text(_SSHD_CONFIG.format(disk=self._disk))
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", self._disk / "host_key")
        self.host_key = (self._disk / "host_key.pub").read_text().strip()
        self._empty_folders()

    def _empty_folders(self):
        for folder in (self.home, self.bin, self._disk / "root", self._disk / "tmp"):
            empty(folder)
        os.chown(self.home, UID, UID)
        for engine in ("vllm", "sglang"):
            (self.bin / engine).symlink_to(f"/run/standin/bin/{engine}")

    def _firewall(self, rules):
        run("nsenter", f"--net=/run/netns/{self._namespace}", "nft", "-f", "-", stdin=rules + "\n")

    def _answers_ssh(self):
        with contextlib.suppress(OSError), socket.create_connection((self.host, 22), timeout=5) as connection:
            return connection.recv(4) == b"SSH-"

    def _answers_docker(self):
        with contextlib.suppress(OSError):
            return self.docker.ping()

    @staticmethod
    def _kill(pids):
        pids = list(pids)
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return len(pids)


def empty(folder):
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
