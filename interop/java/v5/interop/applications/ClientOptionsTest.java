package interop.applications;

import static interop.base.Wait.eventually;
import static interop.support.Messages.message;
import static interop.support.Messages.numbered;
import static interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.support.Admin;
import interop.support.Scenario;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.junit.jupiter.api.Test;

/** Options that only the 5.x client has. */
final class ClientOptionsTest extends Scenario {
    @Test
    void secondKindOfNamespaceChangesNoName() throws Exception {
        var topic = topic(1);
        settings = client -> client.setNamespaceV2("tenant");
        send(topic, "hello");
        listen(topic).awaitExactly("hello");
        assertEquals(1, Admin.stored(topic));
    }

    @Test
    void shortHeartbeatsKeepTheSubscription() throws Exception {
        var topic = topic(2);
        settings = client -> client.setUseHeartbeatV2(true);
        var inbox = listen(pushConsumer(group(), topic, "paid"));
        eventually(() -> assertTrue(traffic.count(RequestCode.HEART_BEAT) >= 4));
        producer().send(message(topic, "new", "", "skipped"), queue(topic, 0));
        producer().send(message(topic, "paid", "", "selected"), queue(topic, 0));
        inbox.awaitExactly("selected");
    }

    @Test
    void producerGathersBatchesByItself() throws Exception {
        var topic = topic(1);
        var producer = new DefaultMQProducer(group(), traffic);
        producer.setAutoBatch(true);
        start(producer);
        var sends = numbered("gathered", 8).stream().map(body -> CompletableFuture.supplyAsync(
            () -> assertDoesNotThrow(() -> producer.send(message(topic, body))), task -> new Thread(task).start()));

        var ids = sends.toList().stream().map(sent -> sent.join().getMsgId()).toList();
        assertEquals(sorted(ids), sorted(awaitStored(topic, 8).stream().map(MessageExt::getMsgId).toList()));
        assertTrue(traffic.count(RequestCode.SEND_BATCH_MESSAGE) > 0);
    }
}
