package interop.mqadmin;

import static interop.base.Wait.eventually;
import static interop.support.Messages.message;
import static interop.support.Messages.numbered;
import static interop.support.Mqadmin.mqadmin;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Target;
import interop.base.Wait;
import interop.support.Admin;
import interop.support.Mqadmin;
import interop.support.Release;
import interop.support.Scenario;
import java.util.List;
import org.junit.jupiter.api.Test;

final class GroupTest extends Scenario {
    private static final int PULL_MESSAGE = 11;

    @Test
    void groupIsPausedResumedAndDeleted() throws Exception {
        var topic = topic(1);
        var group = group();
        send(topic, "held");
        mqadmin("updateSubGroup -c %s -g %s -s false", Target.CLUSTER, group).has("success");
        mqadmin("getConsumerConfig -g %s", group).has("consumeEnable = false");
        var consumer = pushConsumer(group, topic, "*");
        var inbox = listen(consumer);
        eventually(() -> assertTrue(traffic.count(PULL_MESSAGE) >= 3, "a refused pull is repeated"));
        assertEquals(List.of(), inbox.bodies());

        mqadmin("updateSubGroup -b %s -g %s -s true", Target.ADDRESS, group).has("success");
        inbox.awaitExactly("held");
        consumer.shutdown();
        eventually(() -> assertEquals(1, Admin.committed(group, topic)));

        mqadmin("deleteSubGroup -c %s -g %s -r true", Target.CLUSTER, group).has("success");
        var groups = Admin.CLIENT.getAllSubscriptionGroup(Target.ADDRESS, TIMEOUT_MILLIS).getSubscriptionGroupTable();
        assertFalse(groups.containsKey(group));
        // RocketMQ 5 does not know mqadmin 4's word for removing the offsets.
        if (Target.RINGMQ || Release.MAJOR == 5) {
            listen(pushConsumer(group, topic, "*")).awaitExactly("held");
        }
    }

    @Test
    void consumerProgressShowsTheLag() throws Exception {
        var topic = topic(2);
        var group = group();
        send(topic, numbered("read", 4));
        var consumer = pushConsumer(group, topic, "*");
        listen(consumer);
        awaitCommitted(4, topic, consumer);
        mqadmin("consumerProgress -g %s -s true", group).has("%s %s 0 2 2 127.0.0.1 0 ", topic, Target.BROKER);
        eventually(() -> mqadmin("consumerProgress").has("%s 1 %s PUSH CLUSTERING", group, Release.NAME));

        consumer.shutdown();
        send(topic, numbered("unread", 3));
        eventually(() -> mqadmin("consumerProgress -g %s", group).has("%s %s 0 4 2 2 ", topic, Target.BROKER)
            .has("%s %s 1 3 2 1 ", topic, Target.BROKER).has("Diff Total: 3 "));
    }

    @Test
    void connectionsAndStatusNameTheClients() throws Exception {
        var topic = topic(2);
        var group = group();
        var consumer = pushConsumer(group, topic, "paid || shipped");
        var inbox = listen(consumer);
        producer().send(message(topic, "paid", "", "one"), queue(topic, 1));
        inbox.await("one");
        var consumerId = consumer.buildMQClientId();

        var connections = mqadmin("consumerConnection -g %s", group).has("%s paid || shipped", topic)
            .has("ConsumeType: CONSUME_PASSIVELY").has("MessageModel: CLUSTERING")
            .has("ConsumeFromWhere: CONSUME_FROM_FIRST_OFFSET");
        assertClient(connections.after(consumerId));
        eventually(() -> assertClient(mqadmin("producerConnection -g %s -t %s", producer().getProducerGroup(), topic)
            .after("0001 %s", producer().buildMQClientId())));
        eventually(() -> mqadmin("consumerStatus -g %s -i %s", group, consumerId)
            .has("PROP_CONSUME_TYPE : CONSUME_PASSIVELY").has("%s %s 1 1 ", topic, Target.BROKER));
        mqadmin("consumerStatus -g %s", group).has(consumerId).has("Rebalance OK");

        consumer.shutdown();
        eventually(() -> Mqadmin.attempt("consumerConnection -g %s", group).has("CODE: 206"));
    }

    private static void assertClient(List<String> columns) {
        assertTrue(columns.get(0).startsWith("127.0.0.1:"), columns::toString);
        assertEquals(List.of("JAVA", Release.NAME), columns.subList(1, 3));
    }

    @Test
    void resetOffsetByTimeMovesAStoppedGroup() throws Exception {
        var topic = topic(1);
        var group = group();
        send(topic, numbered("early", 3));
        long between = Wait.instantBetween();
        send(topic, numbered("late", 2));
        var first = pushConsumer(group, topic, "*");
        listen(first);
        awaitCommitted(5, topic, first);
        first.shutdown();

        mqadmin("resetOffsetByTime -g %s -t %s -s %d", group, topic, between).has("%s 0 3 ", Target.BROKER);
        listen(pushConsumer(group, topic, "*")).awaitExactly(numbered("late", 2));
    }

    @Test
    void resetOffsetByTimeSkipsARunningGroupAhead() throws Exception {
        var topic = topic(1);
        var group = group();
        var consumer = pushConsumer(group, topic, "*");
        var inbox = listen(consumer);
        send(topic, "read");
        awaitCommitted(1, topic, consumer);
        mqadmin("updateSubGroup -b %s -g %s -s false", Target.ADDRESS, group);
        send(topic, numbered("skipped", 3));
        awaitStored(topic, 4);

        mqadmin("resetOffsetByTime -g %s -t %s -s now", group, topic).has("%s 0 4 ", Target.BROKER);
        mqadmin("updateSubGroup -b %s -g %s -s true", Target.ADDRESS, group);
        send(topic, "after");
        inbox.awaitExactly("read", "after");
    }
}
