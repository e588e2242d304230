"""A cluster on one Linux machine: real sshd and dockerd in namespaces, a real registry and a local Hub."""

from tests.lab.harness.lab import MODEL, Lab
from tests.lab.harness.system import missing, wait_until

__all__ = ["MODEL", "Lab", "missing", "wait_until"]
