package interop.spring;

import static interop.base.Wait.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Target;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.support.MessageBuilder;

final class StarterTest {
    private static final int TIMEOUT_MILLIS = 30_000;
    private static ConfigurableApplicationContext shop;
    private static RocketMQTemplate template;

    @BeforeAll
    static void startShop() throws MQClientException {
        createTopics();
        shop = new SpringApplicationBuilder(Shop.class).properties(
            "spring.main.banner-mode=off",
            "logging.level.root=off",
            "rocketmq.name-server=" + Target.NAMESRV,
            "rocketmq.producer.group=shop",
            "rocketmq.producer.send-message-timeout=" + TIMEOUT_MILLIS,
            "rocketmq.producer.retry-times-when-send-failed=0",
            "rocketmq.pull-consumer.group=auditors",
            "rocketmq.pull-consumer.topic=audit").run();
        template = shop.getBean(RocketMQTemplate.class);
    }

    @SuppressWarnings("deprecation") // The starter brings no admin client.
    private static void createTopics() throws MQClientException {
        var producer = new DefaultMQProducer("set-up");
        producer.setNamesrvAddr(Target.NAMESRV);
        producer.start();
        for (var topic : Shop.TOPICS) {
            eventually(() -> producer.createTopic(Target.CLUSTER, topic, 2, Map.of()));
            eventually(() -> assertEquals(2, producer.fetchPublishMessageQueues(topic).size()));
        }
        producer.shutdown();
    }

    private static void awaitReceived(Class<? extends Shop.Recorder> listener, Object... expected) {
        var received = shop.getBean(listener).received;
        eventually(() -> {
            assertEquals(Set.of(expected), Set.copyOf(received));
            assertEquals(expected.length, received.size());
        });
    }

    @Test
    void objectsArriveByTag() {
        template.syncSend("orders:new", new Shop.Order("skipped", 1));
        assertEquals(SendStatus.SEND_OK, template.syncSend("orders:paid", new Shop.Order("sync", 2)).getSendStatus());
        template.sendOneWay("orders:paid", new Shop.Order("one-way", 3));
        template.syncSend("orders:paid", Stream.of("head", "tail")
            .map(id -> MessageBuilder.withPayload(new Shop.Order(id, 4)).build()).toList());
        awaitReceived(Shop.Billing.class, new Shop.Order("sync", 2), new Shop.Order("one-way", 3),
            new Shop.Order("head", 4), new Shop.Order("tail", 4));
    }

    @Test
    void headersFeedSqlAndBroadcastGetsAll() {
        for (var region : List.of("us", "asia", "eu")) {
            template.syncSend("news", MessageBuilder.withPayload("from " + region).setHeader("region", region).build());
        }
        awaitReceived(Shop.Everyone.class, "from us", "from asia", "from eu");
        awaitReceived(Shop.Europe.class, "from eu");
    }

    @Test
    void orderlyListenerKeepsTheOrder() {
        var entries = IntStream.range(0, 20).mapToObj(number -> "entry " + number).toList();
        entries.forEach(entry -> template.syncSendOrderly("ledger", entry, "account-1"));
        eventually(() -> assertEquals(entries, shop.getBean(Shop.Ledger.class).received));
    }

    @Test
    void exceptionBringsARetry() {
        template.syncSend("payments", "flaky");
        awaitReceived(Shop.Payments.class, 0, 1);
    }

    @Test
    void levelsAndTimersDelay() {
        long before = System.currentTimeMillis();
        template.syncSend("reminders", MessageBuilder.withPayload("by level").build(), TIMEOUT_MILLIS, 2);
        template.syncSendDelayTimeSeconds("reminders", "by timer", 4);
        eventually(() -> assertFalse(shop.getBean(Shop.Reminders.class).received.isEmpty()));
        assertTrue(System.currentTimeMillis() >= before + 3000);
        awaitReceived(Shop.Reminders.class, "by level", "by timer");
    }

    @Test
    void transactionsAreDecidedAndChecked() {
        checkOut("rolled back", RocketMQLocalTransactionState.ROLLBACK);
        checkOut("committed", RocketMQLocalTransactionState.COMMIT);
        checkOut("checked", RocketMQLocalTransactionState.UNKNOWN);
        awaitReceived(Shop.Checkouts.class, "committed", "checked");
    }

    private static void checkOut(String text, RocketMQLocalTransactionState decision) {
        template.sendMessageInTransaction("checkouts", MessageBuilder.withPayload(text).build(), decision);
    }

    @Test
    void replyListenerAnswers() {
        // With a callback: the blocking call of the starter's client, 5.3.2, gives up as soon as it has sent.
        var quote = new CompletableFuture<Shop.Order>();
        template.sendAndReceive("quotes", "order-1", new RocketMQLocalRequestCallback<Shop.Order>() {
            @Override
            public void onSuccess(Shop.Order reply) {
                quote.complete(reply);
            }

            @Override
            public void onException(Throwable error) {
                quote.completeExceptionally(error);
            }
        }, TIMEOUT_MILLIS);
        assertEquals(new Shop.Order("order-1", 42), quote.join());
    }

    @Test
    void templateReceives() {
        template.syncSend("audit", "entry");
        eventually(() -> assertEquals(List.of("entry"), template.receive(String.class, 100)));
    }
}
