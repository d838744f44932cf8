package interop.applications;

import static interop.base.Wait.eventually;
import static interop.support.Messages.bodies;
import static interop.support.Messages.numbered;
import static interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Wait;
import interop.support.Admin;
import interop.support.Scenario;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.junit.jupiter.api.Test;

@SuppressWarnings("deprecation") // Applications still use the pull consumer.
final class PullTest extends Scenario {
    @Test
    void pullReportsEachOutcome() throws Exception {
        var topic = topic(1);
        var queue = queue(topic, 0);
        send(topic, numbered("row", 5));
        awaitStored(topic, 5);

        var found = reader().pull(queue, "*", 1, 3);
        assertEquals(numbered("row", 5).subList(1, 4), bodies(found.getMsgFoundList()));
        assertOutcome(PullStatus.FOUND, 4, found);
        assertOutcome(PullStatus.NO_NEW_MSG, 5, reader().pull(queue, "*", 5, 3));
        assertOutcome(PullStatus.NO_MATCHED_MSG, 5, reader().pull(queue, "absent", 0, 32));
        assertOutcome(PullStatus.OFFSET_ILLEGAL, 5, reader().pull(queue, "*", 6, 3));
    }

    private static void assertOutcome(PullStatus status, long next, PullResult pulled) {
        assertEquals(List.of(status, next, 0L, 5L),
            List.of(pulled.getPullStatus(), pulled.getNextBeginOffset(), pulled.getMinOffset(), pulled.getMaxOffset()));
    }

    @Test
    void heldPullIsAnsweredByASend() throws Exception {
        var topic = topic(1);
        var reply = new CompletableFuture<PullResult>();
        reader().pullBlockIfNotFound(queue(topic, 0), "*", 0, 32, new PullCallback() {
            @Override
            public void onSuccess(PullResult result) {
                reply.complete(result);
            }

            @Override
            public void onException(Throwable error) {
                reply.completeExceptionally(error);
            }
        });
        // A later request on the same connection, so that the pull has arrived.
        assertEquals(0, reader().maxOffset(queue(topic, 0)));
        send(topic, "awaited");
        assertEquals(List.of("awaited"), bodies(reply.join().getMsgFoundList()));
    }

    @Test
    void offsetsAreFoundByTimeAndStored() throws Exception {
        var topic = topic(1);
        var queue = queue(topic, 0);
        send(topic, numbered("early", 3));
        long between = Wait.instantBetween();
        send(topic, numbered("late", 2));
        awaitStored(topic, 5);

        assertEquals(0, reader().minOffset(queue));
        assertEquals(5, reader().maxOffset(queue));
        assertEquals(0, reader().searchOffset(queue, 0));
        assertEquals(3, reader().searchOffset(queue, between));
        reader().getOffsetStore().updateConsumeOffsetToBroker(queue, 4, false);
        assertEquals(4, reader().fetchConsumeOffset(queue, true));
    }

    @Test
    void litePullCommitsAndResumes() throws Exception {
        var topic = topic(2);
        var group = group();
        send(topic, numbered("old", 10));
        var first = litePullConsumer(group);
        first.subscribe(topic, "*");
        first.start();
        assertEquals(numbered("old", 10), sorted(poll(first, 10)));
        first.commitSync();
        first.shutdown();
        eventually(() -> assertEquals(10, Admin.committed(group, topic)));

        send(topic, numbered("new", 4));
        var second = litePullConsumer(group);
        second.subscribe(topic, "*");
        second.start();
        assertEquals(numbered("new", 4), sorted(poll(second, 4)));
    }

    @Test
    void litePullSeeksInAnAssignedQueue() throws Exception {
        var topic = topic(2);
        send(topic, numbered("row", 8));
        awaitStored(topic, 8);
        var consumer = litePullConsumer(group());
        consumer.start();
        consumer.assign(List.of(queue(topic, 1)));
        assertEquals(List.of("row-0001", "row-0003", "row-0005", "row-0007"), poll(consumer, 4));
        consumer.seek(queue(topic, 1), 2);
        assertEquals(List.of("row-0005", "row-0007"), poll(consumer, 2));
    }

    private static List<String> poll(DefaultLitePullConsumer consumer, int count) {
        var polled = new ArrayList<String>();
        eventually(() -> {
            polled.addAll(bodies(consumer.poll(100)));
            assertTrue(polled.size() >= count, polled::toString);
        });
        return polled;
    }
}
