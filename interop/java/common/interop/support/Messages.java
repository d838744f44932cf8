package interop.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Collection;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.rocketmq.common.message.Message;

/** Messages whose bodies are text. */
public final class Messages {
    private Messages() {
    }

    public static Message message(String topic, String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    public static Message message(String topic, String tag, String key, String body) {
        return new Message(topic, tag, key, body.getBytes(UTF_8));
    }

    public static String body(Message message) {
        return new String(message.getBody(), UTF_8);
    }

    public static List<String> bodies(Collection<? extends Message> messages) {
        return messages.stream().map(Messages::body).toList();
    }

    public static List<String> sorted(Collection<String> bodies) {
        return bodies.stream().sorted().toList();
    }

    /** Distinct bodies, which sort in this order. */
    public static List<String> numbered(String prefix, int count) {
        return IntStream.range(0, count).mapToObj(number -> "%s-%04d".formatted(prefix, number)).toList();
    }
}
