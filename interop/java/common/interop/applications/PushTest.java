package interop.applications;

import static interop.base.Wait.eventually;
import static interop.support.Messages.message;
import static interop.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Wait;
import interop.support.Admin;
import interop.support.Inbox;
import interop.support.Release;
import interop.support.Scenario;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.Test;

final class PushTest extends Scenario {
    private static final int NOTIFY_CONSUMER_IDS_CHANGED = 40;

    @Test
    void everyGroupGetsEveryMessage() throws Exception {
        var topic = topic(4);
        var early = listen(topic);
        send(topic, numbered("order", 100));
        early.awaitExactly(numbered("order", 100));
        listen(topic).awaitExactly(numbered("order", 100));
    }

    @Test
    void oneConsumerReadsTwoTopics() throws Exception {
        var orders = topic(2);
        var refunds = topic(1);
        var consumer = pushConsumer(group(), orders, "*");
        consumer.subscribe(refunds, "*");
        var inbox = listen(consumer);
        send(orders, "order");
        send(refunds, "refund");
        assertEquals(orders, inbox.await("order").message().getTopic());
        assertEquals(refunds, inbox.await("refund").message().getTopic());
    }

    @Test
    void groupResumesWhereItStopped() throws Exception {
        var topic = topic(2);
        var group = group();
        send(topic, numbered("old", 10));
        var first = pushConsumer(group, topic, "*");
        listen(first).awaitExactly(numbered("old", 10));
        first.shutdown();
        eventually(() -> assertEquals(10, Admin.committed(group, topic)));

        send(topic, numbered("new", 10));
        listen(pushConsumer(group, topic, "*")).awaitExactly(numbered("new", 10));
    }

    @Test
    void membersShareQueuesAndTakeThemBack() throws Exception {
        var topic = topic(4);
        var group = group();
        var stayer = pushConsumer(group, topic, "*");
        var stayerInbox = listen(stayer);
        eventually(() -> assertEquals(4, queuesHeld(stayer, topic)));

        int notices = traffic.count(NOTIFY_CONSUMER_IDS_CHANGED);
        var leaver = pushConsumer(group, topic, "*");
        var leaverInbox = listen(leaver);
        eventually(() -> assertEquals(List.of(2L, 2L), List.of(queuesHeld(stayer, topic), queuesHeld(leaver, topic))));
        eventually(() -> assertTrue(traffic.count(NOTIFY_CONSUMER_IDS_CHANGED) > notices, "a notice of the join"));
        send(topic, numbered("shared", 40));
        eventually(() -> assertEquals(List.of(20, 20),
            List.of(stayerInbox.bodies().size(), leaverInbox.bodies().size())));

        int noticesBeforeLeaving = traffic.count(NOTIFY_CONSUMER_IDS_CHANGED);
        awaitCommitted(40, topic, stayer, leaver);
        leaver.shutdown();
        eventually(() -> assertTrue(traffic.count(NOTIFY_CONSUMER_IDS_CHANGED) > noticesBeforeLeaving, "a notice"));
        send(topic, numbered("alone", 40));
        var expected = new ArrayList<>(numbered("shared", 40));
        expected.removeAll(leaverInbox.bodies());
        expected.addAll(numbered("alone", 40));
        stayerInbox.awaitExactly(expected);
    }

    @Test
    void addedQueuesAreRead() throws Exception {
        var topic = topic(1);
        var inbox = listen(topic);
        send(topic, "narrow");
        inbox.await("narrow");
        Admin.createTopic(topic, 3);
        producer().send(message(topic, "wide"), queue(topic, 2));
        assertEquals(2, inbox.await("wide").message().getQueueId());
    }

    @Test
    void broadcastReachesEveryMember() throws Exception {
        var topic = topic(2);
        var group = group();
        var inboxes = new ArrayList<Inbox>();
        for (int member = 0; member < 2; member++) {
            var consumer = pushConsumer(group, topic, "*");
            Release.broadcast(consumer);
            inboxes.add(listen(consumer));
        }
        send(topic, numbered("news", 10));
        inboxes.forEach(inbox -> inbox.awaitExactly(numbered("news", 10)));
    }

    @Test
    void fromLastOffsetReplaysAYoungTopic() throws Exception {
        var topic = topic(2);
        send(topic, numbered("young", 6));
        awaitStored(topic, 6);
        var consumer = pushConsumer(group(), topic, "*");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
        listen(consumer).awaitExactly(numbered("young", 6));
    }

    @Test
    void onlineResetDeliversAgain() throws Exception {
        var topic = topic(1);
        var consumer = pushConsumer(group(), topic, "*");
        var inbox = listen(consumer);
        send(topic, "kept");
        long between = Wait.instantBetween();
        send(topic, "again");
        awaitCommitted(2, topic, consumer);

        var offsets = Admin.CLIENT.resetOffsetByTimestamp(topic, consumer.getConsumerGroup(), between, true);
        assertEquals(Map.of(queue(topic, 0), 1L), offsets);
        // RocketMQ tells a held pull of the reset only when it wakes.
        send(topic, "wake");
        eventually(() -> assertEquals(2, Collections.frequency(inbox.bodies(), "again")));
        awaitCommitted(3, topic, consumer);
        assertEquals(1, Collections.frequency(inbox.bodies(), "kept"));
    }
}
