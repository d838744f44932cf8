package interop.migration;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Properties;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Function;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.constant.PermName;
import org.apache.rocketmq.common.topic.TopicValidator;
import org.apache.rocketmq.remoting.exception.RemotingException;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.ResponseCode;
import org.apache.rocketmq.remoting.protocol.admin.TopicStatsTable;
import org.apache.rocketmq.remoting.protocol.body.ConsumerOffsetSerializeWrapper;
import org.apache.rocketmq.remoting.protocol.body.KVTable;
import org.apache.rocketmq.remoting.protocol.body.TopicConfigSerializeWrapper;

/**
 * Lists what would be lost if a RocketMQ broker were switched off. It talks to that broker alone, and only reads.
 * scripts/rocketmq-leftovers runs this file as it is, so it may use nothing but RocketMQ's jars.
 */
public final class Leftovers {
    private static final long TIMEOUT_MILLIS = 30_000;
    private static final String ABANDONED_TOPIC = "TRANS_CHECK_MAX_TIME_TOPIC";
    private static final String NOTE = "note: ";

    /** How far each delay level, from 1, has been delivered. */
    public static final class DelayOffsets {
        public Map<Integer, Long> offsetTable = new HashMap<>();
    }

    private final NettyRemotingClient client;
    private final String broker;
    private final List<String> findings = new ArrayList<>();

    private Leftovers(NettyRemotingClient client, String broker) {
        this.client = client;
        this.broker = broker;
    }

    public static void main(String[] arguments) {
        try {
            var findings = find(arguments[0]);
            findings.forEach(System.out::println);
            boolean clean = findings.stream().allMatch(finding -> finding.startsWith(NOTE));
            System.out.println(clean ? "Nothing is left on " + arguments[0] : "Keep " + arguments[0] + " running");
            System.exit(clean ? 0 : 1);
        } catch (IOException | InterruptedException | RemotingException | RuntimeException error) {
            System.err.println("Could not check " + arguments[0] + ": " + error);
            System.exit(2);
        }
    }

    /** One line for each finding, which begins with its kind. */
    static List<String> find(String broker) throws IOException, InterruptedException, RemotingException {
        var client = new NettyRemotingClient(new NettyClientConfig());
        client.start();
        try {
            return new Leftovers(client, broker).findAll();
        } finally {
            client.shutdown();
        }
    }

    private List<String> findAll() throws IOException, InterruptedException, RemotingException {
        var config = new Properties();
        config.load(new ByteArrayInputStream(ask(RequestCode.GET_BROKER_CONFIG, Map.of())));
        if (PermName.isWriteable(Integer.parseInt(config.getProperty("brokerPermission")))) {
            findings.add("writable: brokerPermission still lets producers send here");
        }

        var runtime = runtime();
        count("timers", figure(runtime, "timerCongestNum") + figure(runtime, "timerOffsetBehind"), "not yet due");
        // Messages that are stored, but not yet in any queue.
        if (figure(runtime, "dispatchBehindBytes") > 0) {
            findings.add("busy: the broker is still indexing");
        }
        var delivered = RemotingSerializable.decode(ask(RequestCode.GET_ALL_DELAY_OFFSET, Map.of()),
            DelayOffsets.class).offsetTable;
        count("delayed", beyond(TopicValidator.RMQ_SYS_SCHEDULE_TOPIC, queue -> delivered.get(queue + 1)),
            "in delay levels, retries among them");
        findUnread();

        // A message that moved from one place to another meanwhile may have been seen in neither.
        if (figure(runtime(), "commitLogMaxOffset") != figure(runtime, "commitLogMaxOffset")) {
            findings.add("busy: the broker stored messages during the check");
        }
        return findings;
    }

    private void findUnread() throws IOException, InterruptedException, RemotingException {
        var offsets = new TreeMap<>(RemotingSerializable.decode(ask(RequestCode.GET_ALL_CONSUMER_OFFSET, Map.of()),
            ConsumerOffsetSerializeWrapper.class).getOffsetTable());
        var topics = RemotingSerializable.decode(ask(RequestCode.GET_ALL_TOPIC_CONFIG, Map.of()),
            TopicConfigSerializeWrapper.class).getTopicConfigTable().keySet();
        for (var topic : new TreeSet<>(topics)) {
            var kind = kind(topic);
            if (kind == null) {
                continue;
            }
            // The keys are TOPIC@GROUP, and 'A' follows '@'.
            var readers = offsets.subMap(topic + "@", topic + "A");
            for (var reader : readers.entrySet()) {
                var group = reader.getKey().substring(topic.length() + 1);
                count(kind, beyond(topic, reader.getValue()::get), "in " + topic + " for " + group);
            }
            if (readers.isEmpty()) {
                // Broadcast consumers keep their offsets to themselves, so for a plain topic this may be fine.
                count(kind.equals("unread") ? NOTE + kind : kind, beyond(topic, queue -> null),
                    "in " + topic + ", which no group has read");
            }
        }
    }

    /** What a message that waits in this topic is, or null for the broker's own bookkeeping. */
    private static String kind(String topic) {
        if (topic.startsWith(MixAll.RETRY_GROUP_TOPIC_PREFIX)) {
            return "retries";
        }
        if (topic.startsWith(MixAll.DLQ_GROUP_TOPIC_PREFIX)) {
            return "dead letters";
        }
        if (topic.equals(TopicValidator.RMQ_SYS_TRANS_HALF_TOPIC)) {
            return "half messages";
        }
        if (topic.equals(ABANDONED_TOPIC)) {
            return "abandoned transactions";
        }
        if (topic.startsWith(TopicValidator.SYSTEM_TOPIC_PREFIX + "REVIVE_LOG_")) {
            return "pop leases";
        }
        return TopicValidator.isSystemTopic(topic) ? null : "unread";
    }

    private void count(String kind, long messages, String where) {
        if (messages > 0) {
            findings.add(kind + ": " + messages + " " + where);
        }
    }

    /** How many of the topic's messages lie past each queue's offset, where null is the queue's start. */
    private long beyond(String topic, Function<Integer, Long> offsetOf)
        throws IOException, InterruptedException, RemotingException {
        var queues = RemotingSerializable.decode(ask(RequestCode.GET_TOPIC_STATS_INFO, Map.of("topic", topic)),
            TopicStatsTable.class).getOffsetTable();
        long messages = 0;
        for (var queue : queues.entrySet()) {
            long offset = Optional.ofNullable(offsetOf.apply(queue.getKey().getQueueId())).orElse(0L);
            long first = Math.max(offset, queue.getValue().getMinOffset());
            messages += Math.max(0, queue.getValue().getMaxOffset() - first);
        }
        return messages;
    }

    private Map<String, String> runtime() throws IOException, InterruptedException, RemotingException {
        var body = ask(RequestCode.GET_BROKER_RUNTIME_INFO, Map.of());
        return RemotingSerializable.decode(body, KVTable.class).getTable();
    }

    /** A 4.x broker has no timers, and no figures for them. */
    private static long figure(Map<String, String> runtime, String name) {
        return Long.parseLong(runtime.getOrDefault(name, "0"));
    }

    private byte[] ask(int code, Map<String, String> fields)
        throws IOException, InterruptedException, RemotingException {
        var request = RemotingCommand.createRequestCommand(code, null);
        fields.forEach(request::addExtField);
        var reply = client.invokeSync(broker, request, TIMEOUT_MILLIS);
        if (reply.getCode() != ResponseCode.SUCCESS) {
            throw new IOException("request " + code + " got code " + reply.getCode() + ": " + reply.getRemark());
        }
        return reply.getBody();
    }
}
