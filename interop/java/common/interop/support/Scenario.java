package interop.support;

import static interop.base.Wait.eventually;
import static interop.base.Wait.onceAvailable;
import static interop.support.Messages.message;
import static org.junit.jupiter.api.Assertions.assertEquals;

import interop.base.Target;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;

/**
 * Gives a test topics, groups and clients of its own, so that tests can share a broker and a JVM.
 * Every client has its own connections, as separate applications would.
 */
@SuppressWarnings("deprecation") // Applications still use the pull consumer and the clients' inner objects.
public abstract class Scenario {
    /** Long enough that a busy machine fails no request. */
    public static final int TIMEOUT_MILLIS = 30_000;
    private static final int REFRESH_MILLIS = 1000;
    private static final AtomicInteger NAMES = new AtomicInteger();

    protected final Traffic traffic = new Traffic();
    /** Applied to every client that is made from here on. */
    protected Consumer<ClientConfig> settings = client -> { };
    private final Deque<Runnable> shutdowns = new ArrayDeque<>();
    private String title;
    private DefaultMQProducer producer;
    private org.apache.rocketmq.client.consumer.DefaultMQPullConsumer reader;

    protected Scenario() {
    }

    @BeforeEach
    final void takeTitle(TestInfo test) {
        var method = test.getTestMethod().orElseThrow().getName();
        title = method.substring(0, Math.min(method.length(), 16));
    }

    @AfterEach
    final void shutDownClients() {
        shutdowns.forEach(Runnable::run);
    }

    protected final String name(String kind) {
        return "%s-%s%d".formatted(title, kind, NAMES.incrementAndGet());
    }

    protected final String topic(int queues) throws Exception {
        var topic = name("topic");
        Admin.createTopic(topic, queues);
        return topic;
    }

    protected final String group() {
        return name("group");
    }

    protected static MessageQueue queue(String topic, int id) {
        return new MessageQueue(topic, Target.BROKER, id);
    }

    protected final <T extends ClientConfig> T adopt(T client, Consumer<T> shutdown) {
        client.setNamesrvAddr(Target.NAMESRV);
        client.setInstanceName(name("client"));
        client.setPollNameServerInterval(REFRESH_MILLIS);
        client.setHeartbeatBrokerInterval(REFRESH_MILLIS);
        client.setPersistConsumerOffsetInterval(REFRESH_MILLIS);
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        settings.accept(client);
        shutdowns.push(() -> shutdown.accept(client));
        return client;
    }

    /** With no retries, which would hide a refusal. */
    protected final <T extends DefaultMQProducer> T start(T fresh) throws MQClientException {
        adopt(fresh, DefaultMQProducer::shutdown);
        fresh.setSendMsgTimeout(TIMEOUT_MILLIS);
        fresh.setRetryTimesWhenSendFailed(0);
        fresh.setRetryTimesWhenSendAsyncFailed(0);
        Release.calm(fresh);
        fresh.start();
        return fresh;
    }

    protected final DefaultMQProducer producer() throws MQClientException {
        if (producer == null) {
            producer = start(new DefaultMQProducer(name("producers"), traffic));
        }
        return producer;
    }

    protected final TransactionMQProducer transactionProducer(String group, TransactionListener listener)
        throws MQClientException {
        var fresh = new TransactionMQProducer(group, traffic);
        fresh.setTransactionListener(listener);
        return start(fresh);
    }

    /** Sends the bodies one by one, to each queue in turn. */
    protected final List<SendResult> send(String topic, List<String> bodies) throws Exception {
        var results = new ArrayList<SendResult>();
        for (var body : bodies) {
            var result = producer().send(message(topic, body),
                (queues, message, unused) -> queues.get(results.size() % queues.size()), null);
            assertEquals(SendStatus.SEND_OK, result.getSendStatus());
            results.add(result);
        }
        return results;
    }

    protected final SendResult send(String topic, String body) throws Exception {
        return send(topic, List.of(body)).get(0);
    }

    /** A consumer that reads the topic from its beginning, once it is started. */
    protected final DefaultMQPushConsumer pushConsumer(String group, String topic, String tags)
        throws MQClientException {
        var consumer = new DefaultMQPushConsumer(group, traffic, new AllocateMessageQueueAveragely());
        adopt(consumer, DefaultMQPushConsumer::shutdown);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(2);
        consumer.setAwaitTerminationMillisWhenShutdown(TIMEOUT_MILLIS);
        consumer.subscribe(topic, tags);
        return consumer;
    }

    protected static Inbox listen(DefaultMQPushConsumer consumer, Inbox inbox) throws MQClientException {
        consumer.registerMessageListener(inbox);
        consumer.start();
        return inbox;
    }

    protected static Inbox listen(DefaultMQPushConsumer consumer) throws MQClientException {
        return listen(consumer, new Inbox());
    }

    protected static Inbox listenInOrder(DefaultMQPushConsumer consumer, Inbox inbox) throws MQClientException {
        MessageListenerOrderly listener = (messages, context) ->
            inbox.accept(messages) ? ConsumeOrderlyStatus.SUCCESS : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
        consumer.setSuspendCurrentQueueTimeMillis(50);
        consumer.registerMessageListener(listener);
        consumer.start();
        return inbox;
    }

    /** Reads the whole topic in a new group. */
    protected final Inbox listen(String topic) throws MQClientException {
        return listen(pushConsumer(group(), topic, "*"));
    }

    protected static long queuesHeld(DefaultMQPushConsumer consumer, String topic) {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
            .filter(queue -> queue.getTopic().equals(topic)).count();
    }

    /** Saves the consumer's offsets now: its own timer first does so after 10 s. */
    protected static void saveOffsets(DefaultMQPushConsumer consumer) {
        consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
    }

    protected static void awaitCommitted(long total, String topic, DefaultMQPushConsumer... members) {
        eventually(() -> {
            List.of(members).forEach(Scenario::saveOffsets);
            assertEquals(total, Admin.committed(members[0].getConsumerGroup(), topic));
        });
    }

    protected final DefaultLitePullConsumer litePullConsumer(String group) {
        var consumer = adopt(new DefaultLitePullConsumer(group, traffic), DefaultLitePullConsumer::shutdown);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAutoCommit(false);
        return consumer;
    }

    protected final org.apache.rocketmq.client.consumer.DefaultMQPullConsumer reader() throws MQClientException {
        if (reader == null) {
            reader = adopt(new org.apache.rocketmq.client.consumer.DefaultMQPullConsumer(name("readers"), traffic),
                consumer -> consumer.shutdown());
            reader.start();
        }
        return reader;
    }

    /** Waits until the topic holds just so many messages, and returns them queue by queue. */
    protected final List<MessageExt> awaitStored(String topic, int count) throws MQClientException {
        var consumer = reader();
        return onceAvailable(() -> {
            var messages = new ArrayList<MessageExt>();
            for (var queue : consumer.fetchSubscribeMessageQueues(topic).stream().sorted().toList()) {
                var pulled = consumer.pull(queue, "*", 0, 32);
                while (pulled.getMsgFoundList() != null) {
                    messages.addAll(pulled.getMsgFoundList());
                    pulled = consumer.pull(queue, "*", pulled.getNextBeginOffset(), 32);
                }
            }
            assertEquals(count, messages.size(), "messages in " + topic);
            return messages;
        });
    }
}
