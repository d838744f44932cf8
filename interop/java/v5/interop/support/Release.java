package interop.support;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/** What is spelled differently in the 5.x client. */
public final class Release {
    public static final int MAJOR = 5;
    public static final String NAME = "V5_5_1";

    private Release() {
    }

    public static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    /** Each producer has two threads that wake twice in this time, which is 10 ms by default. */
    public static void calm(DefaultMQProducer producer) {
        producer.batchMaxDelayMs(200);
    }

    public static void compress(DefaultMQProducer producer, CompressionType type) {
        producer.setCompressType(type);
    }
}
