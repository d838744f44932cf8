package interop.applications;

import static interop.support.Messages.message;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.support.Admin;
import interop.support.Scenario;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.junit.jupiter.api.Test;

final class DelayTest extends Scenario {
    @Test
    void levelsHoldMessagesBack() throws Exception {
        var topic = topic(1);
        var inbox = listen(topic);
        // A level past the last counts as the last, an hour.
        sendAtLevel(topic, "far", 99);
        long before = System.currentTimeMillis();
        var sent = sendAtLevel(topic, "three seconds", 2);
        sendAtLevel(topic, "one second", 1);

        assertTrue(inbox.await("one second").message().getStoreTimestamp() >= before + 1000);
        var late = inbox.await("three seconds");
        assertTrue(late.atMillis() >= before + 3000);
        assertEquals(sent.getMsgId(), late.message().getMsgId());
        assertEquals(topic, late.message().getTopic());
        assertEquals(List.of("later", "order-1"), List.of(late.message().getTags(), late.message().getKeys()));
        assertEquals(2, Admin.stored(topic));
    }

    private SendResult sendAtLevel(String topic, String body, int level) throws Exception {
        var delayed = message(topic, "later", "order-1", body);
        delayed.setDelayTimeLevel(level);
        return producer().send(delayed);
    }
}
