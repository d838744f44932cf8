package interop.migration;

import static interop.base.Wait.eventually;
import static interop.support.Messages.message;
import static interop.support.Mqadmin.mqadmin;
import static org.junit.jupiter.api.Assertions.assertEquals;

import interop.base.Target;
import interop.support.Mqadmin;
import interop.support.Program;
import interop.support.Report;
import java.io.IOException;
import java.util.Set;
import java.util.TreeSet;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** The cluster that the migration suite starts, and the commands of docs/migration.md. */
final class Brokers {
    static final String OLD = Target.ADDRESS;
    static final String NEW = "127.0.0.1:20911";
    static final String NEW_NAME = "ringmq-a";
    static final String RINGMQ_NAMESRV = "127.0.0.1:9877";
    static final int READ_WRITE = 6;
    static final int READ_ONLY = 4;

    private Brokers() {
    }

    static void setTopic(String broker, String topic, int permission) {
        mqadmin("updateTopic -b %s -t %s -r 4 -w 4 -p %d", broker, topic, permission).has("success");
    }

    static void setOrderedTopic(String broker, String topic, int permission) {
        // The first time, it also prints a stack trace for the list of brokers that it did not find.
        Mqadmin.attempt("updateTopic -b %s -t %s -r 4 -w 4 -p %d -o true", broker, topic, permission)
            .has("create topic to %s success", broker);
    }

    static void setBroker(String broker, int permission) {
        mqadmin("updateBrokerConfig -b %s -k brokerPermission -v %d", broker, permission).has("success");
    }

    /** Waits until the producer's routes let it write to just these brokers. */
    static void awaitWritable(DefaultMQProducer producer, String topic, String... brokerNames) {
        eventually(() -> {
            var writable = new TreeSet<String>();
            try {
                producer.send(message(topic, "never sent"), (queues, message, unused) -> {
                    queues.forEach(queue -> writable.add(queue.getBrokerName()));
                    return null;
                }, null);
            } catch (MQClientException noQueueChosen) {
                assertEquals(Set.of(brokerNames), writable);
            }
        });
    }

    /** Waits until mqadmin shows that the group has read all of the topic on that broker. */
    static void awaitDrained(String brokerName, String topic, String group) {
        eventually(() -> {
            var progress = mqadmin("consumerProgress -g %s", group);
            for (int queue = 0; queue < 4; queue++) {
                assertEquals("0", progress.after("%s %s %d", topic, brokerName, queue).get(2), progress::toString);
            }
        });
    }

    static Report leftoversScript(int expectedStatus) throws IOException, InterruptedException {
        var script = new ProcessBuilder(System.getenv("INTEROP_LEFTOVERS"), OLD);
        script.environment().put("ROCKETMQ_HOME", System.getenv("INTEROP_ROCKETMQ_HOME"));
        return Program.run(script, expectedStatus);
    }
}
