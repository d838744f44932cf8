package interop.support;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.compression.CompressorFactory;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;

/** What is spelled differently in the 4.x client. */
public final class Release {
    public static final int MAJOR = 4;
    public static final String NAME = "V4_9_8";

    private Release() {
    }

    public static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    public static void calm(DefaultMQProducer producer) {
        // It has no threads that gather batches.
    }

    /** Applications choose by a system property, for the whole JVM. The setter alone changes only the flag. */
    @SuppressWarnings("deprecation")
    public static void compress(DefaultMQProducer producer, CompressionType type) throws ReflectiveOperationException {
        var inner = producer.getDefaultMQProducerImpl();
        inner.setCompressType(type);
        var compressor = inner.getClass().getDeclaredField("compressor");
        compressor.setAccessible(true);
        compressor.set(inner, CompressorFactory.getCompressor(type));
    }
}
