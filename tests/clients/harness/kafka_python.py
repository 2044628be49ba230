"""kafka-python."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import kafka
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.errors import KafkaConnectionError, KafkaError

from harness import client
from harness.client import Copy, Place, Polled, Reading, Record, to_bytes, to_text


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        raise client.ClientError(repr(error)) from error


def _false_if_refused(await_ready: Callable[..., bool], node: object, timeout_ms: int) -> bool:
    try:
        return await_ready(node, timeout_ms)
    except KafkaConnectionError:
        return False


class _Writer:
    @_own_errors()
    def __init__(self, bootstrap: str, compression: str, transactional_id: str | None) -> None:
        self.producer = kafka.KafkaProducer(
            bootstrap_servers=bootstrap,
            enable_idempotence=True,
            compression_type=None if compression == "none" else compression,
            transactional_id=transactional_id,
            reconnect_backoff_max_ms=1000,
        )
        # Its sender expects `False` from a coordinator that refuses the connection. It gets an
        # exception, drops the request, and leaves the caller waiting for ever, whatever the broker.
        network = self.producer._sender._client
        network.await_ready = partial(_false_if_refused, network.await_ready)
        if transactional_id:
            self.producer.init_transactions()

    @_own_errors()
    def send(self, topic: str, records: list[Record]) -> list[Place]:
        futures = [
            self.producer.send(
                topic,
                value=to_bytes(record.value),
                key=to_bytes(record.key),
                headers=[(name, value.encode()) for name, value in record.headers],
                partition=record.partition,
                timestamp_ms=record.timestamp,
            )
            for record in records
        ]
        return [(future.get().partition, future.get().offset) for future in futures]

    @_own_errors()
    def begin(self) -> None:
        self.producer.begin_transaction()

    @_own_errors()
    def commit(self) -> None:
        self.producer.commit_transaction()

    @_own_errors()
    def abort(self) -> None:
        self.producer.abort_transaction()

    def close(self) -> None:
        self.producer.close(timeout=0)


class _Revocations(kafka.ConsumerRebalanceListener):  # type: ignore[misc]  # It has no types.
    count = 0

    def on_partitions_revoked(self, revoked: set[Any]) -> None:
        self.count += len(revoked)

    def on_partitions_assigned(self, assigned: set[Any]) -> None:
        pass


class _Reader:
    def __init__(self, bootstrap: str, reading: Reading) -> None:
        assignors = {"eager": RangePartitionAssignor, "cooperative": CooperativeStickyAssignor}
        self.consumer = kafka.KafkaConsumer(
            bootstrap_servers=bootstrap,
            group_id=reading.group,
            group_instance_id=reading.instance_id,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            isolation_level="read_uncommitted" if reading.uncommitted else "read_committed",
            partition_assignment_strategy=[assignors[reading.protocol]],
            heartbeat_interval_ms=client.HEARTBEAT_MS,
            max_poll_records=10_000,
            reconnect_backoff_max_ms=1000,
        )
        # It forgets a join that ends between two polls, whatever the broker. So a poll here lasts
        # until its join ends, on a thread that lets the other members take part meanwhile.
        join = self.consumer._coordinator.ensure_active_group
        self.consumer._coordinator.ensure_active_group = lambda timeout_ms: join()
        self._thread = ThreadPoolExecutor(1)
        self._polling: Future[Polled] | None = None
        self._revocations = _Revocations()
        if reading.group:
            self.consumer.subscribe([reading.topic], listener=self._revocations)
        else:
            numbers = range(reading.count)
            self.consumer.assign([kafka.TopicPartition(reading.topic, n) for n in numbers])

    def poll(self) -> Polled:
        polling = self._polling = self._polling or self._thread.submit(self._poll)
        if not wait([polling], 2 * client.POLL_SECONDS).done:
            return Polled([], self._assigned(), self._revocations.count)
        self._polling = None
        return polling.result()

    def _poll(self) -> Polled:
        records = [
            Record(
                value=to_text(message.value),
                partition=message.partition,
                key=to_text(message.key),
                headers=tuple((name, value.decode()) for name, value in message.headers),
                timestamp=message.timestamp,
                offset=message.offset,
            )
            for messages in self.consumer.poll(client.POLL_SECONDS * 1000).values()
            for message in messages
        ]
        return Polled(records, self._assigned(), self._revocations.count)

    def _assigned(self) -> set[int]:
        return {partition.partition for partition in self.consumer.assignment()}

    def commit(self) -> None:
        self._thread.submit(self.consumer.commit).result()

    def close(self) -> None:
        self._thread.submit(self.consumer.close).result()
        self._thread.shutdown()


class KafkaPython:
    def __init__(self, bootstrap: str) -> None:
        self._bootstrap = bootstrap
        self._admin = kafka.KafkaAdminClient(bootstrap_servers=bootstrap)

    def producer(self, compression: str = "none", transactional_id: str | None = None) -> _Writer:
        return _Writer(self._bootstrap, compression, transactional_id)

    def consumer(self, reading: Reading) -> _Reader:
        return _Reader(self._bootstrap, reading)

    def copy(self, copy: Copy) -> None:
        with (
            closing(self.producer(transactional_id=copy.transactional_id)) as writer,
            closing(self.consumer(Reading(copy.topic, group=copy.group))) as reader,
        ):
            writer.begin()
            copied = 0
            while copied < copy.count:
                copied += len(writer.send(copy.target, reader.poll().records))
            positions = {
                partition: kafka.OffsetAndMetadata(reader.consumer.position(partition), "", -1)
                for partition in reader.consumer.assignment()
            }
            writer.producer.send_offsets_to_transaction(positions, reader.consumer.group_metadata())
            (writer.commit if copy.commit else writer.abort)()

    @_own_errors()
    def create_topic(self, topic: str, count: int, configs: dict[str, str]) -> None:
        self._admin.create_topics({topic: {"num_partitions": count, "configs": configs}})

    def topics(self) -> dict[str, int]:
        return {topic["name"]: len(topic["partitions"]) for topic in self._admin.describe_topics()}

    def grow_topic(self, topic: str, count: int) -> None:
        self._admin.create_partitions({topic: count})

    def set_configs(self, topic: str, configs: dict[str, str]) -> None:
        self._admin.alter_configs([ConfigResource("topic", topic, configs)])

    def overrides(self, topic: str) -> dict[str, str]:
        entries = self._admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic]
        return {name: entry["value"] for name, entry in entries.items()}

    def trim(self, topic: str, count: int) -> None:
        self._admin.delete_records({kafka.TopicPartition(topic, 0): count})

    def delete_topic(self, topic: str) -> None:
        self._admin.delete_topics([topic])

    def groups(self) -> list[str]:
        return [group["group_id"] for group in self._admin.list_groups()]

    def member_count(self, group: str) -> int:
        return len(self._admin.describe_groups([group])[group]["members"])

    def group_offsets(self, group: str) -> dict[int, int]:
        committed = self._admin.list_group_offsets(group)[group]
        return {partition.partition: entry.offset for partition, entry in committed.items()}

    def delete_group(self, group: str) -> None:
        self._admin.delete_groups([group])

    def close(self) -> None:
        self._admin.close()
