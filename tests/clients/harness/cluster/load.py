"""Every kind of client at once on one topic, and the verdict on what they saw."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from harness.cluster.actors import (
    PARTITIONS,
    TOPIC,
    Actor,
    Committer,
    Follower,
    Member,
    Quitter,
    Setting,
    Streamer,
    Transactor,
    fetch_offsets,
)
from harness.cluster.nodes import Cluster
from harness.waiting import attempts, values, wait_for

_SHUTDOWN_SECONDS = 10


class Load:
    def __init__(self, cluster: Cluster, setting: Setting, opened: ExitStack) -> None:
        self.history = setting.history
        self._cluster = cluster
        self._setting = setting
        self._threads: dict[Actor, threading.Thread] = {}
        self._crashes: list[BaseException] = []
        self._group_owners = [
            *(Transactor(f"transactor-{number}", setting) for number in range(3)),
            *(Committer(f"committer-{number}", setting) for number in range(2)),
        ]
        self.writers: list[Actor] = [Streamer("streamer", setting), Quitter("quitter", setting)]
        self.writers += self._group_owners
        self._followers = [Follower("follower", setting), Follower("peeker", setting, True)]
        self._members = [Member(f"member-{number}", setting) for number in range(2)]
        # Small segments, so that some faults land near a roll.
        cluster.create_topic(TOPIC, len(PARTITIONS), {"segment.bytes": str(1 << 20)})
        cluster.await_in_sync()
        opened.callback(self._abandon)
        self._start([*self.writers, *self._followers, *self._members])

    def await_progress(self, when: str, of_transactions: bool = True) -> None:
        """Waits until new work of every client has succeeded in every partition."""
        began, mark = time.monotonic(), self.history.now()
        actors = [*self.writers, *self._followers]
        actors = [it for it in actors if of_transactions or not it.waits_for_transactions]
        self._await(f"progress {when}", lambda: _behind(actors, mark))
        if of_transactions:
            self._await(f"the group's progress {when}", lambda: self._group_behind(mark))
        print(f"progress {when} took {time.monotonic() - began:.1f} s")

    def succeeded_since(self, mark: int) -> list[str]:
        return [writer.name for writer in self.writers if max(writer.latest.values()) > mark]

    def finish(self, directory: Path) -> None:
        """Stops writing, reads everything and checks the history."""
        self._end(self.writers)
        mark = self.history.now()
        Quitter("last", self._setting).write_once()
        final = Follower("final", self._setting)
        self._start([final])
        readers = [final, *self._followers]
        self._await("the last records", lambda: _behind(readers, mark))
        self._await("the group to read the last records", lambda: self._group_behind(mark))
        self._end([*readers, *self._members])
        self.history.final_read(final.records)
        for owner in self._group_owners:
            with closing(self._setting.consumer(owner.name)) as consumer:
                fetch = partial(fetch_offsets, self._setting, owner.name, consumer)
                wait_for(f"the offsets of {owner.name}", fetch)
        self.history.assert_clean(directory)
        shared = {value for member in self._members for value in values(member.records)}
        missed = [record for record in final.records if record.value not in shared]
        assert not missed, "the group passed over records as its partitions changed hands"

    def _group_behind(self, mark: int) -> Sequence[Actor]:
        newest = (max(member.latest[it] for member in self._members) for it in PARTITIONS)
        return self._members if min(newest) < mark else []

    def _describe(self, actor: Actor) -> str:
        frame = sys._current_frames().get(self._threads[actor].ident or 0)
        place = "".join(traceback.format_stack(frame, limit=2)) if frame else "its end"
        return f"{actor.name} got to {actor.latest}, after {actor.errors[-3:]}, and is at\n{place}"

    def _await(self, goal: str, list_stragglers: Callable[[], Sequence[Actor]]) -> None:
        try:
            for _ in attempts(goal):
                self._cluster.assert_sound()
                is_reached = not list_stragglers()
                if self._crashes:
                    raise self._crashes[0]
                if is_reached:
                    return
        except TimeoutError as error:
            error.add_note("\n".join(map(self._describe, list_stragglers())))
            raise

    def _start(self, actors: Iterable[Actor]) -> None:
        for actor in actors:
            # A client that hangs must not keep the failure from being reported.
            self._threads[actor] = threading.Thread(target=self._run, args=[actor], daemon=True)
            self._threads[actor].start()

    def _run(self, actor: Actor) -> None:
        try:
            actor.run()
        except BaseException as crash:
            crash.add_note(f"in {actor.name}")
            self._crashes.append(crash)

    def _end(self, actors: Sequence[Actor]) -> None:
        for actor in actors:
            actor.stop.set()
        threads = self._threads
        self._await("clients to end", lambda: [it for it in actors if threads[it].is_alive()])

    def _abandon(self) -> None:
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        for actor in self._threads:
            actor.stop.set()
        for thread in self._threads.values():
            thread.join(max(0, deadline - time.monotonic()))


def _behind(actors: Iterable[Actor], mark: int) -> list[Actor]:
    return [actor for actor in actors if min(actor.latest.values()) < mark]
