"""`kill -9` of the broker under load from stock clients."""

import random
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from harness.batches import CODECS
from harness.broker import Broker
from harness.client import Client, ClientError, Producer, Reading, Record
from harness.history import Anomaly, Outcome, Write, anomalies
from harness.programs import connect
from harness.waiting import attempts, read, wait_for

TOPIC = "load"
PARTITIONS = 4
KILLS = 10
WRITERS = ["java", "librdkafka", "franz-go", "kafka-python", "sarama"]
FOLLOWERS = ["java", "librdkafka", "franz-go"]
LAST_VALUE = "last"


class Writer:
    """Sends numbered records until it is told to stop, and notes how each send ended."""

    def __init__(self, name: str, client: Client, is_transactional: bool, seed: int) -> None:
        self.name = name
        self.writes: list[Write] = []
        self.acknowledged = 0
        self._client = client
        self._transactional_id = name if is_transactional else None
        self._rng = random.Random(f"{seed} {name}")

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            with suppress(ClientError), closing(self._producer()) as producer:
                while not stop.is_set():
                    self.write(producer)
        # Settles a transaction that a failure left open.
        self._producer().close()

    def _producer(self) -> Producer:
        return self._client.producer(self._rng.choice(CODECS), self._transactional_id)

    def write(self, producer: Producer) -> None:
        count, is_transaction = self._rng.randint(2, 60), self._transactional_id is not None
        padding = "." * self._rng.randrange(2000)
        values = [f"{self.name} {len(self.writes)} {index} {padding}" for index in range(count)]
        records = [Record(value, self._rng.randrange(PARTITIONS)) for value in values]
        write = Write(self.name, values, is_transaction, Outcome.UNKNOWN)
        self.writes.append(write)
        if is_transaction:
            write.outcome = Outcome.ABORTED
            producer.begin()
        write.places = producer.send(TOPIC, records)
        if is_transaction:
            if self._rng.random() < 0.25:
                producer.abort()
                return
            write.outcome = Outcome.UNKNOWN
            producer.commit()
        write.outcome = Outcome.ACKNOWLEDGED
        self.acknowledged += 1


def follow(client: Client, gave_up: threading.Event) -> list[Record]:
    """Reads committed records up to the last one of every partition."""
    records: list[Record] = []
    ended = 0
    with closing(client.consumer(Reading(TOPIC, PARTITIONS))) as consumer:
        while ended < PARTITIONS and not gave_up.is_set():
            polled = consumer.poll().records
            ended += sum(record.value == LAST_VALUE for record in polled)
            records += [record for record in polled if record.value != LAST_VALUE]
    return records


def await_progress(writers: dict[Writer, Future[None]]) -> None:
    marks = {writer: writer.acknowledged + 2 for writer in writers}
    for writer, running in writers.items():
        for _ in attempts(f"{writer.name} to carry on"):
            if running.done():
                running.result()
            if writer.acknowledged >= marks[writer]:
                break


def kill_repeatedly(broker: Broker, rng: random.Random, recover: Callable[[], None]) -> None:
    for _ in range(KILLS):
        recover()
        time.sleep(rng.uniform(0, 0.3))
        broker.kill()
        if rng.random() < 0.3:
            # Again, during recovery or just after it.
            broker.spawn()
            time.sleep(rng.uniform(0, 0.1))
            broker.kill()
        broker.start()
    recover()


def test_kills_lose_nothing_duplicate_nothing_and_tear_no_transaction(
    tmp_path: Path, seed: int
) -> None:
    stop, gave_up = threading.Event(), threading.Event()
    with ExitStack() as stack:
        broker = stack.enter_context(closing(Broker(tmp_path)))
        threads = ThreadPoolExecutor(2 * len(WRITERS) + len(FOLLOWERS) + 1)
        # A client that hangs must not keep the failure from being reported.
        stack.callback(threads.shutdown, wait=False)

        def start(library: str) -> Client:
            return stack.enter_context(closing(connect(library, broker.address)))

        control = start("franz-go")
        # Small segments, so that some kills land near a roll.
        control.create_topic(TOPIC, PARTITIONS, {"segment.bytes": str(1 << 20)})
        writers = [
            Writer(f"{library}-{kind}", start(library), kind == "transactional", seed)
            for library in WRITERS
            for kind in ["idempotent", "transactional"]
        ]
        followers = {library: start(library) for library in FOLLOWERS}
        stack.callback(gave_up.set)
        stack.callback(stop.set)
        writing = {writer: threads.submit(writer.run, stop) for writer in writers}
        following = {name: threads.submit(follow, c, gave_up) for name, c in followers.items()}

        kill_repeatedly(broker, random.Random(seed), lambda: await_progress(writing))
        stop.set()
        wait_for("the writers to end", lambda: all(task.done() for task in writing.values()))
        for task in writing.values():
            task.result()
        with closing(control.producer()) as producer:
            producer.send(TOPIC, [Record(LAST_VALUE, number) for number in range(PARTITIONS)])
        wait_for("the followers to end", lambda: all(task.done() for task in following.values()))
        seen = {name: task.result() for name, task in following.items()}

        broker.kill()
        broker.start()
        final = threads.submit(follow, control, gave_up)
        wait_for("the final read", final.done)

    writes = [write for writer in writers for write in writer.writes]
    print(f"seed {seed}: {len(final.result())} committed records from {len(writes)} writes")
    assert anomalies(writes, final.result(), seen) == {}


def test_the_check_fails_a_broker_that_forgets_and_a_reader_that_sees_aborts(
    tmp_path: Path,
) -> None:
    with (
        closing(Broker(tmp_path)) as broker,
        closing(connect("franz-go", broker.address)) as client,
    ):
        client.create_topic(TOPIC, PARTITIONS, {})
        writer = Writer("writer", client, is_transactional=True, seed=1)

        def write_some() -> None:
            with closing(client.producer(transactional_id=writer.name)) as producer:
                for _ in range(12):
                    writer.write(producer)

        write_some()
        kept = sum(len(write.values) for write in writer.writes)
        broker.kill()
        shutil.copytree(broker.data, tmp_path / "earlier", ignore=shutil.ignore_patterns("socket"))
        broker.start()
        write_some()
        broker.kill()
        shutil.rmtree(broker.data)
        (tmp_path / "earlier").rename(broker.data)
        broker.start()
        log = read(client, Reading(TOPIC, PARTITIONS, uncommitted=True), kept)
    assert set(anomalies(writer.writes, log, {})) == {Anomaly.LOST, Anomaly.ABORTED_READ}
