package interop.applications;

import static interop.base.Wait.eventually;
import static interop.base.Wait.onceAvailable;
import static interop.support.Messages.bodies;
import static interop.support.Messages.body;
import static interop.support.Messages.message;
import static interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import interop.support.Scenario;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.trace.TraceDataEncoder;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.Test;

@SuppressWarnings("deprecation") // 4.9.8 deprecates the producer's lookups.
final class LookupTest extends Scenario {
    @Test
    void eachKeyFindsItsMessages() throws Exception {
        var topic = topic(2);
        producer().send(message(topic, "", "order-1 customer-7", "first"));
        producer().send(List.of(message(topic, "", "order-2 customer-7", "second"), message(topic, "", "x", "third")));
        producer().send(message(topic(1), "", "order-1", "elsewhere"));

        eventually(() -> assertEquals(List.of("first", "second"), find(topic, "customer-7", Long.MAX_VALUE)));
        assertEquals(List.of("first"), find(topic, "order-1", Long.MAX_VALUE));
        assertThrows(MQClientException.class, () -> find(topic, "order-3", Long.MAX_VALUE));
        assertThrows(MQClientException.class, () -> find(topic, "order-1", System.currentTimeMillis() - 3_600_000));
    }

    private List<String> find(String topic, String key, long until) throws Exception {
        return sorted(bodies(producer().queryMessage(topic, key, 32, 0, until).getMessageList()));
    }

    @Test
    void bothIdsFindAMessage() throws Exception {
        var topic = topic(2);
        var single = send(topic, "single");
        var batch = producer().send(List.of(message(topic, "head"), message(topic, "tail")));

        for (var id : List.of(single.getOffsetMsgId(), single.getMsgId())) {
            var found = onceAvailable(() -> producer().viewMessage(topic, id));
            assertEquals(List.of("single", single.getMsgId()), List.of(body(found), found.getMsgId()));
        }
        for (var ids : List.of(batch.getOffsetMsgId(), batch.getMsgId())) {
            assertEquals("tail", body(onceAvailable(() -> producer().viewMessage(topic, ids.split(",")[1]))));
        }
    }

    @Test
    void traceRecordsTheSendAndTheDelivery() throws Exception {
        var topic = topic(1);
        var group = group();
        var consumer = new DefaultMQPushConsumer(group, traffic, new AllocateMessageQueueAveragely(), true, null);
        adopt(consumer, DefaultMQPushConsumer::shutdown);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        var inbox = listen(consumer);
        var producer = start(new DefaultMQProducer(group(), traffic, true, null));
        var sent = producer.send(message(topic, "traced"));
        inbox.await("traced");

        eventually(() -> {
            var traces = producer.queryMessage("RMQ_SYS_TRACE_TOPIC", sent.getMsgId(), 32, 0, Long.MAX_VALUE);
            var steps = traces.getMessageList().stream()
                .flatMap(trace -> TraceDataEncoder.decoderFromTraceDataString(body(trace)).stream())
                .map(step -> step.getTraceType() + " " + step.getGroupName()).toList();
            assertEquals(List.of("Pub " + producer.getProducerGroup(), "SubAfter " + group, "SubBefore " + group),
                sorted(steps));
        });
    }
}
