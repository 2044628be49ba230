"""Every kind of client at once on one topic, and the verdict on what they saw."""

import signal
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from harness.cluster.actors import (
    PARTITIONS,
    TOPIC,
    Actor,
    Committer,
    Finisher,
    Follower,
    Member,
    Quitter,
    Setting,
    Streamer,
    Transactor,
    fetch_offsets,
)
from harness.cluster.nodes import Cluster
from harness.cluster.processes import ActorProcess
from harness.waiting import attempts, values, wait_for


class Cast:
    """Running actors, which are killed when `opened` closes."""

    def __init__(self, cluster: Cluster, opened: ExitStack) -> None:
        self._cluster = cluster
        self._opened = opened
        self._processes: dict[Actor, ActorProcess] = {}

    def start(self, actors: Iterable[Actor]) -> None:
        for actor in actors:
            self._processes[actor] = ActorProcess(actor)
            self._opened.callback(self._processes[actor].kill)

    def crash(self, actor: Actor) -> None:
        self._processes[actor].send_signal(signal.SIGABRT)

    def end(self, actors: Sequence[Actor]) -> None:
        processes = self._processes
        for actor in actors:
            processes[actor].stop()
        self.await_all("clients to end", lambda: [it for it in actors if processes[it].is_alive()])

    def await_success(self, goal: str, actors: Sequence[Actor], mark: int) -> None:
        """Waits until work that each began after `mark` has succeeded in every partition."""
        self.await_all(goal, lambda: [it for it in actors if min(it.latest.values()) < mark])

    def await_all(self, goal: str, list_stragglers: Callable[[], Sequence[Actor]]) -> None:
        try:
            for _ in attempts(goal):
                self._cluster.assert_sound()
                is_reached = not list_stragglers()
                for process in self._processes.values():
                    assert process.failure is None, process.failure
                if is_reached:
                    return
        except TimeoutError as error:
            for actor in list_stragglers():
                error.add_note(f"{actor.name} got to {actor.latest}, after {actor.errors[-3:]}")
                self._processes[actor].print_stacks()
                time.sleep(0.1)
            raise


class Load:
    def __init__(self, cluster: Cluster, setting: Setting, opened: ExitStack) -> None:
        self.history = setting.history
        self.cast = Cast(cluster, opened)
        self._setting = setting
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
        self.actors = [*self.writers, *self._followers, *self._members]
        self.cast.start(self.actors)

    def await_progress(self, when: str, of_transactions: bool = True) -> None:
        """Waits until new work of every client has succeeded in every partition."""
        began, mark = time.monotonic(), self.history.now()
        actors = [*self.writers, *self._followers]
        actors = [it for it in actors if of_transactions or not it.waits_for_transactions]
        self.cast.await_success(f"progress {when}", actors, mark)
        if of_transactions:
            self.cast.await_all(f"the group's progress {when}", lambda: self._group_behind(mark))
        print(f"progress {when} took {time.monotonic() - began:.1f} s")

    def succeeded_since(self, mark: int) -> list[str]:
        return [writer.name for writer in self.writers if max(writer.latest.values()) > mark]

    def finish(self, directory: Path) -> None:
        """Stops writing, reads everything and checks the history."""
        self.cast.end(self.writers)
        mark = self.history.now()
        last, final = Finisher("last", self._setting), Follower("final", self._setting)
        self.cast.start([last])
        self.cast.end([last])
        self.cast.start([final])
        readers = [final, *self._followers]
        self.cast.await_success("the last records", readers, mark)
        self.cast.await_all("the group to read the last records", lambda: self._group_behind(mark))
        self.cast.end([*readers, *self._members])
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
