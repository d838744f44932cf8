package interop.applications;

import static interop.support.Messages.body;
import static interop.support.Messages.message;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.support.Admin;
import interop.support.Decider;
import interop.support.Inbox;
import interop.support.Scenario;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;

/** The settings that change every request, each taken through the same tour. */
@SuppressWarnings("deprecation") // The first kind of namespace, and 4.9.8's lookups.
final class TransportTest extends Scenario {
    @Test
    void binaryHeaders() throws Exception {
        traffic.useBinaryHeaders();
        tour(topic(2), group());
    }

    @Test
    void vipPort() throws Exception {
        settings = client -> client.setVipChannelEnabled(true);
        tour(topic(2), group());
        assertTrue(traffic.sawPeer("127.0.0.1:10909"));
    }

    @Test
    void namespace() throws Exception {
        var topic = topic(1);
        var group = group();
        Admin.createTopic("tenant%" + topic, 2);
        settings = client -> client.setNamespace("tenant");
        tour(topic, group);

        assertEquals(0, Admin.stored(topic));
        assertEquals(4, Admin.stored("tenant%" + topic));
        assertEquals(1, Admin.stored("%RETRY%tenant%" + group));
    }

    private void tour(String topic, String group) throws Exception {
        var consumer = pushConsumer(group, topic, "*");
        var inbox = listen(consumer, new Inbox(got -> body(got).equals("flaky") && got.getReconsumeTimes() == 0));
        var sent = producer().send(message(topic, "étiquette", "order-1", "flaky"));
        producer().send(List.of(message(topic, "head"), message(topic, "tail")));
        var asked = new AtomicBoolean();
        transactionProducer(group(), new Decider(half -> asked.getAndSet(true) ? UNKNOW : COMMIT_MESSAGE))
            .sendMessageInTransaction(message(topic, "checked"), UNKNOW);

        inbox.awaitExactly("flaky", "flaky", "head", "tail", "checked");
        inbox.deliveries().forEach(delivery -> assertEquals(topic, delivery.message().getTopic()));
        assertEquals("étiquette", inbox.await("flaky").message().getTags());
        awaitCommitted(4, consumer.withNamespace(topic), consumer);
        var found = producer().queryMessage(topic, "order-1", 32, 0, Long.MAX_VALUE).getMessageList();
        assertEquals(sent.getMsgId(), found.get(0).getMsgId());
    }
}
