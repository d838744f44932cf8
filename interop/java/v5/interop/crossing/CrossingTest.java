package interop.crossing;

import static interop.base.Wait.eventually;
import static interop.base.Wait.onceAvailable;
import static interop.support.Messages.bodies;
import static interop.support.Messages.body;
import static interop.support.Messages.message;
import static interop.support.Messages.numbered;
import static interop.support.Program.ringmq;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.alibaba.fastjson2.JSON;
import interop.support.Admin;
import interop.support.Decider;
import interop.support.Inbox;
import interop.support.Release;
import interop.support.Scenario;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Stream;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageConst;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** A message, an offset, a retry or a dead letter is the same thing to RocketMQ's clients and to ringmq's own. */
final class CrossingTest extends Scenario {
    @Test
    void javaSendsAndRingmqReads() throws Exception {
        var topic = topic(1);
        var order = message(topic, "paid", "order-1 customer-7", "zwei Äpfel");
        order.putUserProperty("region", "eu");
        var sent = producer().send(order);
        producer().send(List.of(message(topic, "head"), message(topic, "tail")));

        var read = ringmq("consume %s --json", topic).text().lines().map(JSON::parseObject).toList();
        assertEquals(List.of("zwei Äpfel", "head", "tail"), read.stream().map(got -> got.get("body")).toList());
        var got = read.get(0);
        assertEquals(sent.getMsgId(), got.get("id"));
        assertEquals("paid", got.get("tag"));
        assertEquals(List.of("order-1", "customer-7"), got.get("keys"));
        assertEquals("eu", got.getJSONObject("properties").get("region"));
        ringmq("message get %s --json", sent.getMsgId()).has("zwei Äpfel");
        ringmq("message find %s --key customer-7 --json", topic).has(sent.getMsgId());
    }

    @ParameterizedTest
    @EnumSource(CompressionType.class)
    void ringmqReadsWhatJavaCompressed(CompressionType type) throws Exception {
        var topic = topic(1);
        var text = String.join(" ", numbered(type.name(), 2000));
        Release.compress(producer(), type);
        send(topic, text);
        assertEquals(List.of(text), ringmq("consume %s", topic).lines());
    }

    @Test
    void ringmqSendsAndJavaReads(@TempDir Path folder) throws Exception {
        var topic = name("topic");
        var sent = JSON.parseObject(
            ringmq("produce %s apples --tag paid --key order-1 --property region=eu --json", topic).text());
        var large = "large ".repeat(2000);
        ringmq("produce %s --file %s --tag paid", topic, Files.writeString(folder.resolve("large"), large));
        ringmq("produce %s later --tag paid --after 1s", topic);
        ringmq("produce %s skipped --tag new", topic);

        var inbox = listen(pushConsumer(group(), topic, "paid"));
        inbox.awaitExactly("apples", large, "later");
        var got = inbox.await("apples").message();
        assertEquals(List.of(sent.get("id"), "order-1", "eu"),
            List.of(got.getMsgId(), got.getKeys(), got.getUserProperty("region")));
        assertEquals(UtilAll.crc32(got.getBody()), got.getBodyCRC());
        assertEquals("apples", body(Admin.CLIENT.viewMessage(topic, ((MessageClientExt) got).getOffsetMsgId())));
        assertEquals(List.of("apples"),
            bodies(Admin.CLIENT.queryMessage(topic, "order-1", 32, 0, Long.MAX_VALUE).getMessageList()));
    }

    @ParameterizedTest
    @ValueSource(strings = {"lease", "offset"})
    void offsetsAreShared(String mode) throws Exception {
        var topic = topic(1);
        var group = group();
        send(topic, numbered("for-java", 3));
        var first = pushConsumer(group, topic, "*");
        listen(first);
        awaitCommitted(3, topic, first);
        first.shutdown();

        send(topic, numbered("for-ringmq", 3));
        assertEquals(numbered("for-ringmq", 3), ringmq("consume %s --group %s --mode %s", topic, group, mode).lines());
        assertEquals(6, Admin.committed(group, topic));
        send(topic, "for-java-again");
        listen(pushConsumer(group, topic, "*")).awaitExactly("for-java-again");
    }

