"""librdkafka clients that each do one thing over and over, and record it."""

import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import confluent_kafka as rd

from harness.client import POLL_SECONDS, Record
from harness.cluster.nodes import BOOTSTRAP
from harness.history import History, Operation
from harness.librdkafka import to_record
from harness.waiting import DEADLINE_SECONDS, attempts

TOPIC = "load"
PARTITIONS = range(6)
_PAUSE_SECONDS = 0.02
_MAX_UNANSWERED_RECORDS = 2000
_SOCKET_TIMEOUT_SECONDS = 3
# By default a client takes a minute to give up on a silent node, and five to look for new leaders.
_QUICK_TO_FAIL_OVER = {
    "socket.timeout.ms": _SOCKET_TIMEOUT_SECONDS * 1000,
    "socket.connection.setup.timeout.ms": 2000,
    "topic.metadata.refresh.interval.ms": 1000,
    "metadata.max.age.ms": 900_000,
    "reconnect.backoff.max.ms": 500,
}


@dataclass(frozen=True)
class Setting:
    history: History
    seed: int
    is_patient: bool
    """Whether clients keep librdkafka's own timeouts, and wait for every answer."""

    @property
    def call_seconds(self) -> float:
        # A transactional producer that gives up before librdkafka would retry is replaced, which
        # fences its requests. Otherwise a late EndTxn could end its next transaction, on any
        # broker (KAFKA-17754).
        return DEADLINE_SECONDS if self.is_patient else _SOCKET_TIMEOUT_SECONDS - 1

    def config(self, own: dict[str, Any]) -> dict[str, Any]:
        timeouts = {} if self.is_patient else _QUICK_TO_FAIL_OVER
        return {"bootstrap.servers": BOOTSTRAP, "log_level": 0, **timeouts, **own}

    def consumer(self, group: str, own: dict[str, Any] | None = None) -> rd.Consumer:
        shared = {"group.id": group, "enable.auto.commit": False, "check.crcs": True}
        return rd.Consumer(self.config({**shared, "fetch.wait.max.ms": 100, **(own or {})}))


class Actor(ABC):
    """A copy runs in another process, and reports to this one by calling its `on_` methods."""

    waits_for_transactions = False
    stop: threading.Event
    _report: Callable[..., None]

    def __init__(self, name: str, setting: Setting) -> None:
        self.name = name
        self.errors: list[str] = []
        self.latest = dict.fromkeys(PARTITIONS, -1)
        """For each partition, when the newest work that has succeeded was begun."""
        self._whole_history = setting.history
        self._history = setting.history.branch()
        self._setting = replace(setting, history=self._history)
        self._rng = random.Random(f"{setting.seed} {name}")

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_whole_history": None}

    def run_reporting(self, report: Callable[..., None], stop: threading.Event) -> None:
        self._report, self.stop = report, stop
        self._history.on_change = partial(report, "on_operation")
        self.run()

    @abstractmethod
    def run(self) -> None:
        """Works until `stop` is set."""

    def forget_progress(self) -> None:
        """Its process starts again."""
        self.latest = dict.fromkeys(PARTITIONS, -1)

    def on_operation(self, operation: Operation) -> None:
        self._whole_history.merge(operation)

    def on_error(self, error: str) -> None:
        self.errors.append(error)

    def on_success(self, partition: int, began: int) -> None:
        self.latest[partition] = max(began, self.latest[partition])

    def _turns(self) -> Iterator[None]:
        while not self.stop.wait(_PAUSE_SECONDS):
            yield

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except rd.KafkaException as error:
            self._note(error)

    def _note(self, error: object) -> None:
        self._report("on_error", str(error))

    def _advance(self, partition: int, began: int) -> None:
        self._report("on_success", partition, began)


class _Writer(Actor):
    def _producer(self, own: dict[str, Any]) -> rd.Producer:
        """It is dropped, never closed, because closing would flush it and abort its transaction."""
        codec = self._rng.choice(["none", "lz4", "zstd"])
        config = {"enable.idempotence": True, "compression.type": codec, **own}
        return rd.Producer(self._setting.config(config))

    def _new_record(self, partition: int | None = None) -> Record:
        partition = self._rng.choice(PARTITIONS) if partition is None else partition
        return self._history.new_record(partition, padding=self._rng.randrange(1000))

    def _send(
        self, producer: rd.Producer, record: Record, transaction: Operation | None = None
    ) -> None:
        send = self._history.send(self.name, record, transaction)
        on_delivery = partial(self._delivered, record, send)
        producer.produce(TOPIC, record.value, partition=record.partition, on_delivery=on_delivery)

    def _delivered(
        self, record: Record, send: Operation, error: rd.KafkaError | None, message: rd.Message
    ) -> None:
        if error:
            self._note(error)
            return
        self._history.sent(send, message.offset())
        if send["transaction"] is None:
            self._advance(record.partition, self._history.number_of(record))


