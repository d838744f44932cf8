package interop.applications;

import static interop.base.Wait.eventually;
import static interop.support.Messages.bodies;
import static interop.support.Messages.body;
import static interop.support.Messages.message;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Target;
import interop.support.Admin;
import interop.support.Inbox;
import interop.support.Scenario;
import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

final class RetryTest extends Scenario {
    private static final int CONSUMER_SEND_MSG_BACK = 36;

    @Test
    void failureComesBackToItsGroupAlone() throws Exception {
        var topic = topic(2);
        var group = group();
        var bystander = listen(topic);
        var inbox = listen(pushConsumer(group, topic, "paid"), new Inbox(message -> message.getReconsumeTimes() < 2));
        var order = message(topic, "paid", "order-1", "flaky");
        order.putUserProperty("region", "eu");
        var sent = producer().send(order);

        eventually(() -> assertEquals(List.of(0, 1, 2), inbox.reconsumeTimes()));
        var first = inbox.deliveries().get(0);
        var last = inbox.deliveries().get(2);
        assertTrue(last.atMillis() - first.atMillis() >= 2000, "each retry waits for its level");
        assertEquals(topic, last.message().getTopic());
        assertCopy(sent, last.message());
        assertEquals(first.message().getBornTimestamp(), last.message().getBornTimestamp());
        assertTrue(traffic.count(CONSUMER_SEND_MSG_BACK) >= 2);
        assertEquals(2, Admin.stored("%RETRY%" + group));
        bystander.awaitExactly("flaky");
        assertEquals(1, Admin.stored(topic));
    }

    @Test
    void lastFailureMakesADeadLetter() throws Exception {
        var topic = topic(2);
        var group = group();
        var consumer = pushConsumer(group, topic, "*");
        consumer.setMaxReconsumeTimes(2);
        var inbox = listen(consumer, new Inbox(message -> true));
        var order = message(topic, "paid", "order-1", "poison");
        order.putUserProperty("region", "eu");
        var sent = producer().send(order);

        var dead = listen("%DLQ%" + group).await("poison").message();
        assertEquals(List.of(0, 1, 2), inbox.reconsumeTimes());
        assertEquals(3, dead.getReconsumeTimes());
        assertEquals(topic, dead.getProperty(MessageConst.PROPERTY_RETRY_TOPIC));
        assertCopy(sent, dead);
        assertEquals(1, Admin.stored("%DLQ%" + group));
    }

    private static void assertCopy(SendResult sent, MessageExt copy) {
        assertEquals(sent.getMsgId(), copy.getMsgId());
        assertEquals(sent.getOffsetMsgId(), copy.getProperty(MessageConst.PROPERTY_ORIGIN_MESSAGE_ID));
        assertEquals(List.of("paid", "order-1", "eu"),
            List.of(copy.getTags(), copy.getKeys(), copy.getUserProperty("region")));
    }

    @Test
    void listenerChoosesTheLevelOrGivesUp() throws Exception {
        var topic = topic(1);
        var group = group();
        var inbox = new Inbox(message -> message.getReconsumeTimes() == 0);
        var consumer = pushConsumer(group, topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            context.setDelayLevelWhenNextConsume(body(messages.get(0)).equals("hopeless") ? -1 : 2);
            return inbox.consumeMessage(messages, context);
        });
        consumer.start();
        send(topic, List.of("hopeless", "later"));

        inbox.awaitExactly("hopeless", "later", "later");
        assertTrue(inbox.deliveries().get(2).atMillis() - inbox.await("later").atMillis() >= 3000, "level 2 is 3 s");
        assertEquals(List.of("hopeless"), bodies(awaitStored("%DLQ%" + group, 1)));
    }

    @Test
    void batchedAndCompressedMessagesAreRetried() throws Exception {
        var topic = topic(1);
        var large = "large ".repeat(2000);
        var inbox = listen(pushConsumer(group(), topic, "*"),
            new Inbox(message -> message.getReconsumeTimes() == 0 && !body(message).startsWith("good")));
        producer().send(Stream.of("good-1", "bad", "good-2").map(body -> message(topic, body)).toList());
        send(topic, large);
        inbox.awaitExactly("good-1", "bad", "bad", "good-2", large, large);
    }

    @Test
    @SuppressWarnings("deprecation") // The way for an application to send back by hand.
    void refusedSendBackFallsBackToASend() throws Exception {
        var topic = topic(1);
        var group = group();
        var consumer = pushConsumer(group, topic, "*");
        var inbox = listen(consumer);
        send(topic, "resent");
        var got = inbox.await("resent").message();
        eventually(() -> Admin.readQueues("%RETRY%" + group));

        // No message is stored there, so the client sends its own copy to the retry topic.
        got.setCommitLogOffset(1L << 50);
        consumer.sendMessageBack(got, 0, Target.BROKER);
        eventually(() -> assertEquals(List.of(0, 1), inbox.reconsumeTimes()));
        assertEquals(topic, inbox.deliveries().get(1).message().getTopic());
        inbox.awaitExactly("resent", "resent");
    }
}
