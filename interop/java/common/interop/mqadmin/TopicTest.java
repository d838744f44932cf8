package interop.mqadmin;

import static interop.base.Wait.eventually;
import static interop.support.Messages.numbered;
import static interop.support.Mqadmin.mqadmin;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Target;
import interop.support.Admin;
import interop.support.Scenario;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

final class TopicTest extends Scenario {
    @Test
    void topicIsCreatedListedAndDeleted() throws Exception {
        var topic = name("topic");
        mqadmin("updateTopic -c %s -t %s -r 3 -w 3", Target.CLUSTER, topic).has("success");
        eventually(() -> assertEquals(3, Admin.readQueues(topic)));
        mqadmin("topicRoute -t %s", topic).has("\"writeQueueNums\":3").has("\"perm\":6").has(Target.ADDRESS);
        mqadmin("topicClusterList -t %s", topic).has(Target.CLUSTER);
        mqadmin("topicList").has("%s ", topic);
        send(topic, "gone with its topic");

        mqadmin("deleteTopic -c %s -t %s", Target.CLUSTER, topic).has("from NameServer success");
        // RocketMQ's broker may have had one more registration under way.
        eventually(() -> mqadmin("topicList").lacks(topic));
        mqadmin("updateTopic -b %s -t %s -r 1 -w 1", Target.ADDRESS, topic);
        eventually(() -> assertEquals(0, Admin.stored(topic)));
    }

    @Test
    void topicStatusShowsOffsets() throws Exception {
        var topic = topic(2);
        send(topic, numbered("row", 5));
        var last = awaitStored(topic, 5).get(2);
        mqadmin("topicStatus -t %s", topic)
            .has("%s 0 0 3 %s", Target.BROKER, UtilAll.timeMillisToHumanString2(last.getStoreTimestamp()))
            .has("%s 1 0 2 ", Target.BROKER);
    }

    @Test
    void readOnlyTopicTakesNoSends() throws Exception {
        var topic = topic(1);
        send(topic, "stored");
        mqadmin("updateTopicPerm -c %s -t %s -p 4", Target.CLUSTER, topic).has("from 6 to 4");
        eventually(() -> mqadmin("topicRoute -t %s", topic).has("\"perm\":4"));

        var late = start(new DefaultMQProducer(group(), traffic));
        assertThrows(MQClientException.class, () -> late.fetchPublishMessageQueues(topic).stream().findAny()
            .orElseThrow(() -> new MQClientException("no queue to write to", null)));
        listen(topic).awaitExactly("stored");
    }

    @Test
    void differenceFewerQueuesHideNothing() throws Exception {
        var topic = topic(4);
        send(topic, numbered("row", 4));
        mqadmin("updateTopic -b %s -t %s -r 2 -w 2", Target.ADDRESS, topic).has("success");
        eventually(() -> mqadmin("topicRoute -t %s", topic).has("\"writeQueueNums\":2"));
        listen(topic).awaitExactly(numbered("row", Target.RINGMQ ? 4 : 2));
    }

    @Test
    void statsAllCountsSendsDeliveriesAndLag() throws Exception {
        var topic = topic(2);
        var consumer = pushConsumer(group(), topic, "*");
        send(topic, numbered("read", 12));
        listen(consumer);
        awaitCommitted(12, topic, consumer);

        // RocketMQ samples every 10 s.
        eventually(() -> {
            var columns = mqadmin("statsAll -t %s", topic).after("%s %s", topic, consumer.getConsumerGroup());
            assertEquals(List.of("0", "12", "12"), List.of(columns.get(0), columns.get(3), columns.get(4)));
            assertTrue(Double.parseDouble(columns.get(1)) > 0 && Double.parseDouble(columns.get(2)) > 0, "rates");
        });
        consumer.shutdown();
        send(topic, numbered("unread", 3));
        eventually(() -> mqadmin("statsAll -t %s", topic).has("%s %s 3 ", topic, consumer.getConsumerGroup()));
    }

    @Test
    void exportMetadataHoldsTopicsAndGroups(@TempDir Path folder) throws Exception {
        var topic = topic(3);
        var group = group();
        mqadmin("updateSubGroup -c %s -g %s -r 7", Target.CLUSTER, group);
        mqadmin("exportMetadata -c %s -f %s", Target.CLUSTER, folder).has("success");

        var export = Files.readString(folder.resolve("metadata.json"));
        assertEquals(3, number(export, "topicConfigTable", topic, "readQueueNums"));
        assertEquals(7, number(export, "subscriptionGroupTable", group, "retryMaxTimes"));
    }

    /** The two releases bring different JSON libraries, but the same wrapper. */
    private static Object number(String json, String... path) {
        Object value = RemotingSerializable.fromJson(json, Map.class);
        for (var key : path) {
            value = ((Map<?, ?>) value).get(key);
        }
        return value;
    }
}
