package interop.migration;

import static interop.base.Wait.eventually;
import static interop.support.Messages.body;
import static interop.support.Messages.message;
import static interop.support.Messages.numbered;
import static interop.support.Mqadmin.mqadmin;
import static interop.support.Program.ringmq;
import static org.junit.jupiter.api.Assertions.assertEquals;

import com.alibaba.fastjson2.JSON;
import interop.base.Target;
import interop.support.Inbox;
import interop.support.Scenario;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.junit.jupiter.api.Test;

/** Topics move from RocketMQ to ringmq, and back, under applications that keep running. */
final class MoveTest extends Scenario {
    @Test
    void ringmqJoinsTheCluster() {
        eventually(() -> mqadmin("clusterList").has("%s %s 0 %s", Target.CLUSTER, Target.BROKER, Brokers.OLD)
            .has("%s %s 0 %s", Target.CLUSTER, Brokers.NEW_NAME, Brokers.NEW));
    }

    @Test
    void topicMovesAndComesBackUnderLoad() throws Exception {
        var topic = topic(4);
        var group = group();
        // Every fifth message fails once, so that retries are under way at each step.
        var inbox = listen(pushConsumer(group, topic, "*"),
            new Inbox(message -> message.getReconsumeTimes() == 0 && body(message).matches(".*[05]")));
        var load = new Load(producer(), topic);
        load.awaitSendsTo(Target.BROKER);

        Brokers.setTopic(Brokers.NEW, topic, Brokers.READ_WRITE);
        load.awaitSendsTo(Target.BROKER, Brokers.NEW_NAME);
        Brokers.setTopic(Brokers.OLD, topic, Brokers.READ_ONLY);
        load.awaitSendsTo(Brokers.NEW_NAME);
        Brokers.awaitDrained(Target.BROKER, topic, group);

        Brokers.setTopic(Brokers.OLD, topic, Brokers.READ_WRITE);
        load.awaitSendsTo(Target.BROKER, Brokers.NEW_NAME);
        Brokers.setTopic(Brokers.NEW, topic, Brokers.READ_ONLY);
        load.awaitSendsTo(Target.BROKER);

        var expected = new ArrayList<>(load.stop());
        expected.addAll(expected.stream().filter(body -> body.matches(".*[05]")).toList());
        inbox.awaitExactly(expected);
        eventually(() -> {
            var onRingmq = JSON.parseObject(ringmq("group show %s --json", group).text());
            assertEquals(List.of(0, 0, 0, 0),
                Stream.of("lag", "leased", "retrying", "dead_letters").map(onRingmq::get).toList());
        });
    }

    @Test
    void orderedTopicIsPausedDrainedAndSwitched() throws Exception {
        var topic = topic(4);
        var group = group();
        Brokers.setOrderedTopic(Brokers.OLD, topic, Brokers.READ_WRITE);
        var steps = numbered("step", 20);
        var keys = List.of("a", "b", "c", "d", "e");
        var inbox = listenInOrder(pushConsumer(group, topic, "*"), new Inbox());
        sendInOrder(topic, keys, steps.subList(0, 10), Target.BROKER);

        // The producer is paused from here.
        Brokers.setOrderedTopic(Brokers.OLD, topic, Brokers.READ_ONLY);
        Brokers.awaitDrained(Target.BROKER, topic, group);
        Brokers.setOrderedTopic(Brokers.NEW, topic, Brokers.READ_WRITE);
        // RocketMQ's name server now lists both brokers for the topic's keys, whatever their permissions.
        Brokers.awaitWritable(producer(), topic, Target.BROKER, Brokers.NEW_NAME);
        mqadmin("updateOrderConf -m put -t %s -v %s:4", topic, Brokers.NEW_NAME);
        Brokers.awaitWritable(producer(), topic, Brokers.NEW_NAME);
        sendInOrder(topic, keys, steps.subList(10, 20), Brokers.NEW_NAME);

        eventually(() -> assertEquals(keys.size() * steps.size(), inbox.bodies().size()));
        for (var key : keys) {
            assertEquals(steps.stream().map(step -> key + step).toList(),
                inbox.bodies().stream().filter(body -> body.startsWith(key)).toList());
        }
        Brokers.awaitDrained(Brokers.NEW_NAME, topic, group);
    }

    private void sendInOrder(String topic, List<String> keys, List<String> steps, String brokerName) throws Exception {
        for (var step : steps) {
            for (var key : keys) {
                var sent = producer().send(message(topic, key + step), new SelectMessageQueueByHash(), key);
                assertEquals(brokerName, sent.getMessageQueue().getBrokerName());
            }
        }
    }

    @Test
    void ringmqNameServerRoutesToBothBrokers() throws Exception {
        var topic = topic(4);
        Brokers.setTopic(Brokers.NEW, topic, Brokers.READ_WRITE);
        settings = client -> client.setNamesrvAddr(Brokers.RINGMQ_NAMESRV);
        Brokers.awaitWritable(producer(), topic, Target.BROKER, Brokers.NEW_NAME);

        var sent = send(topic, numbered("routed", 8));
        assertEquals(Map.of(Target.BROKER, 4L, Brokers.NEW_NAME, 4L), sent.stream()
            .collect(Collectors.groupingBy(each -> each.getMessageQueue().getBrokerName(), Collectors.counting())));
        var consumer = pushConsumer(group(), topic, "*");
        listen(consumer).awaitExactly(numbered("routed", 8));
        awaitCommitted(8, topic, consumer);
    }
}
