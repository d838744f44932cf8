package interop.applications;

import static interop.support.Messages.body;
import static interop.support.Messages.message;
import static interop.support.Messages.numbered;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;

import interop.support.Scenario;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

final class RequestReplyTest extends Scenario {
    private String topic;

    @BeforeEach
    void startResponder() throws Exception {
        topic = topic(2);
        var replier = start(new DefaultMQProducer(group(), traffic));
        var consumer = pushConsumer(group(), topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (requests, context) -> {
            for (var request : requests) {
                var answer = ("re: " + body(request)).getBytes(UTF_8);
                assertDoesNotThrow(() -> replier.send(MessageUtil.createReplyMessage(request, answer)));
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    @Test
    void eachRequestGetsItsReply() throws Exception {
        for (var question : numbered("question", 3)) {
            assertEquals("re: " + question, body(producer().request(message(topic, question), TIMEOUT_MILLIS)));
        }
    }

    @Test
    void replyReachesACallback() throws Exception {
        var reply = new CompletableFuture<Message>();
        producer().request(message(topic, "ping"), new RequestCallback() {
            @Override
            public void onSuccess(Message message) {
                // The 5.x client also calls this, with null, once the request is stored.
                if (message != null) {
                    reply.complete(message);
                }
            }

            @Override
            public void onException(Throwable error) {
                reply.completeExceptionally(error);
            }
        }, TIMEOUT_MILLIS);
        assertEquals("re: ping", body(reply.join()));
    }
}
