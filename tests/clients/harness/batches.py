"""Reads batch headers off the wire, since clients hide what they really sent."""

import socket
import struct
from dataclasses import dataclass

from harness.waiting import DEADLINE_SECONDS

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]

_MAX_BYTES = 1 << 24
# Base offset, length, then from among the rest the attributes and the producer id.
_BATCH_HEADER = struct.Struct(">qi9xh20xq")
_BYTES_BEFORE_LENGTH_COUNTS = 12


@dataclass(frozen=True)
class Batch:
    codec: str
    is_idempotent: bool


def stored_batches(bootstrap: str, topic: str) -> set[Batch]:
    """The kinds of batch in partition 0, by a Fetch of version 10, the first to allow zstd."""
    name = struct.pack(">h", len(topic)) + topic.encode()
    request = b"".join(
        [
            struct.pack(">hhih", 1, 10, 0, -1),
            struct.pack(">iiiibiii", -1, 0, 0, _MAX_BYTES, 0, 0, -1, 1),
            name,
            struct.pack(">iiiqqii", 1, 0, -1, 0, -1, _MAX_BYTES, 0),
        ]
    )
    host, port = bootstrap.split(":")
    with socket.create_connection((host, int(port)), DEADLINE_SECONDS) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as stream:
            response = stream.read(int.from_bytes(stream.read(4)))
    # The topic's name is followed by the partition's number, error, offsets and record bytes.
    before_records = struct.Struct(">8xh28xi")
    error, size = before_records.unpack_from(response, response.index(name) + len(name))
    assert error == 0
    batches, position = set(), len(response) - size
    while position < len(response):
        _, length, attributes, producer_id = _BATCH_HEADER.unpack_from(response, position)
        batches.add(Batch(CODECS[attributes & 7], producer_id >= 0))
        position += _BYTES_BEFORE_LENGTH_COUNTS + length
    return batches
