package interop.mqadmin;

import static interop.base.Wait.eventually;
import static interop.support.Messages.numbered;
import static interop.support.Mqadmin.mqadmin;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Target;
import interop.support.Inbox;
import interop.support.Scenario;
import java.util.List;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.junit.jupiter.api.Test;

final class ConsumeModeTest extends Scenario {
    @Test
    void setConsumeModeSwitchesToPop() throws Exception {
        var topic = topic(2);
        var group = group();
        mqadmin("updateSubGroup -c %s -g %s", Target.CLUSTER, group);
        mqadmin("setConsumeMode -c %s -t %s -g %s -m POP -q 0", Target.CLUSTER, topic, group).has("success");
        var consumer = pushConsumer(group, topic, "*");
        consumer.setClientRebalance(false);
        var inbox = listen(consumer);
        send(topic, numbered("popped", 4));

        inbox.awaitExactly(numbered("popped", 4));
        assertTrue(traffic.count(RequestCode.POP_MESSAGE) > 0);
        eventually(() -> mqadmin("consumerProgress -g %s -t %s", group, topic)
            .has("%s %s 0 2 2 0 ", topic, Target.BROKER).has("%s %s 1 2 2 0 ", topic, Target.BROKER));
    }

    @Test
    void brokerAssignsQueuesWithoutPop() throws Exception {
        var topic = topic(4);
        var group = group();
        var members = List.of(pushConsumer(group, topic, "*"), pushConsumer(group, topic, "*"));
        var inbox = new Inbox();
        for (var member : members) {
            member.setClientRebalance(false);
            listen(member, inbox);
        }
        eventually(() -> members.forEach(member -> assertEquals(2, queuesHeld(member, topic))));
        send(topic, numbered("pulled", 8));

        inbox.awaitExactly(numbered("pulled", 8));
        assertTrue(traffic.count(RequestCode.QUERY_ASSIGNMENT) > 0);
        assertEquals(0, traffic.count(RequestCode.POP_MESSAGE));
    }
}
