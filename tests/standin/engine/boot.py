"""What a rank does before it serves: load, compile, and any boot fault."""

import asyncio
import dataclasses
import os
import time
import zlib
from pathlib import Path

from .cues import Cues

_STEP_S = 0.1
_SHM_WARNING = "No available shared memory broadcast block found in 60 seconds."


class Boot:
    def __init__(self, options, settings, log):
        self.options, self.settings, self.log = options, settings, log
        root = os.environ.get("VLLM_CACHE_ROOT" if options.vllm else "SGLANG_CACHE_DIR")
        self.cache = Path(root, "standin", f"{options.role}-{options.rank}") if root else None
        self.cues = Cues(settings)
        self.number = self._count()
        self.compiled_s = 0.0
        self.files = {}
        if settings.fault and settings.spares(options, self.number):
            settings.fault = settings.log_line = ""

    async def run(self):
        if self.settings.log_line and not self.settings.fault:
            self.log.line(self.settings.log_line, "WARNING")
        await self._load()
        await self.hold("boot")
        await self.cues.reach("boot")
        await self._misbehave()
        await self._compile()
        await self._tune()
        self.log.phase("capture")

    async def hold(self, stage):
        name = f"standin-{self.settings.version}-{stage}"
        if stage in self.settings.hold and not (self.cache / name).exists():
            while not Path("/dev/shm", name).exists():
                await asyncio.sleep(0.05)
            (self.cache / name).touch()

    def _count(self):
        """Boots with other settings belong to another release, and are counted apart."""
        if not self.cache:
            return 1
        self.cache.mkdir(parents=True, exist_ok=True)
        key = zlib.crc32(repr(dataclasses.astuple(self.settings)).encode())
        with open(self.cache / f"boots-{key:08x}", "ab") as tally:
            tally.write(b".")
            return tally.tell()

    async def _load(self):
        self.log.phase("load")
        try:
            self.files = _open_every_file(self.options.model)
            _open_every_file(self.options.draft_model or "")
        except OSError as error:
            self.log.phase("fatal", level="ERROR")
            self.log.die(f"{type(error).__name__}: {error}")
        steps = min(100, int(self.settings.load_s / _STEP_S))
        for step in range(steps):
            self.log.shards(100 * step // steps)
            await asyncio.sleep(self.settings.load_s / steps)
        self.log.shards(100)
        self.log.phase("loaded")

    async def _misbehave(self):
        settings = self.settings
        if settings.fault == "stale-cache" and self._written_by_another_version():
            self.log.die("AssertionError: Expected tensors only, but got: <class 'int'>")
        if settings.fault == "exit" or self.cues.says("spoilt"):
            await asyncio.sleep(settings.fault_after_s)
            self.log.phase("fatal", level="ERROR")
            self.log.die(settings.log_line or "RuntimeError: the stand-in gave up", settings.exit_code)
        if settings.fault == "hang-tuned" and not self._tuned.exists():
            return
        began = time.monotonic()
        while settings.fault.startswith("hang"):
            if settings.fault == "hang-ticking":
                self.log.tuning(11, 22, time.monotonic() - began)
            if settings.fault == "hang-repeating":
                self.log.line(settings.log_line or _SHM_WARNING)
            busy_until = time.monotonic() + (0.1 if settings.fault == "hang-spinning" else 0)
            while time.monotonic() < busy_until:
                pass
            await asyncio.sleep(0.2)

    @property
    def _tuned(self):
        return self.cache / "flashinfer_autotune_cache"

    async def _tune(self):
        steps = int(self.settings.tune_s / _STEP_S)
        for step in range(1, steps + 1):
            await asyncio.sleep(_STEP_S)
            self.log.tuning(step, steps, step * _STEP_S)
        if self.settings.fault == "hang-tuned":
            self._tuned.mkdir()
            (self._tuned / "autotune_configs.json").write_text("{}")

    def _written_by_another_version(self):
        stamp = self.cache / "version"
        return stamp.exists() and stamp.read_text() != self.settings.version

    async def _compile(self):
        kernels = [f"kernel-{step}.so" for step in range(1 + int(self.settings.compile_s / _STEP_S))]
        missing = [name for name in kernels if not (self.cache and (self.cache / name).exists())]
        self.log.phase("compile" if missing else "cached")
        for name in missing:
            pause = self.settings.compile_s / len(kernels)
            await asyncio.sleep(pause)
            self.compiled_s += pause
            if self.cache:
                (self.cache / name).write_bytes(bytes(65536))
                (self.cache / "version").write_text(self.settings.version)
        if missing:
            self.log.phase("compiled")


def _open_every_file(model):
    """Sizes by name. A model that is not a path stands for one that the engine would download."""
    if not os.path.isabs(model):
        return {}
    files = {}
    for path in sorted(Path(model).rglob("*")):
        if not path.is_dir():
            with open(path, "rb") as file:
                file.read(1)
            files[str(path.relative_to(model))] = {"size": path.stat().st_size, "link": path.is_symlink()}
    if not files:
        raise FileNotFoundError(f"Cannot find any model weights with `{model}`")
    return files
