package interop.mqadmin;

import static interop.base.Wait.eventually;
import static interop.support.Messages.body;
import static interop.support.Messages.message;
import static interop.support.Mqadmin.mqadmin;
import static org.junit.jupiter.api.Assertions.assertEquals;

import interop.base.Target;
import interop.support.Release;
import interop.support.Scenario;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.junit.jupiter.api.Test;

final class MessageTest extends Scenario {
    /** mqadmin 5 wants the topic beside an offset id. */
    private static String byId(String topic, SendResult sent) {
        return "queryMsgById -i " + sent.getOffsetMsgId() + (Release.MAJOR == 5 ? " -t " + topic : "");
    }

    @Test
    void everyQueryFindsTheMessage() throws Exception {
        var topic = topic(2);
        var consumer = pushConsumer(group(), topic, "*");
        producer().send(message(topic, "other"), queue(topic, 1));
        var sent = producer().send(message(topic, "paid", "order-1", "sought"), queue(topic, 1));
        listen(consumer);
        awaitCommitted(2, topic, consumer);

        mqadmin("queryMsgByKey -t %s -k order-1", topic).has("%s 1 1 ", sent.getMsgId());
        var reports = List.of(mqadmin(byId(topic, sent)),
            mqadmin("queryMsgByUniqueKey -t %s -i %s", topic, sent.getMsgId()),
            mqadmin("queryMsgByOffset -t %s -b %s -i 1 -o 1", topic, Target.BROKER));
        for (var report : reports) {
            report.has("Topic: %s ", topic).has("Tags: [paid]").has("Keys: [order-1]").has("Queue ID: 1 ")
                .has("Queue Offset: 1 ").has("Store Host: %s ", Target.ADDRESS)
                .has("consumerGroup=%s, trackType=CONSUMED,", consumer.getConsumerGroup());
            assertEquals("sought", Files.readString(Path.of(report.after("Message Body Path:").get(0))));
        }
    }

    @Test
    void messageIsHandedToOneClient() throws Exception {
        var topic = topic(1);
        var consumer = pushConsumer(group(), topic, "*");
        var inbox = listen(consumer);
        var sent = send(topic, "again");
        inbox.await("again");

        mqadmin("%s -g %s -d %s", byId(topic, sent), consumer.getConsumerGroup(), consumer.buildMQClientId())
            .has("consumeResult=CR_SUCCESS");
        inbox.awaitExactly("again", "again");
    }

    @Test
    void sendMessageAndItsTrace() throws Exception {
        var topic = topic(2);
        var sent = mqadmin("sendMessage -t %s -p typed -k order-1 -c paid -b %s -i 1", topic, Target.BROKER);
        var got = awaitStored(topic, 1).get(0);
        sent.has("%s 1 SEND_OK %s", Target.BROKER, got.getMsgId());
        assertEquals(List.of("typed", "order-1", "paid"), List.of(body(got), got.getKeys(), got.getTags()));

        var tracer = start(new DefaultMQProducer(group(), traffic, true, null));
        var traced = tracer.send(message(topic, "traced"));
        eventually(() -> mqadmin("queryMsgTraceById -i %s", traced.getMsgId()).has("Pub %s", tracer.getProducerGroup())
            .has(" success "));
    }

    @Test
    void messagesArePrinted() throws Exception {
        var topic = topic(1);
        for (var tag : List.of("new", "paid", "shipped")) {
            producer().send(message(topic, tag, "", "order " + tag));
        }
        awaitStored(topic, 3);

        mqadmin("printMsg -t %s", topic).has("minOffset=0, maxOffset=3").has("BODY: order new")
            .has("BODY: order paid").has("BODY: order shipped");
        mqadmin("printMsg -t %s -s paid", topic).has("BODY: order paid").lacks("order new").lacks("order shipped");
        mqadmin("consumeMessage -t %s -b %s -i 0 -o 2", topic, Target.BROKER).has("BODY: order shipped")
            .lacks("order paid");
    }
}
