package interop.migration;

import static interop.base.Wait.eventually;
import static interop.support.Messages.body;
import static interop.support.Messages.message;
import static interop.support.Mqadmin.mqadmin;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Target;
import interop.support.Decider;
import interop.support.Inbox;
import interop.support.Scenario;
import java.util.List;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Isolated;

/** The last step, after the others: the old broker is closed, and kept until the check finds nothing on it. */
@Isolated
final class RetireTest extends Scenario {
    private static final int LEVEL_OF_TEN_SECONDS = 17;

    @Test
    void checkFindsEachLeftoverUntilItIsGone() throws Exception {
        var topic = topic(4);
        var group = group();
        Brokers.setTopic(Brokers.NEW, topic, Brokers.READ_WRITE);
        var old = queue(topic, 0);
        var oldOnly = topic(1);
        var undecided = transactionProducer(group(), Decider.answering(UNKNOW));

        // A dead letter, and a retry whose consumer has gone.
        var failing = pushConsumer(group, topic, "*");
        failing.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            context.setDelayLevelWhenNextConsume(body(messages.get(0)).equals("dead") ? -1 : LEVEL_OF_TEN_SECONDS);
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        failing.start();
        producer().send(List.of(message(topic, "dead"), message(topic, "retry")), old);
        awaitCommitted(2, topic, failing);
        failing.shutdown();

        producer().send(message(topic, "unread"), old);
        var timer = message(topic, "timer");
        timer.setDelayTimeSec(3600);
        var recallHandle = producer().send(timer, old).getRecallHandle();
        // These two last only 10 s, and then turn into other leftovers.
        undecided.sendMessageInTransaction(message(oldOnly, "undecided"), UNKNOW);
        var delayed = message(topic, "delayed");
        delayed.setDelayTimeLevel(LEVEL_OF_TEN_SECONDS);
        producer().send(delayed, old);
        awaitFindings("writable: ", "timers: 1 ", "delayed: ", "half messages: ", "unread: 1 in " + topic,
            "dead letters: 1 in %DLQ%" + group);

        producer().recallMessage(topic, recallHandle);
        Brokers.setBroker(Brokers.OLD, Brokers.READ_ONLY);
        Brokers.leftoversScript(1).has("dead letters: 1 ").has("Keep %s running", Brokers.OLD).lacks("writable");
        awaitFindings("retries: 1 in %RETRY%" + group, "unread: 2 in " + topic, "abandoned transactions: 1 ");

        // The closed broker refuses a send-back, so the client takes this failure to ringmq.
        var inbox = listen(pushConsumer(group, topic, "*"),
            new Inbox(message -> body(message).equals("unread") && message.getReconsumeTimes() == 0));
        var deadLetters = listen("%DLQ%" + group);
        mqadmin("printMsg -t TRANS_CHECK_MAX_TIME_TOPIC").has("BODY: undecided");
        inbox.awaitExactly("retry", "delayed", "unread", "unread");
        deadLetters.awaitExactly("dead");
        listen("TRANS_CHECK_MAX_TIME_TOPIC").awaitExactly("undecided");
        eventually(() -> assertEquals(List.of(), Leftovers.find(Brokers.OLD)));
        Brokers.leftoversScript(0).has("Nothing is left on %s", Brokers.OLD);

        // The way back, for whole brokers.
        Brokers.setBroker(Brokers.OLD, Brokers.READ_WRITE);
        Brokers.setBroker(Brokers.NEW, Brokers.READ_ONLY);
        Brokers.awaitWritable(producer(), topic, Target.BROKER);
        send(topic, "back");
        inbox.await("back");
        Brokers.setBroker(Brokers.NEW, Brokers.READ_WRITE);
    }

    private static void awaitFindings(String... beginnings) {
        eventually(() -> {
            var findings = Leftovers.find(Brokers.OLD);
            for (var beginning : beginnings) {
                assertTrue(findings.stream().anyMatch(finding -> finding.startsWith(beginning)),
                    () -> "no '" + beginning + "' among " + findings);
            }
        });
    }
}
