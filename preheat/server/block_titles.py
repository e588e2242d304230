"""What a cluster's keys are called in its block's form, and in messages about that block."""

from __future__ import annotations

import re

from preheat.spec.cluster import Cluster

_TITLES = {
    "data_dir": "Data folder",
    "hf_home": "Hugging Face cache",
    "nas": "Shared Hugging Face cache",
    "hf_endpoint": "Hugging Face mirror",
    "proxy": "HTTP proxy",
    "no_proxy": "Hosts that skip the proxy",
    "gpus_per_node": "GPUs per node",
    "share_nodes": "Share nodes between services",
    "env": "Environment variables",
    "ssh": "SSH",
    "key_file": "Private key file",
    "known_hosts": "Known hosts file",
    "nccl": "NCCL fabric",
    "socket_ifname": "Network interface",
    "ib_hca": "RDMA devices",
    "gid_index": "RoCE GID index",
    "fabric_ip": "Fabric address",
    "ipc": "IPC namespace",
    "cap_add": "Added capabilities",
    "security_opt": "Security options",
    "ulimits": "Resource limits",
    "enabled": "Run a gateway",
    "hold": "Hold time, in seconds",
    "open": "Open without a key",
    "tls_cert": "TLS certificate file",
    "tls_key": "TLS key file",
}
_WORDS = {
    "this key is required": "is required",
    "go in [ssh]": "go under SSH",
    **{f"{key} is ": f"{_TITLES[key]} is " for key in ("tls_cert", "tls_key")},
}
_NAMED_ROWS = ("env", "ulimits")
_PROBLEM = re.compile(r"((\w+)(?:[.\[][^:]*)?): (.*)")


def title_of(key: str) -> str:
    return _TITLES.get(key) or key.replace("_", " ").capitalize()


def with_titles(problem: str) -> str:
    """`nodes[2].host: …` becomes `Node 2 > Host: …`."""
    found = _PROBLEM.fullmatch(problem)
    if not (found and found[2] in Cluster.model_fields):
        return problem
    problem = found[3]
    for of_a_file, of_the_form in _WORDS.items():
        problem = problem.replace(of_a_file, of_the_form)
    return f"{' > '.join(_steps(found[1]))}: {problem}"


def _steps(path: str) -> list[str]:
    step, _, rest = path.partition(".")
    key, _, number = step.removesuffix("]").partition("[")
    title = f"{'Node' if key == 'nodes' else f'{title_of(key)}, row'} {number}" if number else title_of(key)
    if not rest:
        return [title]
    return [title, rest] if key in _NAMED_ROWS else [title, *_steps(rest)]
