"""Prints the committed Avro records of the topics that match, as `binspool read --keyed` would print their JSON.

The arguments are the brokers, the registry's URL and a pattern.
"""

import base64
import decimal
import json
import re
import sys
from typing import Any

import confluent_kafka as kafka  # type: ignore[import-not-found]
from confluent_kafka import schema_registry, serialization
from confluent_kafka.schema_registry import avro  # type: ignore[import-not-found]


def as_base64(value: Any) -> str:
    """Bytes, or a decimal's digits as the shortest two's complement."""
    if isinstance(value, decimal.Decimal):
        sign, digits, _ = value.as_tuple()
        number = int("".join(map(str, digits))) * (-1 if sign else 1)
        value = number.to_bytes(max(number, ~number).bit_length() // 8 + 1, "big", signed=True)
    return base64.b64encode(value).decode()


def main(brokers: str, registry: str, pattern: str) -> None:
    deserialize = avro.AvroDeserializer(schema_registry.SchemaRegistryClient({"url": registry}))
    consumer = kafka.Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": "dump",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "enable.metrics.push": False,
        }
    )
    topics = consumer.list_topics().topics
    unread = {(name, index) for name in topics if re.fullmatch(pattern, name) for index in topics[name].partitions}
    consumer.assign([kafka.TopicPartition(*it, kafka.OFFSET_BEGINNING) for it in unread])
    while unread:
        record = consumer.poll()
        if record.error():
            assert record.error().code() == kafka.KafkaError._PARTITION_EOF, record.error()
            unread.discard((record.topic(), record.partition()))
            continue
        line = {"topic": record.topic()}
        for part, data in [("key", record.key()), ("value", record.value())]:
            line[part] = deserialize(data, serialization.SerializationContext(record.topic(), part))
        print(json.dumps(line, default=as_base64))
    consumer.close()


main(*sys.argv[1:])
