"""The rehearsal of one node's ranks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from preheat.engines import engine_or_defaults
from preheat.engines.rehearsal import DryRun
from preheat.engines.rehearsal.probe import BEGINS
from preheat.nodes.docker_link import DockerError
from preheat.nodes.facts import Usage, gpu_usage
from preheat.nodes.node import AgentError, Node
from preheat.nodes.short_lived import Ended, run_once
from preheat.planning.plan import RankSpec
from preheat.preflight.checks.problem import Problem
from preheat.preflight.rehearsal import mods, understudy
from preheat.preflight.rehearsal.gpu_access import Explain, gpu_problem
from preheat.preflight.rehearsal.verdict import Found, engine_problem, unsettled
from preheat.progress import Progress, Report, human_bytes, human_seconds
from preheat.state.records import Release
from preheat.state.release_secrets import secret_of
from preheat.supply.mounts import with_present_mounts

# Importing an engine takes over a gigabyte, and on a Spark the model that serves has the same memory.
_LEAST_MEMORY = 2 << 30
_MOST_MEMORY = 16 << 30


def memory_limit(available: int | None) -> int | None:
    """Half of what the node can spare. None where that is too little."""
    limit = _MOST_MEMORY if available is None else min(available // 2, _MOST_MEMORY)
    return limit if limit >= _LEAST_MEMORY else None


@dataclass(frozen=True)
class Rehearser:
    release: Release
    serving: Release | None
    """The service's own, if its ranks run."""
    stops_something: bool
    """If not, the boot itself costs no downtime, and tells more."""
    explain: Explain

    def ranks_on(self, node: str) -> list[RankSpec]:
        return [rank for rank in self.release.plan.ranks if rank.node == node and rank.role != "router"]

    def has_work_on(self, node: str) -> bool:
        return self.release.plan.boot.rehearse and any(
            _takes_devices(rank) or (self.stops_something and (rank.mods or self._probe(rank)))
            for rank in self.ranks_on(node)
        )

    def problems(self, node: Node, report: Report) -> list[Problem]:
        found: list[Problem] = []
        try:
            found.extend(filter(None, self._rehearse(node, report)))
        except (AgentError, DockerError) as error:
            found.append(unsettled(node.name, error.message))
        return found

    def _rehearse(self, node: Node, report: Report) -> Iterator[Problem | None]:
        ranks, usage = self.ranks_on(node.name), gpu_usage(node)
        if rank := next(filter(_takes_devices, ranks), None):
            report(Progress("asking Docker for the GPUs"))
            yield gpu_problem(node, rank, usage, self._timeout, self.explain, self._same_image(node.name))
        for rank in ranks if self.stops_something else ():
            if rank.mods and not rank.image:
                report(Progress("not rehearsed: without a container, the mods would change the node"))
            elif rank.mods or self._probe(rank):
                yield self._rank(node, rank, usage, report)

    def _rank(self, node: Node, rank: RankSpec, usage: Usage, report: Report) -> Problem | None:
        memory = memory_limit(usage.memory_available_bytes)
        if memory is None:
            spare = human_bytes(usage.memory_available_bytes or 0)
            return unsettled(node.name, f"the node has only {spare} of memory to spare")
        report(Progress("trying the mods and the flags" if rank.mods else "trying the flags"))
        ended = self._run(node, rank, memory)
        if ended.code is None:
            return unsettled(node.name, f"it took longer than {human_seconds(self._timeout)}")
        commands = tuple(map(node.secrets.scrub, rank.mods))
        rank = rank.model_copy(update={"mods": commands})
        doubt = self._doubt(rank, ended)
        unchanged = "the same mods run in the release that serves" if self._same_mods(node.name) else None
        if problem := mods.mod_problem(rank, ended.code, ended.output, doubt or unchanged):
            return problem
        how = engine_or_defaults(self.release.plan.engine).rehearsal
        found = Found.in_dry_run(ended.output, how) if isinstance(how, DryRun) else Found.read(ended.output)
        if ended.code and not found:
            said = " ".join(ended.output.split())[-300:]
            return unsettled(node.name, f"it ended with code {ended.code}: {said}")
        if found and found.wrapper:
            report(Progress("the flags were not tried, as the entrypoint is not the engine's own"))
        return engine_problem(node.name, self.release.plan.engine, found, doubt) if found else None

    def _run(self, node: Node, rank: RankSpec, memory: int) -> Ended:
        command = self._probe(rank) or understudy.NOTHING
        if not rank.image:
            return run_once(node, understudy.as_process(rank, command), self._timeout)
        secrets = {
            variable: secret_of(self.release.plan, name, node.secrets)
            for variable, name in rank.secret_env.items()
        }
        return run_once(
            node,
            understudy.in_container(with_present_mounts(node, rank), command),
            self._timeout,
            secret_env=secrets if rank.mods else None,
            scratch=[mount.container for mount in rank.mounts if mount.kind == "jit"],
            memory=memory,
        )

    def _probe(self, rank: RankSpec) -> tuple[str, ...] | None:
        """The other ranks of a group have their head's flags."""
        engine, image = self.release.plan.engine, self.release.pins.image
        how = engine_or_defaults(engine).rehearsal
        entrypoint = rank.entrypoint or (image and image.entrypoint) or ()
        return understudy.probe_command(rank, entrypoint, engine, how) if how and rank.is_head else None

    def _doubt(self, rank: RankSpec, ended: Ended) -> str | None:
        """It covers the flags too, as a mod that passed may have left something undone."""
        if not rank.mods:
            return None
        text = mods.mods_text(rank.mods, self.release.recipe.mods_dir)
        before_the_engine = ended.output.partition(BEGINS)[0]
        wanted = mods.lacking(rank, text, before_the_engine)
        return wanted and f"a mod may need {wanted}, which a rehearsal does not give it"

    def _same_image(self, node: str) -> bool:
        old = self.serving
        return bool(old and node in old.plan.nodes and old.image_digest == self.release.image_digest)

    def _same_mods(self, node: str) -> bool:
        if not (self.serving and self._same_image(node)):
            return False
        old, new = self.serving.recipe, self.release.recipe
        return (old.mods_digest, old.recipe.mods) == (new.mods_digest, new.recipe.mods)

    @property
    def _timeout(self) -> float:
        return self.release.plan.boot.rehearsal_timeout


def _takes_devices(rank: RankSpec) -> bool:
    return rank.options.gpus or bool(rank.options.devices)
