package interop.mqadmin;

import static interop.base.Wait.eventually;
import static interop.support.Messages.bodies;
import static interop.support.Messages.message;
import static interop.support.Messages.numbered;
import static interop.support.Mqadmin.mqadmin;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import interop.base.Target;
import interop.support.Admin;
import interop.support.Mqadmin;
import interop.support.Release;
import interop.support.Scenario;
import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.junit.jupiter.api.parallel.Isolated;

/** Alone, since it counts all of the broker's messages and takes away its permissions. */
@Isolated
@Execution(ExecutionMode.SAME_THREAD)
final class BrokerTest extends Scenario {
    @Test
    void clusterListAndBrokerStatusCountMessages() throws Exception {
        var topic = topic(2);
        var before = totals();
        send(topic, numbered("row", 25));
        listen(topic).awaitExactly(numbered("row", 25));

        var after = totals();
        // Earlier scenarios' traces and retries may still be trickling in.
        assertEquals(30, after.get(0) - before.get(0), 5, "messages in");
        assertEquals(30, after.get(1) - before.get(1), 5, "messages out");
        var status = mqadmin("brokerStatus -b %s", Target.ADDRESS).has("brokerActive : true");
        assertEquals(after.get(0), status.figure("msgPutTotalTodayNow :"), 5);
        assertTrue(status.figure("commitLogMaxOffset :") > 25 * "row-0000".length(), status::toString);
        assertEquals(System.currentTimeMillis(), status.figure("bootTimestamp :"), 600_000);
        assertEquals(System.currentTimeMillis(), status.figure("earliestMessageTimeStamp :"), 600_000);
        assertTrue(status.figure("commitLogDiskRatio :") > 0, status::toString);
    }

    private static List<Double> totals() {
        var columns = mqadmin("clusterList -m").after("%s %s", Target.CLUSTER, Target.BROKER);
        return columns.subList(2, 4).stream().map(Double::valueOf).toList();
    }

    @Test
    void clusterListShowsTheBroker() throws Exception {
        assumeTrue(Target.RINGMQ || Release.MAJOR == 5, "mqadmin 4 needs a figure that RocketMQ 5 has renamed");
        send(topic(1), "one");
        var columns = mqadmin("clusterList").after("%s %s 0 %s", Target.CLUSTER, Target.BROKER, Target.ADDRESS);
        assertTrue(columns.get(0).startsWith("V5_5_1"), columns::toString);
        assertTrue(Release.MAJOR == 4 || columns.contains("true"), columns::toString);
    }

    @Test
    void brokerPermissionIsReadAndChanged() throws Exception {
        var topic = topic(1);
        mqadmin("getBrokerConfig -b %s", Target.ADDRESS).has("brokerName = %s", Target.BROKER)
            .has("brokerClusterName = %s", Target.CLUSTER).has("listenPort = 10911").has("brokerPermission = 6");
        try {
            setPermission(topic, 4);
            assertThrows(MQClientException.class, () -> producer().send(message(topic, "refused")));
        } finally {
            setPermission(topic, 6);
        }
        eventually(() -> producer().send(message(topic, "taken")));
        assertEquals(List.of("taken"), bodies(awaitStored(topic, 1)));
    }

    private static void setPermission(String topic, int permission) {
        mqadmin("updateBrokerConfig -b %s -k brokerPermission -v %d", Target.ADDRESS, permission).has("success");
        mqadmin("getBrokerConfig -c %s", Target.CLUSTER).has("brokerPermission = %d", permission);
        eventually(() -> assertEquals(permission,
            Admin.CLIENT.examineTopicRouteInfo(topic).getQueueDatas().get(0).getPerm()));
    }

    @Test
    void differenceOnlyThePermissionCanChange() {
        assumeTrue(Target.RINGMQ, "RocketMQ takes nearly any key");
        Mqadmin.attempt("updateBrokerConfig -b %s -k storePathRootDir -v elsewhere", Target.ADDRESS)
            .has("MQBrokerException");
        mqadmin("getBrokerConfig -b %s", Target.ADDRESS).lacks("elsewhere");
    }
}
