package interop.support;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Decides a transaction as the send's argument says, and a check as the function says. */
public final class Decider implements TransactionListener {
    private final Function<MessageExt, LocalTransactionState> onCheck;
    private final List<MessageExt> checks = new CopyOnWriteArrayList<>();

    public Decider(Function<MessageExt, LocalTransactionState> onCheck) {
        this.onCheck = onCheck;
    }

    public static Decider answering(LocalTransactionState answer) {
        return new Decider(message -> answer);
    }

    public List<MessageExt> checks() {
        return List.copyOf(checks);
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object decision) {
        return (LocalTransactionState) decision;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        checks.add(message);
        return onCheck.apply(message);
    }
}
