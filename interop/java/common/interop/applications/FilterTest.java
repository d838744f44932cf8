package interop.applications;

import static interop.base.Wait.eventually;
import static interop.support.Messages.message;
import static interop.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import interop.base.Target;
import interop.support.Scenario;
import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQClientException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

final class FilterTest extends Scenario {
    @Test
    void tagsSelectMessages() throws Exception {
        var topic = topic(1);
        // "Aa" and "BB" have the same hash.
        for (var tag : List.of("paid", "new", "BB", "", "Aa", "shipped")) {
            producer().send(message(topic, tag, "", "tagged " + tag));
        }
        var consumer = pushConsumer(group(), topic, "paid || Aa || shipped");
        var inbox = listen(consumer);
        awaitCommitted(6, topic, consumer);
        inbox.awaitExactly("tagged paid", "tagged Aa", "tagged shipped");
    }

    @ParameterizedTest
    @CsvSource(delimiter = ';', quoteCharacter = '"', value = {
        "total BETWEEN 10 AND 100 AND region IN ('eu', 'us'); medium",
        "TAGS = 'rush' OR region IS NULL; large bare",
        "NOT (total > 10); small",
    })
    void sqlSelectsMessages(String condition, String expected) throws Exception {
        var topic = topic(1);
        sendOrder(topic, "small", "plain", "5", "eu");
        sendOrder(topic, "medium", "plain", "50", "us");
        sendOrder(topic, "large", "rush", "500", "eu");
        send(topic, "bare");
        assertSelected(topic, condition, 4, List.of(expected.split(" ")));
    }

    @Test
    void differenceIntegerLiteralMatchesADecimal() throws Exception {
        var topic = topic(1);
        sendOrder(topic, "decimal", "plain", "10.25", "eu");
        sendOrder(topic, "whole", "plain", "10", "eu");
        assertSelected(topic, "total > 5", 2, Target.RINGMQ ? List.of("decimal", "whole") : List.of("whole"));
    }

    @Test
    void badSqlFailsTheStart() throws Exception {
        var topic = topic(1);
        var consumer = pushConsumer(group(), topic, "*");
        consumer.subscribe(topic, MessageSelector.bySql("total >"));
        assertEquals(23, assertThrows(MQClientException.class, () -> listen(consumer)).getResponseCode());
    }

    @Test
    void differenceMemberWithAnotherFilterIsLeftOut() throws Exception {
        assumeTrue(Target.RINGMQ, "RocketMQ skips some of each member's messages");
        var topic = topic(4);
        var group = group();
        var first = pushConsumer(group, topic, "paid");
        var inbox = listen(first);
        eventually(() -> assertEquals(4, queuesHeld(first, topic)));
        var second = pushConsumer(group, topic, "shipped");
        listen(second);

        for (var body : numbered("paid", 12)) {
            producer().send(message(topic, "paid", "", body));
        }
        inbox.awaitExactly(numbered("paid", 12));
        assertEquals(0, queuesHeld(second, topic));
    }

    @Test
    void differenceWiderFilterTakesOver() throws Exception {
        assumeTrue(Target.RINGMQ, "RocketMQ skips the new tag in the old member's queues");
        var topic = topic(4);
        var group = group();
        var narrow = pushConsumer(group, topic, "paid");
        listen(narrow);
        eventually(() -> assertEquals(4, queuesHeld(narrow, topic)));
        var wide = pushConsumer(group, topic, "paid || shipped");
        var inbox = listen(wide);
        eventually(() -> assertTrue(queuesHeld(wide, topic) > 0));

        for (var body : numbered("shipped", 12)) {
            producer().send(message(topic, "shipped", "", body));
        }
        inbox.awaitExactly(numbered("shipped", 12));
    }

    private void sendOrder(String topic, String body, String tag, String total, String region) throws Exception {
        var order = message(topic, tag, "", body);
        order.putUserProperty("total", total);
        order.putUserProperty("region", region);
        producer().send(order);
    }

    private void assertSelected(String topic, String condition, int stored, List<String> expected) throws Exception {
        // An offset past a last, selected message shows that no more will come.
        producer().send(message(topic, "end", "", "end"));
        var consumer = pushConsumer(group(), topic, "*");
        consumer.subscribe(topic, MessageSelector.bySql("(" + condition + ") OR TAGS = 'end'"));
        var inbox = listen(consumer);
        awaitCommitted(stored + 1, topic, consumer);
        inbox.awaitExactly(Stream.concat(expected.stream(), Stream.of("end")).toList());
    }
}
