"""Makes gRPC clients of the proxy that scripts/interop has started."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rocketmq import (
    ClientConfiguration,
    Credentials,
    FilterExpression,
    Message,
    Producer,
    PushConsumer,
    SimpleConsumer,
)
from rocketmq.v5.util import Misc

PATIENCE_SECONDS = 60
LONG_LEASE_SECONDS = 600
CONFIGURATION = ClientConfiguration("127.0.0.1:8081", Credentials(), request_timeout=30)

# Or the client would ask the kernel for a route to a public address, to learn its own.
Misc._Misc__LOCAL_IP = "127.0.0.1"

Client = TypeVar("Client", Producer, SimpleConsumer, PushConsumer)


@contextmanager
def running(client: Client) -> Iterator[Client]:
    client.startup()
    try:
        # The proxy fails requests that overtake the client's settings, and startup does not wait for those.
        assert client._init_settings_event.wait(PATIENCE_SECONDS)
        yield client
    finally:
        client.shutdown()


def simple_consumer(group: str, topic: str, selector: FilterExpression | None = None) -> SimpleConsumer:
    return SimpleConsumer(CONFIGURATION, group, {topic: selector or FilterExpression()}, await_duration=1)


def message(topic: str, body: str, **fields: object) -> Message:
    made = Message()
    made.topic = topic
    made.body = body.encode()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def bodies(messages: list[Message]) -> list[str]:
    return [each.body.decode() for each in messages]


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"no {what} after {PATIENCE_SECONDS} s"
        time.sleep(0.05)


def receive(consumer: SimpleConsumer, count: int, lease_seconds: int = LONG_LEASE_SECONDS) -> list[Message]:
    """Waits for at least so many messages, and acks none."""
    received: list[Message] = []

    def has_enough() -> bool:
        received.extend(consumer.receive(32, lease_seconds))
        return len(received) >= count

    wait_until(has_enough, f"{count} messages")
    return received
