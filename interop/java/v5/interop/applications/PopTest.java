package interop.applications;

import static interop.base.Wait.eventually;
import static interop.base.Wait.onceAvailable;
import static interop.support.Messages.bodies;
import static interop.support.Messages.message;
import static interop.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Target;
import interop.support.Admin;
import interop.support.Inbox;
import interop.support.Scenario;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

final class PopTest extends Scenario {
    private static final long LONG_MILLIS = 600_000;
    private static final long SHORT_MILLIS = 1000;

    private String topic;
    private String group;

    @BeforeEach
    void choosePop() throws Exception {
        topic = topic(2);
        group = group();
        var config = new SubscriptionGroupConfig();
        config.setGroupName(group);
        config.setRetryMaxTimes(1);
        Admin.CLIENT.createAndUpdateSubscriptionGroupConfig(Target.ADDRESS, config);
        Admin.CLIENT.setMessageRequestMode(Target.ADDRESS, topic, group, MessageRequestMode.POP, 0, TIMEOUT_MILLIS);
    }

    @Test
    void pushConsumersPopAndAck() throws Exception {
        var inbox = new Inbox();
        // More members than queues, which only pop can use.
        for (int member = 0; member < 3; member++) {
            listen(popConsumer("paid"), inbox);
        }
        for (var body : numbered("paid", 30)) {
            producer().send(message(topic, "new", "", "skipped"));
            producer().send(message(topic, "paid", "", body));
        }

        inbox.awaitExactly(numbered("paid", 30));
        eventually(() -> assertEquals(30, traffic.count(RequestCode.ACK_MESSAGE)));
        inbox.deliveries().forEach(got -> assertNotNull(got.message().getProperty(MessageConst.PROPERTY_POP_CK)));
    }

    @Test
    void pushConsumerRetriesAFailure() throws Exception {
        var inbox = listen(popConsumer("*"), new Inbox(message -> message.getReconsumeTimes() == 0));
        var sent = send(topic, "flaky");

        eventually(() -> assertEquals(List.of(0, 1), inbox.reconsumeTimes()));
        var retry = inbox.deliveries().get(1).message();
        assertEquals(List.of(topic, sent.getMsgId()), List.of(retry.getTopic(), retry.getMsgId()));
        assertTrue(traffic.count(RequestCode.CHANGE_MESSAGE_INVISIBLETIME) > 0);
    }

    @Test
    void onlyWhatIsNeitherAckedNorExtendedReturns() throws Exception {
        producer().send(Stream.of("acked", "extended", "dropped").map(body -> message(topic, body)).toList());
        awaitStored(topic, 3);
        var popped = pop(5000);
        assertEquals(List.of("acked", "extended", "dropped"), bodies(popped));
        assertEquals(AckStatus.OK, ack(popped.get(0)).getStatus());
        assertEquals(AckStatus.OK, hide(popped.get(1), LONG_MILLIS).getStatus());

        var again = pop(LONG_MILLIS);
        assertEquals(List.of("dropped"), bodies(again));
        assertEquals(1, again.get(0).getReconsumeTimes());
        assertEquals(AckStatus.OK, ack(again.get(0)).getStatus());
        assertEquals(PopStatus.POLLING_NOT_FOUND, popOnce(LONG_MILLIS).getPopStatus());
    }

    @Test
    void differenceUnackedMessageDiesAtTheLimit() throws Exception {
        send(topic, "ignored");
        assertEquals(0, pop(SHORT_MILLIS).get(0).getReconsumeTimes());
        assertEquals(1, pop(SHORT_MILLIS).get(0).getReconsumeTimes());
        if (Target.RINGMQ) {
            assertEquals(List.of("ignored"), bodies(awaitStored("%DLQ%" + group, 1)));
        } else {
            assertEquals(2, pop(SHORT_MILLIS).get(0).getReconsumeTimes());
        }
    }

    private DefaultMQPushConsumer popConsumer(String tags) throws MQClientException {
        var consumer = pushConsumer(group, topic, tags);
        consumer.setClientRebalance(false);
        return consumer;
    }

    @SuppressWarnings("deprecation") // The client has no other way to make single pop requests.
    private MQClientAPIImpl api() throws MQClientException {
        return producer().getDefaultMQProducerImpl().getMqClientFactory().getMQClientAPIImpl();
    }

    private List<MessageExt> pop(long invisibleMillis) {
        return onceAvailable(() -> {
            var result = popOnce(invisibleMillis);
            assertEquals(PopStatus.FOUND, result.getPopStatus());
            return result.getMsgFoundList();
        });
    }

    private PopResult popOnce(long invisibleMillis) throws Exception {
        var request = new PopMessageRequestHeader();
        request.setConsumerGroup(group);
        request.setTopic(topic);
        request.setQueueId(-1);
        request.setMaxMsgNums(32);
        request.setInvisibleTime(invisibleMillis);
        request.setInitMode(ConsumeInitMode.MIN);
        request.setBornTime(System.currentTimeMillis());
        var reply = new CompletableFuture<PopResult>();
        api().popMessageAsync(Target.BROKER, Target.ADDRESS, request, TIMEOUT_MILLIS, new PopCallback() {
            @Override
            public void onSuccess(PopResult result) {
                reply.complete(result);
            }

            @Override
            public void onException(Throwable error) {
                reply.completeExceptionally(error);
            }
        });
        return reply.join();
    }

    private AckResult ack(MessageExt message) throws Exception {
        var handle = message.getProperty(MessageConst.PROPERTY_POP_CK);
        var request = new AckMessageRequestHeader();
        request.setConsumerGroup(group);
        request.setTopic(ExtraInfoUtil.getRealTopic(ExtraInfoUtil.split(handle), topic, group));
        request.setQueueId(message.getQueueId());
        request.setOffset(message.getQueueOffset());
        request.setExtraInfo(handle);
        var reply = new AckReply();
        api().ackMessageAsync(Target.ADDRESS, TIMEOUT_MILLIS, reply, request);
        return reply.join();
    }

    private AckResult hide(MessageExt message, long invisibleMillis) throws Exception {
        var request = new ChangeInvisibleTimeRequestHeader();
        request.setConsumerGroup(group);
        request.setTopic(topic);
        request.setQueueId(message.getQueueId());
        request.setOffset(message.getQueueOffset());
        request.setExtraInfo(message.getProperty(MessageConst.PROPERTY_POP_CK));
        request.setInvisibleTime(invisibleMillis);
        var reply = new AckReply();
        api().changeInvisibleTimeAsync(Target.BROKER, Target.ADDRESS, request, TIMEOUT_MILLIS, reply);
        return reply.join();
    }

    private static final class AckReply extends CompletableFuture<AckResult> implements AckCallback {
        @Override
        public void onSuccess(AckResult result) {
            complete(result);
        }

        @Override
        public void onException(Throwable error) {
            completeExceptionally(error);
        }
    }
}
