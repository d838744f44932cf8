package interop.base;

import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import org.awaitility.Awaitility;
import org.awaitility.core.ThrowingRunnable;
import org.awaitility.pollinterval.PollInterval;

/** Waits for conditions. Only a failure uses up the patience. */
public final class Wait {
    public static final Duration PATIENCE = Duration.ofSeconds(60);
    private static final PollInterval POLL = (count, last) -> Duration.ofMillis(Math.min(50L * count, 500));

    private Wait() {
    }

    /** Repeats the assertions until they hold and nothing throws. */
    public static void eventually(ThrowingRunnable assertions) {
        Awaitility.await().atMost(PATIENCE).pollDelay(Duration.ZERO).pollInterval(POLL).pollInSameThread()
            .dontCatchUncaughtExceptions().ignoreExceptions().untilAsserted(assertions);
    }

    /** A time in milliseconds that is after all that has happened, and before all that will. */
    public static long instantBetween() {
        long instant = System.currentTimeMillis() + 1;
        while (System.currentTimeMillis() <= instant) {
            LockSupport.parkNanos(Duration.ofMillis(1).toNanos());
        }
        return instant;
    }

    /** Repeats the call until it returns. */
    public static <T> T onceAvailable(Callable<T> call) {
        var result = new AtomicReference<T>();
        eventually(() -> result.set(call.call()));
        return result.get();
    }
}
