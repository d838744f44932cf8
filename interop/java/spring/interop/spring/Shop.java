package interop.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.annotation.JsonProperty;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.Message;
import org.springframework.stereotype.Component;

/** An application as the starter's manual would have it written. */
@SpringBootApplication(proxyBeanMethods = false)
class Shop {
    static final List<String> TOPICS =
        List.of("orders", "ledger", "news", "payments", "reminders", "checkouts", "quotes", "audit");

    /** The starter's Jackson is older than records, and needs the names spelled out. */
    record Order(@JsonProperty("id") String id, @JsonProperty("total") int total) {
    }

    /** Keeps what it is given. */
    abstract static class Recorder implements RocketMQPushConsumerLifecycleListener {
        final List<Object> received = new CopyOnWriteArrayList<>();

        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            consumer.setPollNameServerInterval(1000);
            consumer.setHeartbeatBrokerInterval(1000);
        }
    }

    abstract static class TextRecorder extends Recorder implements RocketMQListener<String> {
        @Override
        public void onMessage(String text) {
            received.add(text);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "orders", consumerGroup = "billing", selectorExpression = "paid")
    static class Billing extends Recorder implements RocketMQListener<Order> {
        @Override
        public void onMessage(Order order) {
            received.add(order);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "news", consumerGroup = "europe", selectorType = SelectorType.SQL92,
        selectorExpression = "region = 'eu'")
    static class Europe extends TextRecorder {
    }

    @Component
    @RocketMQMessageListener(topic = "news", consumerGroup = "everyone", messageModel = MessageModel.BROADCASTING)
    static class Everyone extends TextRecorder {
    }

    @Component
    @RocketMQMessageListener(topic = "ledger", consumerGroup = "ledger", consumeMode = ConsumeMode.ORDERLY)
    static class Ledger extends TextRecorder {
    }

    @Component
    @RocketMQMessageListener(topic = "reminders", consumerGroup = "reminders")
    static class Reminders extends TextRecorder {
    }

    @Component
    @RocketMQMessageListener(topic = "checkouts", consumerGroup = "checkouts")
    static class Checkouts extends TextRecorder {
    }

    @Component
    @RocketMQMessageListener(topic = "payments", consumerGroup = "payments")
    static class Payments extends Recorder implements RocketMQListener<MessageExt> {
        @Override
        public void onMessage(MessageExt payment) {
            received.add(payment.getReconsumeTimes());
            if (payment.getReconsumeTimes() == 0) {
                throw new IllegalStateException("the bank is away");
            }
        }
    }

    @Component
    @RocketMQMessageListener(topic = "quotes", consumerGroup = "quotes")
    static class Quotes extends Recorder implements RocketMQReplyListener<String, Order> {
        @Override
        public Order onMessage(String id) {
            return new Order(id, 42);
        }
    }

    @RocketMQTransactionListener
    static class Decisions implements RocketMQLocalTransactionListener {
        private final AtomicBoolean answered = new AtomicBoolean();

        @Override
        @SuppressWarnings("rawtypes") // As the interface has it.
        public RocketMQLocalTransactionState executeLocalTransaction(Message half, Object decision) {
            return (RocketMQLocalTransactionState) decision;
        }

        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState checkLocalTransaction(Message half) {
            // Only once, since RocketMQ delivers a message for each commit.
            return "checked".equals(new String((byte[]) half.getPayload(), UTF_8)) && !answered.getAndSet(true)
                ? RocketMQLocalTransactionState.COMMIT : RocketMQLocalTransactionState.UNKNOWN;
        }
    }
}