class Streamer(_Writer):
    """Keeps several requests in flight, and retries them for as long as a fault lasts."""

    def run(self) -> None:
        producer = self._producer({"message.timeout.ms": 0})
        for _ in self._turns():
            if len(producer) < _MAX_UNANSWERED_RECORDS:
                for _ in range(self._rng.randint(1, 10)):
                    self._send(producer, self._new_record())
            producer.poll(0)
        assert producer.flush(DEADLINE_SECONDS) == 0, f"{self.name} was left unanswered"


class Quitter(_Writer):
    """Abandons its producer when a write is slow, leaving sends that may take effect later."""

    def run(self) -> None:
        producer = self._producer({})
        for _ in self._turns():
            if not self._write_everywhere(producer, self._setting.call_seconds):
                producer = self._producer({})

    def _write_everywhere(self, producer: rd.Producer, seconds: float) -> bool:
        for partition in PARTITIONS:
            self._send(producer, self._new_record(partition))
        return producer.flush(seconds) == 0


class Finisher(Quitter):
    """Writes one record to each partition."""

    def run(self) -> None:
        assert self._write_everywhere(self._producer({}), DEADLINE_SECONDS)


class Transactor(_Writer):
    """Writes to several partitions and commits an offset. It aborts or abandons some."""

    waits_for_transactions = True

    def run(self) -> None:
        with closing(self._setting.consumer(self.name)) as consumer:
            while not self.stop.is_set():
                with self._noting_errors():
                    producer = self._successor()
                    for _ in self._turns():
                        fetch_offsets(self._setting, self.name, consumer)
                        if not self._transact(producer, consumer):
                            break
        for _ in attempts(f"{self.name} to settle its last transaction"):
            with self._noting_errors():
                self._successor()
                return

    def _successor(self) -> rd.Producer:
        producer = self._producer({"transactional.id": self.name})
        # A new producer may spend a timeout on a silent node before it finds another.
        producer.init_transactions(3 * self._setting.call_seconds)
        return producer

    def _transact(self, producer: rd.Producer, consumer: rd.Consumer) -> bool:
        """Returns whether the producer can be used again."""
        history, seconds = self._history, self._setting.call_seconds
        transaction = history.begin(self.name)
        producer.begin_transaction()
        records = [self._new_record() for _ in range(self._rng.randint(2, 12))]
        for record in records:
            self._send(producer, record, transaction)
        # See _send_offset: a client that waits for every answer could wait for ever.
        if not (self._setting.is_patient or self._send_offset(producer, consumer, transaction)):
            return False
        choice = self._rng.random()
        if producer.flush(seconds) > 0 or choice < 0.03:
            return False
        if choice < 0.2:
            history.abort(transaction)
            producer.abort_transaction(seconds)
            return True
        history.commit(transaction)
        producer.commit_transaction(seconds)
        history.committed(transaction)
        for record in records:
            self._advance(record.partition, transaction["id"])
        return True

    def _send_offset(
        self, producer: rd.Producer, consumer: rd.Consumer, transaction: Operation
    ) -> bool:
        """On a thread, because librdkafka hangs here, whatever the timeout, if the group's
        coordinator has left the list of brokers (confluentinc/librdkafka#5511 and #5456)."""
        history, seconds = self._history, self._setting.call_seconds
        partition, offset = self._rng.choice(PARTITIONS), history.now()
        commit = history.commit_offset(self.name, partition, offset, transaction)
        offsets = [rd.TopicPartition(TOPIC, partition, offset)]
        group, succeeded = consumer.consumer_group_metadata(), threading.Event()

        def send() -> None:
            with self._noting_errors():
                producer.send_offsets_to_transaction(offsets, group, seconds)
                history.committed_offset(commit)
                succeeded.set()

        sending = threading.Thread(target=send, daemon=True)
        sending.start()
        sending.join(seconds)
        return succeeded.is_set()