    @Test
    void javaDeadLetterIsListedAndRedriven() throws Exception {
        var topic = topic(1);
        var group = group();
        var broken = new AtomicBoolean(true);
        var consumer = pushConsumer(group, topic, "*");
        consumer.setMaxReconsumeTimes(1);
        var inbox = listen(consumer, new Inbox(message -> broken.get()));
        var bystander = listen(topic);
        var sent = send(topic, "poison");

        var dead = onceAvailable(() -> JSON.parseArray(ringmq("dlq list %s --json", group).text()).getJSONObject(0));
        assertEquals(sent.getMsgId(), dead.get("id"));
        var origin = dead.getJSONObject("origin");
        assertEquals(List.of(topic, group, 2), Stream.of("topic", "group", "attempts").map(origin::get).toList());

        broken.set(false);
        ringmq("dlq redrive %s --all", group);
        eventually(() -> assertEquals(List.of(0, 1, 0), inbox.reconsumeTimes()));
        var redriven = inbox.deliveries().get(2).message();
        assertEquals(List.of(topic, sent.getMsgId()), List.of(redriven.getTopic(), redriven.getMsgId()));
        assertEquals(List.of(), JSON.parseArray(ringmq("dlq list %s --json", group).text()));
        bystander.awaitExactly("poison");
    }

    @Test
    void ringmqFailureIsRetriedByJava() throws Exception {
        var topic = topic(1);
        var group = group();
        send(topic, "flaky");
        ringmq("consume %s --group %s --count 1 --exec false", topic, group);

        var retry = listen(pushConsumer(group, topic, "*")).await("flaky");
        assertEquals(List.of(topic, 1), List.of(retry.message().getTopic(), retry.reconsumeTimes()));
    }

    @Test
    void ringmqDeadLetterIsReadByJava() throws Exception {
        var topic = topic(1);
        var group = group();
        var sent = send(topic, "poison");
        ringmq("group create %s --retries 0", group);
        ringmq("consume %s --group %s --exec false", topic, group);

        var dead = awaitStored("%DLQ%" + group, 1).get(0);
        assertEquals(List.of("poison", sent.getMsgId(), topic),
            List.of(body(dead), dead.getMsgId(), dead.getProperty(MessageConst.PROPERTY_RETRY_TOPIC)));
    }

    @Test
    void operatorCommitsAJavaTransaction() throws Exception {
        var topic = topic(1);
        var group = group();
        var producer = transactionProducer(group, Decider.answering(UNKNOW));
        var sent = producer.sendMessageInTransaction(message(topic, "stuck"), UNKNOW);
        producer.shutdown();

        var open = JSON.parseArray(ringmq("transaction list --group %s --json", group).text()).getJSONObject(0);
        assertEquals(List.of(sent.getMsgId()), open.get("ids"));
        ringmq("transaction commit %s", open.get("ticket"));
        listen(topic).awaitExactly("stuck");
    }

    @Test
    void groupShowNamesJavaMembers() throws Exception {
        var topic = topic(2);
        var group = group();
        var member = pushConsumer(group, topic, "paid");
        listen(member);
        eventually(() -> assertEquals(2, queuesHeld(member, topic)));
        var refused = pushConsumer(group, topic, "shipped");
        listen(refused);

        eventually(() -> {
            var subscription = JSON.parseObject(ringmq("group show %s --json", group).text())
                .getJSONArray("subscriptions").getJSONObject(0);
            assertTrue(subscription.getString("members").contains(member.buildMQClientId()), subscription::toString);
            assertTrue(subscription.getString("refused").contains(refused.buildMQClientId()), subscription::toString);
        });
    }

    @Test
    void ringmqResetReachesARunningJavaConsumer() throws Exception {
        var topic = topic(1);
        var consumer = pushConsumer(group(), topic, "*");
        var inbox = listen(consumer);
        send(topic, "twice");
        awaitCommitted(1, topic, consumer);
        ringmq("group reset %s --to beginning --force", consumer.getConsumerGroup());
        inbox.awaitExactly("twice", "twice");
    }
}
