"""A process's log stays bounded, and its readers do not notice."""

import sys

from preheat.agent import processes
from preheat.agent.calls import Call
from tests.lab.harness.system import wait_until

CALL = Call(lambda _: None)
WRITER = """
import os, time
for part in range(3):
    while not os.path.exists(f"go{part}"):
        time.sleep(0.02)
    os.write(1, b"".join(b"%d %04d\\n" % (part, line) for line in range(1000 if part < 2 else 1)))
"""


def test_a_log_that_outgrows_its_limit_keeps_its_end_and_its_positions(tmp_path, monkeypatch):
    monkeypatch.setattr("preheat.agent.process_logs.LARGEST_BYTES", 700)
    folder = str(tmp_path)
    processes.start(CALL, folder, [sys.executable, "-c", WRITER], {}, {})

    def after_part(part, length):
        (tmp_path / f"go{part}").touch()
        wait_until(lambda: processes.log(CALL, folder, 1, 0)["offset"] == length, "the lines")
        wait_until(lambda: (tmp_path / "log").stat().st_size <= 700, "the rotation")

    try:
        after_part(0, 7000)
        assert processes.log(CALL, folder, 2, 0) == {"text": "0 0998\n0 0999\n", "offset": 7000}
        after_part(1, 14000)
        after_part(2, 14007)
    finally:
        processes.stop(CALL, folder, 0)

    assert processes.log(CALL, folder, 10, 13993)["text"] == "1 0999\n2 0000\n"
    assert processes.log(CALL, folder, 10, 14007) == {"text": "", "offset": 14007}
    assert processes.log(CALL, folder, 9999, 0)["text"].splitlines()[0] == "1 0900"
    assert (tmp_path / "log.1").stat().st_size == 700