class Committer(Actor):
    """Fetches its group's offsets, and commits a new one."""

    def run(self) -> None:
        with closing(self._setting.consumer(self.name)) as consumer:
            for _ in self._turns():
                if fetch_offsets(self._setting, self.name, consumer):
                    with self._noting_errors():
                        self._commit(consumer, self._rng.choice(PARTITIONS), self._history.now())

    def _commit(self, consumer: rd.Consumer, partition: int, offset: int) -> None:
        commit, began = self._history.commit_offset(self.name, partition, offset), time.monotonic()
        offsets = [rd.TopicPartition(TOPIC, partition, offset)]
        [answer] = consumer.commit(offsets=offsets, asynchronous=False)
        if answer.error:
            raise rd.KafkaException(answer.error)
        self._history.committed_offset(commit)
        self._advance(partition, offset)
        if time.monotonic() - began >= _SOCKET_TIMEOUT_SECONDS:
            # librdkafka retried, and its first attempt may still arrive.
            self._history.commit_offset(self.name, partition, offset)


class Asker(Actor):
    """Fetches its group's offsets, having been told of one broker only."""

    def __init__(self, name: str, setting: Setting, broker: str) -> None:
        super().__init__(name, setting)
        self._broker = broker

    def run(self) -> None:
        consumer = self._setting.consumer(self.name, {"bootstrap.servers": self._broker})
        for _ in self._turns():
            began = self._history.now()
            if fetch_offsets(self._setting, self.name, consumer):
                for partition in PARTITIONS:
                    self._advance(partition, began)


def fetch_offsets(setting: Setting, group: str, consumer: rd.Consumer) -> bool:
    """Returns whether the coordinator answered."""
    asked, began = [rd.TopicPartition(TOPIC, it) for it in PARTITIONS], setting.history.now()
    with suppress(rd.KafkaException):
        answers = consumer.committed(asked, setting.call_seconds)
        if not any(answer.error for answer in answers):
            for answer in answers:
                setting.history.fetched_offset(group, answer.partition, answer.offset, began)
            return True
    return False


class Follower(Actor):
    """Reads every partition from the start. To be told that its position is gone is a failure."""

    def __init__(self, name: str, setting: Setting, uncommitted: bool = False) -> None:
        super().__init__(name, setting)
        self.records: list[Record] = []
        self.waits_for_transactions = not uncommitted
        self._uncommitted = uncommitted

    def run(self) -> None:
        with closing(self._start()) as consumer:
            while not self.stop.is_set():
                self._take(consumer.consume(10_000, POLL_SECONDS))

    def _start(self) -> rd.Consumer:
        isolation = "read_uncommitted" if self._uncommitted else "read_committed"
        config = {"isolation.level": isolation, "auto.offset.reset": "error"}
        consumer = self._setting.consumer(self.name, config)
        consumer.assign([rd.TopicPartition(TOPIC, partition, 0) for partition in PARTITIONS])
        self._history.seek(self.name, PARTITIONS, 0)
        return consumer

    def _take(self, messages: list[rd.Message]) -> None:
        for error in filter(None, (message.error() for message in messages)):
            lost_its_place = (rd.KafkaError._AUTO_OFFSET_RESET, rd.KafkaError._LOG_TRUNCATION)
            assert error.code() not in lost_its_place, f"{self.name}: {error}"
            self._note(error)
        records = [to_record(message) for message in messages if not message.error()]
        self._history.polled(self.name, records, self._uncommitted)
        if records:
            self._report("on_records", records)

    def on_records(self, records: list[Record]) -> None:
        self.records += records
        for record in records:
            self.on_success(record.partition, self._history.number_of(record))

    def forget_progress(self) -> None:
        super().forget_progress()
        self.records = []


class Member(Follower):
    """Shares the partitions with the rest of a group, and goes on from the group's offsets."""

    def run(self) -> None:
        config = {
            "auto.offset.reset": "earliest",
            "enable.auto.commit": True,
            "auto.commit.interval.ms": 200,
            "heartbeat.interval.ms": 500,
            "session.timeout.ms": 6000,
        }
        with closing(self._setting.consumer("members", config)) as consumer:
            consumer.subscribe([TOPIC], on_assign=self._assigned)
            while not self.stop.is_set():
                # One at a time, because a batch can hold records from both sides of a rebalance.
                if (message := consumer.poll(POLL_SECONDS)) is not None:
                    self._take([message])

    def forget_progress(self) -> None:
        """The group remembers it."""

    def _assigned(self, _: rd.Consumer, partitions: list[rd.TopicPartition]) -> None:
        self._history.seek(self.name, [it.partition for it in partitions], None)
