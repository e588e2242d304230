"""What an image is to a container, for the process runtime: an engine that changes under one recipe."""

import shlex


class Build:
    def __init__(self, path, command):
        self.entrypoint, self._path, self._command = [str(path)], path, command
        self.becomes()

    def becomes(self, *flags, **env):
        """From its next launch on."""
        variables = [f"{name}={value}" for name, value in env.items()]
        words = shlex.join(["env", *variables, *self._command])
        self._path.write_text(f'#!/bin/sh\nexec {words} "$@" {shlex.join(map(str, flags))}\n')
        self._path.chmod(0o755)
