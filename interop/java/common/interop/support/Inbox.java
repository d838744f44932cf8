package interop.support;

import static interop.base.Wait.eventually;
import static interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Collection;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageExt;

/** A listener that keeps every delivery. */
public final class Inbox implements MessageListenerConcurrently {
    /** The count is copied, because the client raises it in place. */
    public record Delivery(MessageExt message, int reconsumeTimes, long atMillis) {
    }

    private final List<Delivery> deliveries = new CopyOnWriteArrayList<>();
    private final Predicate<MessageExt> fails;

    public Inbox() {
        this(message -> false);
    }

    public Inbox(Predicate<MessageExt> fails) {
        this.fails = fails;
    }

    @Override
    public ConsumeConcurrentlyStatus consumeMessage(List<MessageExt> messages, ConsumeConcurrentlyContext context) {
        return accept(messages) ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
    }

    /** Keeps the messages, and says whether all of them succeed. */
    public boolean accept(List<MessageExt> messages) {
        for (var message : messages) {
            deliveries.add(new Delivery(message, message.getReconsumeTimes(), System.currentTimeMillis()));
        }
        return messages.stream().noneMatch(fails);
    }

    public List<Delivery> deliveries() {
        return List.copyOf(deliveries);
    }

    public List<String> bodies() {
        return deliveries.stream().map(delivery -> Messages.body(delivery.message())).toList();
    }

    public List<Integer> reconsumeTimes() {
        return deliveries.stream().map(Delivery::reconsumeTimes).toList();
    }

    /** Waits for the first delivery of this body. */
    public Delivery await(String body) {
        eventually(() -> assertTrue(bodies().contains(body), () -> body + " is not among " + bodies()));
        return deliveries.get(bodies().indexOf(body));
    }

    /** Waits until just these have come, each as often as it is listed, in any order. */
    public void awaitExactly(Collection<String> expected) {
        eventually(() -> assertEquals(sorted(expected), sorted(bodies())));
    }

    public void awaitExactly(String... expected) {
        awaitExactly(List.of(expected));
    }
}
