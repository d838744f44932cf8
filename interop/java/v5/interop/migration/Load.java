package interop.migration;

import static interop.base.Wait.eventually;
import static interop.support.Messages.message;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.support.Scenario;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** An application that sends all the while, with the client's usual retries. No send may fail. */
final class Load {
    /** More than a round of both brokers' queues. */
    private static final int RECENT = 20;
    private static final long PAUSE_MILLIS = 50;

    private final List<String> bodies = new CopyOnWriteArrayList<>();
    private final List<String> brokers = new CopyOnWriteArrayList<>();
    private final ScheduledExecutorService thread = Executors.newSingleThreadScheduledExecutor();
    private final Future<?> sending;

    Load(DefaultMQProducer producer, String topic) {
        producer.setRetryTimesWhenSendFailed(2);
        sending = thread.scheduleWithFixedDelay(() -> {
            var body = "order-" + bodies.size();
            var sent = assertDoesNotThrow(() -> producer.send(message(topic, body)));
            brokers.add(sent.getMessageQueue().getBrokerName());
            bodies.add(body);
        }, 0, PAUSE_MILLIS, TimeUnit.MILLISECONDS);
    }

    /** Waits until a run of new sends has gone to just these brokers. */
    void awaitSendsTo(String... brokerNames) {
        int before = brokers.size();
        eventually(() -> {
            assertRunning();
            var all = List.copyOf(brokers);
            assertTrue(all.size() >= before + RECENT);
            assertEquals(Set.of(brokerNames), Set.copyOf(all.subList(all.size() - RECENT, all.size())));
        });
    }

    /** Returns every body that was confirmed. */
    List<String> stop() throws InterruptedException {
        assertRunning();
        thread.shutdown();
        assertTrue(thread.awaitTermination(Scenario.TIMEOUT_MILLIS, TimeUnit.MILLISECONDS));
        return bodies;
    }

    private void assertRunning() {
        if (sending.isDone()) {
            assertDoesNotThrow(() -> sending.get());
        }
    }
}
