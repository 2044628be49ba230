import random
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from harness.broker import Broker
from harness.client import Reading, Record
from harness.programs import JAVA, connect
from harness.waiting import attempts

PARTITIONS = 2
LINES_PER_ROUND = 400
WORDS_PER_LINE = 5


@contextmanager
def word_count(broker: Broker, state: Path) -> Iterator[None]:
    """Runs the application, and ends it with SIGKILL."""
    command = [*JAVA, "WordCount", broker.address, "word-count", "lines", "counts", str(state)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        try:
            yield
        finally:
            process.kill()


def test_counts_exactly_once_through_kills_of_the_application_and_the_broker(
    tmp_path: Path, seed: int
) -> None:
    rng = random.Random(seed)
    words: Counter[str] = Counter()
    counts: list[Record] = []
    with closing(Broker(tmp_path)) as broker, closing(connect("java", broker.address)) as java:
        java.create_topic("lines", PARTITIONS, {})
        java.create_topic("counts", PARTITIONS, {})
        producer, consumer = java.producer(), java.consumer(Reading("counts", PARTITIONS))

        def feed() -> None:
            lines = [rng.choices("abcdefghij", k=WORDS_PER_LINE) for _ in range(LINES_PER_ROUND)]
            words.update(word for line in lines for word in line)
            records = [Record(" ".join(line), rng.randrange(PARTITIONS)) for line in lines]
            producer.send("lines", records)

        def catch_up() -> None:
            for _ in attempts(f"{words.total()} counts"):
                counts.extend(consumer.poll().records)
                if len(counts) >= words.total():
                    return

        with word_count(broker, tmp_path / "first"):
            feed()
            catch_up()
            feed()
            broker.kill()
            broker.start()
            catch_up()
            feed()
        # With no local state, it has to restore its counts from the changelog.
        with word_count(broker, tmp_path / "second"):
            feed()
            catch_up()
        changelogs = [topic for topic in java.topics() if topic.endswith("-changelog")]
        assert [java.overrides(topic)["cleanup.policy"] for topic in changelogs] == ["compact"]

    for word, total in words.items():
        steps = [record.value for record in counts if record.key == word]
        assert steps == [str(step) for step in range(1, total + 1)], word
