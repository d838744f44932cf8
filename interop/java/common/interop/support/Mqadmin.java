package interop.support;

import static interop.base.Wait.eventually;
import static java.nio.charset.StandardCharsets.UTF_8;

import interop.base.Target;
import interop.base.Wait;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs mqadmin's own entry point in this JVM, to save its start-up time. */
public final class Mqadmin {
    private static final ThreadLocal<ByteArrayOutputStream> CAPTURE = new ThreadLocal<>();

    static {
        System.setOut(capturing(System.out));
        System.setErr(capturing(System.err));
    }

    private Mqadmin() {
    }

    /** Runs the commands on standard input, one a line, for suites in other languages. */
    public static void main(String[] arguments) throws IOException {
        eventually(() -> Admin.readQueues(Target.CLUSTER));
        var commands = new String(System.in.readAllBytes(), UTF_8).lines().filter(line -> !line.startsWith("#"));
        var threads = Executors.newCachedThreadPool();
        try {
            commands.map(line -> CompletableFuture.runAsync(() -> mqadmin("%s", line).has("success"), threads))
                .toList().forEach(CompletableFuture::join);
        } catch (CompletionException failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    /** Runs a command that must succeed. */
    public static Report mqadmin(String format, Object... values) {
        // It has no exit status: a failure is a stack trace.
        return attempt(format, values).lacks("\tat ");
    }

    public static Report attempt(String format, Object... values) {
        var command = format.formatted(values);
        var output = new ByteArrayOutputStream();
        var turn = new Turn();
        CAPTURE.set(output);
        try {
            MQAdminStartup.main0((command + " -n " + Target.NAMESRV).split(" "), turn);
        } finally {
            CAPTURE.remove();
            turn.end();
        }
        return new Report("mqadmin " + command, output.toString(UTF_8));
    }

    /**
     * Commands name their clients after the millisecond, so they start one at a time. From its first request on, a
     * command may overlap with others: most of its time goes to an idle wait as it shuts down.
     */
    private static final class Turn implements RPCHook {
        private static final Semaphore STARTING = new Semaphore(1, true);
        private final AtomicBoolean held = new AtomicBoolean(true);

        Turn() {
            STARTING.acquireUninterruptibly();
            Wait.instantBetween();
        }

        void end() {
            if (held.getAndSet(false)) {
                STARTING.release();
            }
        }

        @Override
        public void doBeforeRequest(String peer, RemotingCommand request) {
            end();
        }

        @Override
        public void doAfterResponse(String peer, RemotingCommand request, RemotingCommand response) {
            // The turn has ended by now.
        }
    }

    private static PrintStream capturing(PrintStream console) {
        return new PrintStream(new OutputStream() {
            @Override
            public void write(int value) {
                write(new byte[] {(byte) value}, 0, 1);
            }

            @Override
            public void write(byte[] bytes, int start, int length) {
                if (CAPTURE.get() == null) {
                    console.write(bytes, start, length);
                } else {
                    CAPTURE.get().write(bytes, start, length);
                }
            }
        }, true, UTF_8);
    }
}
