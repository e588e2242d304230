"""A rank's spec as a command: the one that is launched, and one that a person can paste."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator

from preheat.planning.plan import ContainerOptions, Mount, RankFile, RankSpec
from preheat.spec.flags import Flags

# The script is constant. Mods and the engine's words are its arguments, so no quoting can go wrong.
_RUN_MODS = (
    'n=$1; shift; shell=$(command -v bash || echo sh); while [ "$n" -gt 0 ]; do '
    'printf "preheat: running mod: %s\\n" "$1"; "$shell" -c "$1" || '
    '{ code=$?; printf "preheat: mod failed: %s (exit code %s)\\n" "$1" "$code" >&2; exit "$code"; }; '
    'shift; n=$((n - 1)); done; exec "$@"'
)
_LINE = 100


def launch_command(rank: RankSpec) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """The entrypoint, or None for the image's own, and the arguments."""
    if not rank.mods:
        return rank.entrypoint, rank.args
    wrapper = ("/bin/sh", "-c", _RUN_MODS, "preheat-mods")
    return wrapper, (str(len(rank.mods)), *rank.mods, *(rank.entrypoint or ()), *rank.args)


def docker_run(rank: RankSpec) -> str:
    """Shell text for the rank's node. For the process runtime it is the engine's own command."""
    entrypoint, args = launch_command(rank)
    command = [*(entrypoint or ()), *args[: len(args) - len(rank.args)]]
    # Only a process is given the node's own paths.
    quote = shell_word if rank.image else _path
    plain = [f"{shell_word(name)}={quote(value)}" for name, value in rank.env.items()]
    flags = [" ".join(map(quote, flag.words)) for flag in Flags.parse(rank.args)]
    if rank.image:
        # With a bare name, Docker reads the value from its own environment, and no process list shows it.
        secrets = [f'{name}="${secret}"' for name, secret in rank.secret_env.items() if name != secret]
        start = [*(["--entrypoint", command[0]] if command else []), rank.image, *command[1:]]
        options = (" ".join(map(shell_word, words)) for words in option_words(rank.options))
        sections = [
            [*secrets, "docker run --rm", *options],
            *([_mount_phrase(mount)] for mount in rank.mounts),
            [f"-e {variable}" for variable in (*plain, *rank.secret_env)],
            [" ".join(map(shell_word, start))],
            flags,
        ]
    else:
        secrets = [f'{name}="${secret}"' for name, secret in rank.secret_env.items()]
        sections = [[*secrets, "env", *plain], [" ".join(map(quote, command))], flags]
    lines = [line for section in sections for line in _packed(section)]
    # Docker would make a missing folder root's, and a later deploy could not write to it.
    caches = " ".join(_path(mount.host) for mount in rank.mounts if mount.kind in ("weights", "jit"))
    return "\n".join([f"mkdir -p {caches}", *map(_file_line, rank.files), " \\\n  ".join(lines)])


def _packed(phrases: Iterable[str]) -> list[str]:
    lines: list[str] = []
    for phrase in phrases:
        if lines and len(lines[-1]) + len(phrase) < _LINE:
            lines[-1] += f" {phrase}"
        else:
            lines.append(phrase)
    return lines


def option_words(options: ContainerOptions) -> Iterator[tuple[str, ...]]:
    """Each option of `docker run`, with its value."""
    yield from [("--privileged",)] if options.privileged else []
    values: dict[str, Iterable[str | None]] = {
        "--gpus": ["all" if options.gpus else None],
        "--network": [options.network],
        "--ipc": [options.ipc],
        "--shm-size": [options.shm_size],
        "--user": [options.user],
        "--device": options.devices,
        "--group-add": options.group_add,
        "--cap-add": options.cap_add,
        "--security-opt": options.security_opt,
        "--ulimit": [f"{name}={limit}" for name, limit in options.ulimits.items()],
    }
    for flag, each in values.items():
        yield from ((flag, value) for value in each if value)


def _mount_phrase(mount: Mount) -> str:
    if ":" not in mount.host + mount.container:
        return f"-v {_path(mount.host)}:{shell_word(mount.container)}{':ro' * mount.read_only}"
    # -v cannot hold a colon. --mount takes a row of CSV.
    source, target = _path(mount.host.replace('"', '""')), shell_word(mount.container.replace('"', '""'))
    return f"""--mount type=bind,\\"source={source}\\",\\"target={target}\\"{",readonly" * mount.read_only}"""


def _file_line(file: RankFile) -> str:
    parts = file.content.split("{secret}") if file.secret else [file.content]
    content = f'\\""${file.secret}"\\"'.join(map(shell_word, parts))
    folder = _path(file.host.rpartition("/")[0])
    return f"mkdir -p {folder} && (umask 077; printf %s {content} > {_path(file.host)})"


def _path(text: str) -> str:
    """An offline plan does not know the home folder, so the node's shell fills it in."""
    return f'"$HOME"{shell_word(text[1:])}' if re.match(r"~(/|\Z)", text) else shell_word(text)


def shell_word(text: str) -> str:
    """A control character is spelt out, as bash and zsh allow, so that it cannot act on the terminal."""
    if text.isprintable():
        return shlex.quote(text)
    spelt = (
        char
        if char.isprintable() and char not in "\\'"
        else "".join(f"\\x{byte:02x}" for byte in char.encode())
        for char in text
    )
    return "$'" + "".join(spelt).replace("\\x0a", "\\n") + "'"
