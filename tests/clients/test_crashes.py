"""`kill -9` of the broker under load from stock clients."""

import random
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path

from harness.batches import CODECS
from harness.broker import Broker
from harness.client import Client, ClientError, Producer, Reading, Record
from harness.history import History, Operation
from harness.programs import connect
from harness.waiting import attempts, read, values, wait_for

TOPIC = "load"
PARTITIONS = 4
KILLS = 10
WRITERS = ["java", "librdkafka", "franz-go", "kafka-python", "sarama"]
FOLLOWERS = ["java", "librdkafka", "franz-go"]


class Writer:
    """Sends numbered records until it is told to stop, and notes how each send ended."""

    def __init__(
        self, name: str, client: Client, history: History, is_transactional: bool, seed: int
    ) -> None:
        self.name = name
        self.sent_records = 0
        self.acknowledged = 0
        self._history = history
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
        history, rng = self._history, self._rng
        count, padding = rng.randint(2, 60), rng.randrange(2000)
        records = [history.new_record(rng.randrange(PARTITIONS), padding) for _ in range(count)]
        transaction = None
        if self._transactional_id:
            transaction = history.begin(self.name)
            producer.begin()
        send(history, self.name, producer, records, transaction)
        self.sent_records += count
        if transaction:
            if rng.random() < 0.25:
                history.abort(transaction)
                producer.abort()
                return
            history.commit(transaction)
            producer.commit()
            history.committed(transaction)
        self.acknowledged += 1


def send(
    history: History,
    name: str,
    producer: Producer,
    records: list[Record],
    transaction: Operation | None = None,
) -> None:
    sends = [history.send(name, record, transaction) for record in records]
    for pending, (_, offset) in zip(sends, producer.send(TOPIC, records), strict=True):
        history.sent(pending, offset)


def follow(client: Client, last: list[Record], gave_up: threading.Event) -> Iterator[list[Record]]:
    """Polls for committed records up to the last one of every partition."""
    awaited = {record.value for record in last}
    with closing(client.consumer(Reading(TOPIC, PARTITIONS))) as consumer:
        while awaited and not gave_up.is_set():
            records = consumer.poll().records
            awaited.difference_update(values(records))
            yield records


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
    history = History()
    last = [history.new_record(partition) for partition in range(PARTITIONS)]

    def record_polls(name: str, client: Client) -> None:
        history.seek(name, range(PARTITIONS), 0)
        for records in follow(client, last, gave_up):
            history.polled(name, records)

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
            Writer(f"{library}-{kind}", start(library), history, kind == "transactional", seed)
            for library in WRITERS
            for kind in ["idempotent", "transactional"]
        ]
        followers = {library: start(library) for library in FOLLOWERS}
        stack.callback(gave_up.set)
        stack.callback(stop.set)
        writing = {writer: threads.submit(writer.run, stop) for writer in writers}
        following = [threads.submit(record_polls, *follower) for follower in followers.items()]

        kill_repeatedly(broker, random.Random(seed), lambda: await_progress(writing))
        stop.set()
        wait_for("the writers to end", lambda: all(task.done() for task in writing.values()))
        for task in writing.values():
            task.result()
        with closing(control.producer()) as producer:
            send(history, "control", producer, last)
        wait_for("the followers to end", lambda: all(task.done() for task in following))
        for task in following:
            task.result()

        broker.kill()
        broker.start()
        final = threads.submit(lambda: list(chain.from_iterable(follow(control, last, gave_up))))
        wait_for("the final read", final.done)

    history.final_read(final.result())
    history.assert_clean(tmp_path)


def test_the_check_fails_a_broker_that_forgets_and_a_reader_that_sees_aborts(
    tmp_path: Path,
) -> None:
    with (
        closing(Broker(tmp_path)) as broker,
        closing(connect("franz-go", broker.address)) as client,
    ):
        client.create_topic(TOPIC, PARTITIONS, {})
        history = History()
        writer = Writer("writer", client, history, is_transactional=True, seed=1)

        def write_some() -> None:
            with closing(client.producer(transactional_id=writer.name)) as producer:
                for _ in range(12):
                    writer.write(producer)

        write_some()
        kept = writer.sent_records
        broker.kill()
        shutil.copytree(broker.data, tmp_path / "earlier", ignore=shutil.ignore_patterns("socket"))
        broker.start()
        write_some()
        broker.kill()
        shutil.rmtree(broker.data)
        (tmp_path / "earlier").rename(broker.data)
        broker.start()
        history.final_read(read(client, Reading(TOPIC, PARTITIONS, uncommitted=True), kept))
    verdict = history.check(tmp_path)
    assert verdict.anomalies == {"unseen", "aborted read"}, verdict.report
