package interop.applications;

import static interop.base.Wait.eventually;
import static interop.support.Messages.bodies;
import static interop.support.Messages.body;
import static interop.support.Messages.message;
import static interop.support.Messages.sorted;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Target;
import interop.support.Admin;
import interop.support.Decider;
import interop.support.Inbox;
import interop.support.Scenario;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.junit.jupiter.api.Test;

final class TransactionTest extends Scenario {
    @Test
    void onlyTheCommittedIsDelivered() throws Exception {
        var topic = topic(1);
        var producer = transactionProducer(group(), Decider.answering(UNKNOW));
        producer.sendMessageInTransaction(message(topic, "rolled back"), ROLLBACK_MESSAGE);
        producer.sendMessageInTransaction(message(topic, "undecided"), UNKNOW);
        var sent = producer.sendMessageInTransaction(message(topic, "paid", "order-1", "committed"), COMMIT_MESSAGE);

        var got = listen(topic).await("committed").message();
        assertEquals(sent.getMsgId(), got.getMsgId());
        assertEquals(sent.getMsgId(), got.getTransactionId());
        assertEquals(List.of("paid", "order-1"), List.of(got.getTags(), got.getKeys()));
        assertEquals(1, Admin.stored(topic));
    }

    @Test
    void checkBackDecides() throws Exception {
        var topic = topic(1);
        var asked = new AtomicInteger();
        // The commit takes three checks, by when a wrongly delivered rollback would show.
        var decider = new Decider(half -> {
            if (body(half).equals("doomed")) {
                return ROLLBACK_MESSAGE;
            }
            return asked.incrementAndGet() == 3 ? COMMIT_MESSAGE : UNKNOW;
        });
        var producer = transactionProducer(group(), decider);
        producer.sendMessageInTransaction(message(topic, "doomed"), UNKNOW);
        var order = message(topic, "paid", "order-1", "slow");
        order.putUserProperty("region", "eu");
        var sent = producer.sendMessageInTransaction(order, UNKNOW);

        assertEquals(List.of("slow"), bodies(awaitStored(topic, 1)));
        assertTrue(bodies(decider.checks()).contains("doomed"));
        var check = decider.checks().get(bodies(decider.checks()).indexOf("slow"));
        assertEquals(topic, check.getTopic());
        assertEquals(sent.getMsgId(), check.getTransactionId());
        assertEquals(List.of("order-1", "eu"), List.of(check.getKeys(), check.getUserProperty("region")));
    }

    @Test
    void anotherProducerOfTheGroupIsAsked() throws Exception {
        var topic = topic(1);
        var group = group();
        var gone = transactionProducer(group, Decider.answering(UNKNOW));
        gone.sendMessageInTransaction(message(topic, "orphan"), UNKNOW);
        gone.shutdown();

        // A producer's heartbeats go only to the brokers of topics that it knows.
        transactionProducer(group, Decider.answering(COMMIT_MESSAGE)).send(message(topic(1), "hello"));
        listen(topic).await("orphan");
    }

    @Test
    void committedMessageIsRetriedLikeAnyOther() throws Exception {
        var topic = topic(1);
        var inbox = listen(pushConsumer(group(), topic, "*"), new Inbox(message -> message.getReconsumeTimes() == 0));
        transactionProducer(group(), Decider.answering(UNKNOW))
            .sendMessageInTransaction(message(topic, "flaky"), COMMIT_MESSAGE);
        eventually(() -> assertEquals(List.of(0, 1), inbox.reconsumeTimes()));
    }

    @Test
    @SuppressWarnings("deprecation") // Only the producer's inner object repeats a decision.
    void differenceRepeatedCommitDeliversOnce() throws Exception {
        var topic = topic(1);
        var group = group();
        var producer = transactionProducer(group, Decider.answering(UNKNOW));
        var half = message(topic, "twice");
        MessageAccessor.putProperty(half, MessageConst.PROPERTY_TRANSACTION_PREPARED, "true");
        MessageAccessor.putProperty(half, MessageConst.PROPERTY_PRODUCER_GROUP, group);
        var sent = producer.send(half);
        for (int commit = 0; commit < 2; commit++) {
            producer.getDefaultMQProducerImpl().endTransaction(half, sent, COMMIT_MESSAGE, null);
        }
        producer.sendMessageInTransaction(message(topic, "marker"), COMMIT_MESSAGE);

        var expected = Target.RINGMQ ? List.of("marker", "twice") : List.of("marker", "twice", "twice");
        assertEquals(expected, sorted(bodies(awaitStored(topic, expected.size()))));
    }
}
