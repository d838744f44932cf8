"""The 5.x gRPC client, through Apache's proxy. topics.mqadmin makes the topics and groups."""

import threading
import time
from collections.abc import Iterator

import pytest
from rocketmq import (
    ConsumeResult,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    Transaction,
    TransactionChecker,
    TransactionResolution,
)
from rocketmq.grpc_protocol import FilterType

from clients import CONFIGURATION, LONG_LEASE_SECONDS, bodies, message, receive, running, simple_consumer, wait_until


class CommitOrphan(TransactionChecker):
    """Commits it once, since RocketMQ delivers a message for each commit."""

    def __init__(self) -> None:
        self.unanswered = threading.Semaphore()

    def check(self, half: Message) -> TransactionResolution:
        if half.body == b"orphan" and self.unanswered.acquire(blocking=False):
            return TransactionResolution.COMMIT
        return TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED


class AlwaysFail(MessageListener):
    def __init__(self) -> None:
        self.attempts: list[int] = []

    def consume(self, delivery: Message) -> ConsumeResult:
        self.attempts.append(delivery.delivery_attempt)
        return ConsumeResult.FAILURE


@pytest.fixture(scope="module")
def producer() -> Iterator[Producer]:
    with running(Producer(CONFIGURATION, ("transaction",), CommitOrphan())) as started:
        yield started


def test_normal_messages_keep_their_fields(producer: Producer) -> None:
    order = message("normal", "first", tag="paid", keys="order-1")
    order.add_property("region", "eu")
    receipt = producer.send(order)
    rest = [f"async-{number}" for number in range(9)]
    for sending in [producer.send_async(message("normal", body)) for body in rest]:
        sending.result()

    with running(simple_consumer("normal-readers", "normal")) as consumer:
        received = receive(consumer, 10)
        for each in received:
            consumer.ack(each)
    assert sorted(bodies(received)) == [*rest, "first"]
    got = received[bodies(received).index("first")]
    assert (got.message_id, got.tag, got.keys) == (receipt.message_id, "paid", {"order-1"})
    assert (got.properties["region"], got.delivery_attempt) == ("eu", 1)


def test_filters_select_messages(producer: Producer) -> None:
    for tag, total in [("new", "500"), ("paid", "5"), ("paid", "50")]:
        order = message("filtered", f"{tag} {total}", tag=tag)
        order.add_property("total", total)
        producer.send(order)

    with running(simple_consumer("tag-readers", "filtered", FilterExpression("paid"))) as consumer:
        assert bodies(receive(consumer, 2)) == ["paid 5", "paid 50"]
    with running(
        simple_consumer("sql-readers", "filtered", FilterExpression("total > 10", FilterType.SQL))
    ) as consumer:
        assert bodies(receive(consumer, 2)) == ["new 500", "paid 50"]


def test_fifo_waits_for_the_ack_and_retries_in_place(producer: Producer) -> None:
    with running(simple_consumer("fifo-readers", "fifo")) as consumer:
        producer.send(message("fifo", "first", message_group="account-1"))
        [first] = receive(consumer, 1)
        for body in ["second", "third"]:
            producer.send(message("fifo", body, message_group="account-1"))
        assert consumer.receive(32, LONG_LEASE_SECONDS) == []

        consumer.change_invisible_duration(first, 1)
        received: list[Message] = []
        while len(received) < 3:
            for each in receive(consumer, 1):
                received.append(each)
                consumer.ack(each)
    assert bodies(received) == ["first", "second", "third"]
    assert [each.delivery_attempt for each in received] == [2, 1, 1]
    assert {each.message_group for each in received} == {"account-1"}


def test_delayed_message_comes_on_time_unless_recalled(producer: Producer) -> None:
    with running(simple_consumer("delay-readers", "delay")) as consumer:
        due = int(time.time()) + 5
        recalled = producer.send(message("delay", "recalled", delivery_timestamp=due))
        assert producer.recall_message("delay", recalled.recall_handle) == recalled.message_id
        producer.send(message("delay", "kept", delivery_timestamp=due + 1))

        assert bodies(receive(consumer, 1)) == ["kept"]
        # RocketMQ may be one of its slots, a second, early.
        assert time.time() >= due


def test_transactions_commit_roll_back_and_are_checked(producer: Producer) -> None:
    def begin(body: str) -> Transaction:
        transaction = producer.begin_transaction()
        producer.send(message("transaction", body), transaction)
        return transaction

    begin("rolled back").rollback()
    begin("committed").commit()
    begin("orphan")
    with running(simple_consumer("transaction-readers", "transaction")) as consumer:
        assert sorted(bodies(receive(consumer, 2))) == ["committed", "orphan"]


def test_unacked_message_is_redelivered(producer: Producer) -> None:
    with running(simple_consumer("redelivery-readers", "redelivery")) as consumer:
        producer.send(message("redelivery", "acked"))
        consumer.ack(*receive(consumer, 1))
        receipt = producer.send(message("redelivery", "dropped"))
        assert bodies(receive(consumer, 1, lease_seconds=1)) == ["dropped"]

        [again] = receive(consumer, 1)
        consumer.ack(again)
    assert (again.message_id, again.topic, again.delivery_attempt) == (receipt.message_id, "redelivery", 2)


def test_push_consumer_failures_end_in_a_dead_letter(producer: Producer) -> None:
    receipt = producer.send(message("poison", "poison"))
    listener = AlwaysFail()
    with running(PushConsumer(CONFIGURATION, "poison-readers", listener, {"poison": FilterExpression()})):
        wait_until(lambda: listener.attempts == [1, 2], "second attempt")
        with running(simple_consumer("dead-letter-readers", "%DLQ%poison-readers")) as consumer:
            [dead] = receive(consumer, 1)
    assert (dead.message_id, dead.body) == (receipt.message_id, b"poison")
    assert listener.attempts == [1, 2]
