"""A failed deploy's diagnosis draws on the plan and on the node. A script stands in for `journalctl`."""

import os

from preheat.flows.deploy import deploy
from tests.flows.site import failure_of


def test_a_silent_kill_is_explained_by_the_kernels_log_and_the_hint_knows_the_plan(
    site, tmp_path, monkeypatch
):
    journalctl = tmp_path / "bin" / "journalctl"
    journalctl.parent.mkdir()
    journalctl.write_text(
        "#!/bin/sh\n"
        "echo '1.0 n1 kernel: NVRM: Xid (PCI:0000:3b:00): 79, long before this launch'\n"
        'echo "$(date +%s).999999 n1 kernel: Out of memory: Killed process 77 (cicc)"\n'
    )
    journalctl.chmod(0o755)
    monkeypatch.setenv("PATH", f"{journalctl.parent}:{os.environ['PATH']}")
    env = {"STANDIN_FAULT": "exit", "STANDIN_EXIT_CODE": "137", "STANDIN_LOG_LINE": "...", "MAX_JOBS": "6"}

    error = failure_of(deploy, site.recipe(nodes=1, keys={"env": env}), site.cluster).error

    assert "the kernel killed a compiler" in error.message
    assert "Lower MAX_JOBS in [env] (now 6)." in error.hint
    assert "Killed process 77" in error.log and "Xid" not in error.log


def test_an_unknown_failure_names_the_command_that_shows_this_services_logs(site):
    recipe = site.recipe(nodes=1, fault="exit", log_line="TypeError: nobody knows this one")

    error = failure_of(deploy, recipe, site.cluster, service="chat").error

    assert error.hint.startswith("`preheat logs chat --previous")
