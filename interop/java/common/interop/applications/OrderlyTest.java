package interop.applications;

import static interop.base.Wait.eventually;
import static interop.support.Messages.body;
import static interop.support.Messages.message;
import static interop.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.support.Inbox;
import interop.support.Scenario;
import java.util.List;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

final class OrderlyTest extends Scenario {
    private record FirstQueues(int count) implements AllocateMessageQueueStrategy {
        @Override
        public List<MessageQueue> allocate(String group, String member, List<MessageQueue> all, List<String> members) {
            return all.stream().limit(count).toList();
        }

        @Override
        public String getName() {
            return "FIRST";
        }
    }

    @Test
    void eachKeyKeepsItsOrderAcrossAHandover() throws Exception {
        var topic = topic(4);
        var group = group();
        var inbox = new Inbox();
        var steps = numbered("step", 20);
        var keys = List.of("a", "b", "c", "d");
        var first = pushConsumer(group, topic, "*");
        var second = pushConsumer(group, topic, "*");
        // The second asks for every queue, so that only the locks keep it from the first's.
        first.setAllocateMessageQueueStrategy(new FirstQueues(2));
        second.setAllocateMessageQueueStrategy(new FirstQueues(4));
        listenInOrder(first, inbox);
        eventually(() -> assertEquals(2, queuesHeld(first, topic)));
        listenInOrder(second, inbox);
        eventually(() -> assertEquals(2, queuesHeld(second, topic)));

        for (var step : steps) {
            for (var key : keys) {
                producer().send(message(topic, "", key, key + step), new SelectMessageQueueByHash(), key);
            }
            if (step.equals(steps.get(9))) {
                awaitCommitted(40, topic, first, second);
                assertEquals(2, queuesHeld(second, topic));
                first.shutdown();
            }
        }
        eventually(() -> assertEquals(80, inbox.bodies().size()));
        for (var key : keys) {
            assertEquals(steps.stream().map(step -> key + step).toList(),
                inbox.bodies().stream().filter(body -> body.startsWith(key)).toList());
        }
    }

    @Test
    @SuppressWarnings("deprecation") // A lock is only to be had through the consumer's inner objects.
    void aQueueHasOneHolder() throws Exception {
        var topic = topic(1);
        var group = group();
        var holder = pushConsumer(group, topic, "*");
        var rival = pushConsumer(group, topic, "*");
        var stranger = pushConsumer(group(), topic, "*");
        var queue = queue(topic, 0);
        for (var consumer : List.of(holder, rival, stranger)) {
            listen(consumer);
        }
        var holderLocks = holder.getDefaultMQPushConsumerImpl().getRebalanceImpl();
        var rivalLocks = rival.getDefaultMQPushConsumerImpl().getRebalanceImpl();

        eventually(() -> assertTrue(holderLocks.lock(queue)));
        assertFalse(rivalLocks.lock(queue));
        rivalLocks.unlock(queue, false);
        assertFalse(rivalLocks.lock(queue), "only the holder can unlock");
        eventually(() -> assertTrue(stranger.getDefaultMQPushConsumerImpl().getRebalanceImpl().lock(queue)));
        holderLocks.unlock(queue, false);
        eventually(() -> assertTrue(rivalLocks.lock(queue)));
    }

    @Test
    void failureBlocksItsQueueUntilItIsDead() throws Exception {
        var topic = topic(1);
        var group = group();
        var sent = send(topic, List.of("poison", "next"));
        var consumer = pushConsumer(group, topic, "*");
        consumer.setMaxReconsumeTimes(2);
        var inbox = listenInOrder(consumer, new Inbox(message -> body(message).equals("poison")));

        inbox.await("next");
        assertEquals(List.of("poison", "poison", "poison", "next"), inbox.bodies());
        var dead = awaitStored("%DLQ%" + group, 1).get(0);
        assertEquals("poison", body(dead));
        assertEquals(topic, dead.getProperty(MessageConst.PROPERTY_RETRY_TOPIC));
        assertEquals(sent.get(0).getMsgId(), dead.getProperty(MessageConst.PROPERTY_ORIGIN_MESSAGE_ID));
    }
}
