"""One flow run: its nodes, its progress and its ending."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from prefect.context import TagsContext
from prefect.futures import PrefectFuture, as_completed, wait
from prefect.runtime import deployment, flow_run

from preheat import progress
from preheat.blocks.lookup import find_cluster, find_secrets
from preheat.diagnosis.cause import Diagnosis
from preheat.errors import GateFailed, PreheatError
from preheat.gateway.address import gateway_url
from preheat.nodes.fleet import Fleet
from preheat.progress import Progress, Report
from preheat.rollout.outcome import Ending, Failure, Outcome, RunFailed
from preheat.server.attach import current_server
from preheat.server.connecting import take_dialled
from preheat.state.differences import between
from preheat.state.records import Release
from preheat.tasks.live import LiveProgress
from preheat.tasks.publishing import publish_outcome
from preheat.tasks.reporting.form_words import for_its_reader
from preheat.tasks.reporting.last_look import account_given, account_of
from preheat.tasks.reporting.names import name_the_image, subject_of, tag_run
from preheat.tasks.reporting.summary import publish_account
from preheat.tasks.timeline import Span, Timeline
from preheat.tasks.unreadable import announce_unreadable

Result = TypeVar("Result")


class Run:
    def __init__(self, fleet: Fleet, service: str | None) -> None:
        self.fleet = fleet
        self.service = service
        self.prefix = ""
        """Put before stage names, to tell the way back from the way there."""
        self.timeline = Timeline()
        self.warnings: list[str] = []
        self.outcome: Outcome | None = None
        """The last that was concluded. Each replica concludes, and only the run's last word is published."""
        self.before: Release | None = None
        """The service's current release when the run began."""
        self.target: Release | None = None
        """The release that it set out to put in its place."""
        self.blamed: list[Diagnosis] = []
        self._listener = progress.listener.get()
        server = current_server()
        self.url = server.run_url(flow_run.id) if server and flow_run.id else None
        if self._listener and self.url:
            self._listener.run_began(self.url)

    @property
    def is_served(self) -> bool:
        """Whether it runs for a deployment, and so not in the environment of whoever asked for it."""
        return deployment.id is not None

    def aim_at(self, target: Release) -> None:
        """The first replica's release speaks for all."""
        if not self.target:
            self.target = target
            name_the_image(target.plan.image)

    @contextlib.contextmanager
    def about(self, replica: str) -> Iterator[None]:
        """The stages inside are named for a replica."""
        before, self.prefix = self.prefix, f"{self.prefix}{replica} "
        try:
            yield
        finally:
            self.prefix = before

    def part(self, title: str) -> Run:
        """For work that goes on beside other work. Its stages show as the progress of the stage `title`."""
        part = copy.copy(self)
        part.prefix, part.fleet = f"{self.prefix}{title} ", self.fleet.until_restart()
        part.timeline, part.blamed = Timeline(), []
        part._listener = self._listener and progress.Folded(self._listener, part.prefix)
        return part

    def unseen(self, title: str) -> Run:
        """For checks that have been shown once already. Only Prefect's log tells of them."""
        part = self.part(title)
        part._listener, part.warnings = None, []
        return part

    def reporter(self, stage: str, node: str | None = None) -> Report:
        """For work that is not timed as a stage of its own."""
        live = LiveProgress(_title(stage, node), None)
        live.end(True)
        return self._reporter(stage, node, live)

    @contextlib.contextmanager
    def timed(self, stage: str, node: str | None = None, limit: float | None = None) -> Iterator[Report]:
        """Time a stage, show its progress, and name it in any error."""
        stage, start, ok = self.prefix + stage, self.timeline.now(), False
        live = LiveProgress(_title(stage, node), limit)
        if self._listener:
            self._listener.stage_began(stage, node)
        try:
            yield self._reporter(stage, node, live)
            ok = True
        except PreheatError as error:
            error.stage = error.stage or stage
            raise
        finally:
            live.end(ok)
            self.timeline.spans.append(Span(stage, node, start, self.timeline.now(), ok))
            if self._listener:
                self._listener.stage_ended(stage, node, self.timeline.now() - start, ok)

    def join(self, futures: Sequence[PrefectFuture[Result]], *, fail_fast: bool = False) -> list[Result]:
        """Wait for submitted tasks. `fail_fast` cuts the rest off at the first failure, as Ctrl-C does."""
        try:
            for future in as_completed(list(futures)):
                if fail_fast:
                    future.result()
        except BaseException:
            self.fleet.interrupt()
            wait(list(futures), timeout=5)
            raise
        return [future.result() for future in futures]

    def conclude(self, ending: Ending, serving: Release | None = None, **fields: Any) -> Outcome:
        self.outcome = self.outcome_of(ending, serving, **fields)
        return self.outcome

    def outcome_of(self, ending: Ending, serving: Release | None = None, **fields: Any) -> Outcome:
        """Unlike one that is concluded, it is neither published nor announced."""
        if serving:
            api = serving.plan.api
            fields |= {"release": serving.id, "endpoint": gateway_url(self.fleet) or api.endpoint}
            fields |= {"model": api.model, "image_digest": serving.image_digest}
            fields |= {"replicas": serving.recipe.recipe.replicas, "image": serving.plan.image}
            fields |= {"nodes": serving.plan.nodes, "model_title": serving.plan.model_title}
        fields |= self._differences(serving, failed="error" in fields)
        return Outcome(
            outcome=ending,
            service=self.service or None,
            cluster=self.fleet.cluster.name,
            stages=self.timeline.seconds(),
            warnings=tuple(self.warnings),
            run_url=self.url,
            **fields,
        )

    def _differences(self, serving: Release | None, failed: bool) -> dict[str, Any]:
        name, after = ("tried", self.target) if failed else ("changes", serving)
        return {name: between(self.before, after)} if self.before and after else {}

    def publish(self) -> None:
        if self.outcome:
            if self._listener:
                self._listener.run_ended(self.outcome)
            publish_account(account_of(self.outcome, self.fleet, self.blamed))
            publish_outcome(self.outcome, self.timeline)

    def failed(self, error: PreheatError, serving: Release | None = None, **fields: Any) -> RunFailed:
        ending: Ending = fields.pop("ending", "refused" if error.exit_code == 2 else "failed")
        fields.setdefault("exit_code", error.exit_code)
        fields |= error.results if isinstance(error, GateFailed) else {}
        return RunFailed(self.conclude(ending, serving, error=self.failure(error), **fields))

    def failure(self, error: PreheatError) -> Failure:
        fields = Failure.of(error).reworded(for_its_reader).model_dump()
        return Failure(**{name: text and self.fleet.secrets.scrub(text) for name, text in fields.items()})

    def _reporter(self, stage: str, node: str | None, live: LiveProgress) -> Report:
        def report(update: Progress) -> None:
            update = dataclasses.replace(update, text=self.fleet.secrets.scrub(update.text))
            if update.warning:
                update = dataclasses.replace(update, text=for_its_reader(update.text))
                if update.text in self.warnings:
                    return
                self.warnings.append(update.text)
            live.update(update)
            if self._listener:
                self._listener.stage_progressed(stage, node, update)

        return report


@contextlib.contextmanager
def open_run(cluster: str, credentials: str | None = None, service: str | None = None) -> Iterator[Run]:
    """With a `service`, any error ends the run as RunFailed, with its diagnosis and event published."""
    try:
        found = find_cluster(cluster)
    except PreheatError as error:
        if service is None:
            announce_unreadable(error)
        raise
    tag_run(found.name, service or subject_of(flow_run.parameters))
    dialled = take_dialled(cluster, found) if credentials is None else None
    fleet = dialled or Fleet(found, find_secrets(credentials, found), cluster)
    # A task with a tag first asks the server for a slot, and a rollback must not wait on the server.
    with TagsContext(current_tags=set()), fleet:
        run = Run(fleet, service)
        try:
            yield run
        except RunFailed as failure:
            if not run.outcome:
                # It is a subflow's, which has announced it.
                publish_account(account_given(failure.outcome))
            run.publish()
            raise
        except PreheatError as error:
            if service is None:
                raise
            failed = run.failed(error)
            run.publish()
            raise failed from None
        run.publish()


def _title(stage: str, node: str | None) -> str:
    return f"{stage} on {node}" if node else stage
