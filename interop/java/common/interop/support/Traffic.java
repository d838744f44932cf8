package interop.support;

import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** Sees the requests that a scenario's clients send and receive, to show that it took the path that it claims. */
public final class Traffic implements RPCHook {
    private final Map<Integer, Integer> counts = new ConcurrentHashMap<>();
    private final Set<String> peers = ConcurrentHashMap.newKeySet();
    private volatile boolean binaryHeaders;

    /** What {@code -Drocketmq.serialize.type=ROCKETMQ} does for a whole JVM. */
    public void useBinaryHeaders() {
        binaryHeaders = true;
    }

    public int count(int code) {
        return counts.getOrDefault(code, 0);
    }

    public boolean sawPeer(String address) {
        return peers.contains(address);
    }

    @Override
    public void doBeforeRequest(String peer, RemotingCommand request) {
        counts.merge(request.getCode(), 1, Integer::sum);
        peers.add(String.valueOf(peer));
        if (binaryHeaders) {
            request.setSerializeTypeCurrentRPC(SerializeType.ROCKETMQ);
        }
    }

    @Override
    public void doAfterResponse(String peer, RemotingCommand request, RemotingCommand response) {
        // The requests say enough.
    }
}
