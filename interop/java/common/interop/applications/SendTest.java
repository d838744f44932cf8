package interop.applications;

import static interop.base.Wait.eventually;
import static interop.support.Messages.bodies;
import static interop.support.Messages.body;
import static interop.support.Messages.message;
import static interop.support.Messages.numbered;
import static interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import interop.base.Target;
import interop.support.Admin;
import interop.support.Release;
import interop.support.Scenario;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RemotingSysResponseCode;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

final class SendTest extends Scenario {
    private static final int MESSAGE_ILLEGAL = 13;
    private static final int BODY_MAX = 4 << 20;

    @Test
    void syncSendKeepsEveryField() throws Exception {
        var topic = topic(2);
        var message = message(topic, "paid", "order-1 customer-7", "zwei Äpfel");
        message.putUserProperty("région", "東京 = \"east\"");
        message.setFlag(42);
        long before = System.currentTimeMillis();
        producer().send(message(topic, "first"), queue(topic, 1));
        var sent = producer().send(message, queue(topic, 1));
        long after = System.currentTimeMillis();

        assertEquals(SendStatus.SEND_OK, sent.getSendStatus());
        assertEquals(queue(topic, 1), sent.getMessageQueue());
        assertEquals(1, sent.getQueueOffset());
        var got = listen(topic).await("zwei Äpfel").message();
        assertEquals(topic, got.getTopic());
        assertEquals("paid", got.getTags());
        assertEquals("order-1 customer-7", got.getKeys());
        assertEquals("東京 = \"east\"", got.getUserProperty("région"));
        assertEquals(42, got.getFlag());
        assertEquals(1, got.getQueueId());
        assertEquals(1, got.getQueueOffset());
        assertEquals(0, got.getReconsumeTimes());
        assertEquals(sent.getMsgId(), got.getMsgId());
        assertEquals(sent.getOffsetMsgId(), ((MessageClientExt) got).getOffsetMsgId());
        assertEquals(UtilAll.crc32(got.getBody()), got.getBodyCRC());
        assertEquals(new InetSocketAddress("127.0.0.1", 10911), got.getStoreHost());
        assertEquals("127.0.0.1", got.getBornHostString());
        assertTrue(before <= got.getBornTimestamp() && got.getBornTimestamp() <= after, "born time");
        assertTrue(before <= got.getStoreTimestamp() && got.getStoreTimestamp() <= after, "store time");
    }

    @Test
    void asyncSendsAreEachConfirmed() throws Exception {
        var topic = topic(4);
        var replies = new ArrayList<CompletableFuture<SendResult>>();
        for (var body : numbered("async", 100)) {
            var reply = new CompletableFuture<SendResult>();
            replies.add(reply);
            producer().send(message(topic, body), new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    reply.complete(result);
                }

                @Override
                public void onException(Throwable error) {
                    reply.completeExceptionally(error);
                }
            });
        }

        var confirmed = replies.stream().map(CompletableFuture::join).collect(Collectors.toMap(
            SendResult::getMsgId, sent -> sent.getMessageQueue().getQueueId() + "@" + sent.getQueueOffset()));
        var stored = awaitStored(topic, 100);
        assertEquals(numbered("async", 100), sorted(bodies(stored)));
        assertEquals(confirmed, stored.stream().collect(Collectors.toMap(
            MessageExt::getMsgId, got -> got.getQueueId() + "@" + got.getQueueOffset())));
    }

    @Test
    void oneWaySendsArrive() throws Exception {
        var topic = topic(2);
        for (var body : numbered("one-way", 20)) {
            producer().sendOneway(message(topic, body));
        }
        listen(topic).awaitExactly(numbered("one-way", 20));
    }

    @Test
    void batchIsStoredAsSeparateMessages() throws Exception {
        var topic = topic(1);
        send(topic, "before");
        var batch = numbered("batch", 40).stream()
            .map(body -> message(topic, "tag-" + body, "key-" + body, body)).toList();
        var sent = producer().send(batch);

        assertEquals(1, sent.getQueueOffset());
        var stored = awaitStored(topic, 41).subList(1, 41);
        assertEquals(numbered("batch", 40), bodies(stored));
        assertEquals(List.of(sent.getMsgId().split(",")), stored.stream().map(MessageExt::getMsgId).toList());
        assertEquals(List.of(sent.getOffsetMsgId().split(",")),
            stored.stream().map(got -> ((MessageClientExt) got).getOffsetMsgId()).toList());
        for (var got : stored) {
            assertEquals("tag-" + body(got), got.getTags());
            assertEquals("key-" + body(got), got.getKeys());
        }
    }

    @Test
    void firstSendCreatesTheTopic() throws Exception {
        var topic = name("topic");
        var unknown = assertThrows(MQClientException.class, () -> Admin.readQueues(topic));
        assertEquals(17, unknown.getResponseCode());

        producer().send(message(topic, "first"));
        eventually(() -> assertEquals(4, Admin.readQueues(topic)));
        listen(topic).awaitExactly("first");
    }

    @ParameterizedTest
    @EnumSource(CompressionType.class)
    void compressedBodyComesBack(CompressionType type) throws Exception {
        var topic = topic(1);
        var text = String.join(" ", numbered(type.name(), 2000));
        Release.compress(producer(), type);
        send(topic, text);

        var got = awaitStored(topic, 1).get(0);
        assertEquals(text, body(got));
        assertEquals(type, MessageSysFlag.getCompressionType(got.getSysFlag()));
        assertTrue(got.getStoreSize() < text.length(), "it travels compressed");
    }

    @Test
    void largestBodyIsTakenAndLargerRefused() throws Exception {
        var topic = topic(1);
        producer().setMaxMessageSize(2 * BODY_MAX);
        producer().setCompressMsgBodyOverHowmuch(2 * BODY_MAX);
        var largest = new byte[BODY_MAX];
        new Random(1).nextBytes(largest);

        var tooLarge = new Message(topic, new byte[BODY_MAX + 1]);
        var refusal = assertThrows(MQBrokerException.class, () -> producer().send(tooLarge));
        assertEquals(MESSAGE_ILLEGAL, refusal.getResponseCode());
        producer().send(new Message(topic, largest));
        assertArrayEquals(largest, awaitStored(topic, 1).get(0).getBody());
    }

    @ParameterizedTest
    @ValueSource(strings = {Target.ADDRESS, Target.NAMESRV})
    void unknownRequestIsNotSupported(String server) throws Exception {
        var client = new NettyRemotingClient(new NettyClientConfig());
        client.start();
        try {
            var reply = client.invokeSync(server, RemotingCommand.createRequestCommand(9999, null), TIMEOUT_MILLIS);
            assertEquals(RemotingSysResponseCode.REQUEST_CODE_NOT_SUPPORTED, reply.getCode());
        } finally {
            client.shutdown();
        }
    }
}
