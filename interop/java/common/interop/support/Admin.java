package interop.support;

import static interop.base.Wait.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import interop.base.Target;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.constant.PermName;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The one admin client through which scenarios set things up and look at the broker. */
public final class Admin {
    public static final DefaultMQAdminExt CLIENT = start();

    private Admin() {
    }

    private static DefaultMQAdminExt start() {
        var client = new DefaultMQAdminExt(Scenario.TIMEOUT_MILLIS);
        client.setNamesrvAddr(Target.NAMESRV);
        client.setInstanceName("admin");
        client.setMqClientApiTimeout(Scenario.TIMEOUT_MILLIS);
        try {
            client.start();
        } catch (MQClientException error) {
            throw new IllegalStateException(error);
        }
        eventually(() -> client.examineTopicRouteInfo(Target.CLUSTER));
        return client;
    }

    public static void createTopic(String topic, int queues) throws Exception {
        var config = new TopicConfig(topic, queues, queues, PermName.PERM_READ | PermName.PERM_WRITE);
        CLIENT.createAndUpdateTopicConfig(Target.ADDRESS, config);
        eventually(() -> assertEquals(queues, readQueues(topic)));
    }

    public static int readQueues(String topic) throws Exception {
        return CLIENT.examineTopicRouteInfo(topic).getQueueDatas().stream()
            .mapToInt(queues -> queues.getReadQueueNums()).sum();
    }

    /** How many messages the topic's queues have been given. */
    public static long stored(String topic) throws Exception {
        return CLIENT.examineTopicStats(topic).getOffsetTable().values().stream()
            .mapToLong(queue -> queue.getMaxOffset()).sum();
    }

    /** The sum of the group's offsets in the topic's queues. */
    public static long committed(String group, String topic) throws Exception {
        return CLIENT.examineConsumeStats(group, topic).getOffsetTable().values().stream()
            .mapToLong(queue -> queue.getConsumerOffset()).sum();
    }

    public static int members(String group) throws Exception {
        return CLIENT.examineConsumerConnectionInfo(group).getConnectionSet().size();
    }
}
