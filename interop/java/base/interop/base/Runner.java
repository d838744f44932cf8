package interop.base;

import java.io.PrintWriter;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;
import org.junit.platform.launcher.listeners.SummaryGeneratingListener;

/** {@code Runner PACKAGE SCENARIO} runs, side by side, a package's tests whose names contain the second word. */
public final class Runner {
    private static final int STACK_LINES = 40;
    /** Scenarios mostly wait, but each of their clients has dozens of threads. */
    private static final String WIDTH = "12";

    private Runner() {
    }

    public static void main(String[] arguments) {
        PostDiscoveryFilter byName = test -> FilterResult.includedIf(
            !(test.getSource().orElse(null) instanceof MethodSource method) || name(method).contains(arguments[1]));
        var request = LauncherDiscoveryRequestBuilder.request()
            .selectors(DiscoverySelectors.selectPackage(arguments[0]))
            .filters(byName)
            .configurationParameters(Map.of(
                "junit.jupiter.execution.parallel.enabled", "true",
                "junit.jupiter.execution.parallel.mode.default", "concurrent",
                "junit.jupiter.execution.parallel.config.strategy", "fixed",
                "junit.jupiter.execution.parallel.config.fixed.parallelism", WIDTH,
                "junit.jupiter.execution.parallel.config.fixed.max-pool-size", WIDTH,
                "junit.jupiter.execution.timeout.default", "5m"))
            .build();
        var listener = new SummaryGeneratingListener();
        LauncherFactory.create().execute(request, listener, new Progress());

        var summary = listener.getSummary();
        summary.printFailuresTo(new PrintWriter(System.out), STACK_LINES);
        System.out.printf("%d passed, %d failed, %d skipped%n", summary.getTestsSucceededCount(),
            summary.getTotalFailureCount(), summary.getTestsSkippedCount() + summary.getTestsAbortedCount());
        System.exit(summary.getTotalFailureCount() == 0 && summary.getTestsFoundCount() > 0 ? 0 : 1);
    }

    private static String name(MethodSource method) {
        return method.getJavaClass().getSimpleName() + "." + method.getMethodName();
    }

    private static final class Progress implements TestExecutionListener {
        private final Map<TestIdentifier, Long> began = new ConcurrentHashMap<>();

        @Override
        public void executionStarted(TestIdentifier test) {
            began.put(test, System.currentTimeMillis());
        }

        @Override
        public void executionFinished(TestIdentifier test, TestExecutionResult result) {
            if (test.isTest() && test.getSource().orElse(null) instanceof MethodSource method) {
                long millis = System.currentTimeMillis() - began.get(test);
                System.out.printf("%-10s %6d ms  %s%n", result.getStatus(), millis, name(method));
            }
        }
    }
}
