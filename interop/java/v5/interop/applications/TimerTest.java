package interop.applications;

import static interop.base.Wait.eventually;
import static interop.support.Messages.message;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Target;
import interop.support.Admin;
import interop.support.Inbox;
import interop.support.Scenario;
import java.util.List;
import java.util.function.Consumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.protocol.ResponseCode;
import org.junit.jupiter.api.Test;

final class TimerTest extends Scenario {
    private static final long HOUR_MILLIS = 3_600_000;

    @Test
    void everyKindOfTimerFires() throws Exception {
        var topic = topic(1);
        var inbox = listen(topic);
        long before = System.currentTimeMillis();
        send(topic, "far", timer -> timer.setDelayTimeMs(HOUR_MILLIS));
        send(topic, "past", timer -> timer.setDeliverTimeMs(before - HOUR_MILLIS));
        send(topic, "seconds", timer -> timer.setDelayTimeSec(3));
        send(topic, "millis", timer -> timer.setDelayTimeMs(3000));
        var sent = send(topic, "instant", timer -> timer.setDeliverTimeMs(before + 3000));

        inbox.awaitExactly("past", "seconds", "millis", "instant");
        // A difference: RocketMQ rounds down to its slots of a second.
        long earliest = before + 3000 - (Target.RINGMQ ? 0 : 1000);
        for (var body : List.of("seconds", "millis", "instant")) {
            assertTrue(inbox.await(body).atMillis() >= earliest, body + " came early");
        }
        assertEquals(sent.getMsgId(), inbox.await("instant").message().getMsgId());
    }

    @Test
    void timerTooFarAheadIsRefused() throws Exception {
        var topic = topic(1);
        var refusal = assertThrows(MQBrokerException.class,
            () -> send(topic, "never", timer -> timer.setDelayTimeMs(400 * 24 * HOUR_MILLIS)));
        assertEquals(ResponseCode.MESSAGE_ILLEGAL, refusal.getResponseCode());
    }

    @Test
    void firedTimerIsRetriedLikeAnyOther() throws Exception {
        var topic = topic(1);
        var inbox = listen(pushConsumer(group(), topic, "*"), new Inbox(message -> message.getReconsumeTimes() == 0));
        send(topic, "flaky", timer -> timer.setDelayTimeMs(1500));
        eventually(() -> assertEquals(List.of(0, 1), inbox.reconsumeTimes()));
    }

    @Test
    void recalledTimerNeverFires() throws Exception {
        var topic = topic(1);
        var inbox = listen(topic);
        producer().send(message(topic(1), "so that the producer is connected"));
        long due = System.currentTimeMillis() + 8000;
        var recalled = send(topic, "recalled", timer -> timer.setDeliverTimeMs(due));
        assertEquals(recalled.getMsgId(), producer().recallMessage(topic, recalled.getRecallHandle()));
        var kept = send(topic, "kept", timer -> timer.setDeliverTimeMs(due + 1000));

        inbox.await("kept");
        assertEquals(1, Admin.stored(topic));
        eventually(() -> {
            var late = assertThrows(MQBrokerException.class,
                () -> producer().recallMessage(topic, kept.getRecallHandle()));
            assertEquals(ResponseCode.ILLEGAL_OPERATION, late.getResponseCode());
        });
    }

    private SendResult send(String topic, String body, Consumer<Message> setTimer) throws Exception {
        var timer = message(topic, body);
        setTimer.accept(timer);
        return producer().send(timer);
    }
}
