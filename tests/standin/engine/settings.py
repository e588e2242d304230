"""Timing and faults. Each field is read from STANDIN_<NAME>; POST /standin/settings changes them later."""

import dataclasses
import os

BOOT_FAULTS = ("exit", "hang", "hang-repeating", "hang-spinning", "hang-ticking", "hang-tuned", "stale-cache")
REQUEST_FAULTS = ("first-request", "request-hang", "garbage", "empty", "wrong-answer", "no-tool-call")


@dataclasses.dataclass
class Settings:
    version: str = "1"
    ttft_ms: float = 5
    tpot_ms: float = 1
    slower_percent: float = 0
    """Throughput falls by this much: 30 stretches every wait by 1 / 0.7."""
    tokens_per_chunk: int = 1
    queued: int = 0
    """It says that this many requests wait."""
    kv_cache_used: float = 0
    """It says that this share of its KV cache is in use."""
    load_s: float = 0
    """Loading weights takes this long, and logs its progress."""
    compile_s: float = 0
    """A cold compile takes this long. It is silent, grows the JIT cache and resumes from it."""
    tune_s: float = 0
    """Autotuning takes this long, and only a progress bar shows it."""
    refuses: str = ""
    """A completion that has this field gets a 400."""
    drift: float = 0
    """This share of each token's probability moves to another token, and of each vector's length."""
    says: str = ""
    """Every answer is this text, apart from the warmup's."""
    first_request_s: float = 0
    stop_s: float = 0
    no_chat_template: int = 0
    hold: str = ""
    """`boot`, `requests` or both wait, the first time, until /dev/shm/standin-VERSION-STAGE exists."""
    cues: str = ""
    """A folder through which a test holds or spoils ranks as they run. See `tests.standin.cues`."""
    hold_prompt: str = ""
    """A completion of exactly this prompt waits until the setting is changed."""
    fail_every: int = 0
    """Every Nth completion gets a 500, and the engine lives on."""

    fault: str = ""
    fault_rank: str = "last"
    """Which rank has a boot fault: a number, `last` or `all`. Request faults are the head's."""
    fault_role: str = ""
    """Only in `prefill` or `decode` groups."""
    fault_boots: int = 0
    """Only this many boots have the fault. Boots are counted in the JIT cache."""
    good_boots: int = 0
    """This many boots pass before the fault begins."""
    fault_after_s: float = 0
    exit_code: int = 1
    log_line: str = ""
    """What the faulty rank prints. Without a fault, every rank prints it while booting."""
    echo_s: float = -1
    """When not negative, a head that loses a worker while booting exits after this long."""

    @classmethod
    def from_env(cls):
        settings = cls()
        prefixed = {k: v for k, v in os.environ.items() if k.startswith("STANDIN_")}
        settings.update({k.removeprefix("STANDIN_").lower(): v for k, v in prefixed.items()})
        return settings

    def update(self, values):
        for field in dataclasses.fields(self):
            if field.name in values:
                setattr(self, field.name, field.type(values[field.name]))
        if self.fault not in ("", *BOOT_FAULTS, *REQUEST_FAULTS):
            raise ValueError(f"unknown STANDIN_FAULT {self.fault!r}")

    def seconds(self, milliseconds):
        return milliseconds / 1000 / (1 - self.slower_percent / 100)

    def spares(self, options, boot):
        """Whether this rank, on this boot (counted from 1), is free of the fault."""
        rank = {"last": options.nodes - 1, "all": options.rank}.get(self.fault_rank, self.fault_rank)
        return (
            (self.fault in BOOT_FAULTS and int(rank) != options.rank)
            or self.fault_role not in ("", options.role)
            or boot <= self.good_boots
            or 0 < self.fault_boots < boot - self.good_boots
        )
