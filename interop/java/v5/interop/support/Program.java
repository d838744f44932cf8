package interop.support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.nio.file.Files;
import java.util.List;

/** Runs another program to its end. */
public final class Program {
    private Program() {
    }

    /** Runs a ringmq command that must succeed. */
    public static Report ringmq(String format, Object... values) throws IOException, InterruptedException {
        var command = new ProcessBuilder(System.getenv("RINGMQ"));
        command.command().addAll(List.of(format.formatted(values).split(" ")));
        return run(command, 0);
    }

    public static Report run(ProcessBuilder command, int expectedStatus) throws IOException, InterruptedException {
        var errors = Files.createTempFile("errors", null);
        var process = command.redirectError(errors.toFile()).start();
        process.getOutputStream().close();
        var output = new String(process.getInputStream().readAllBytes(), UTF_8);
        var report = new Report(String.join(" ", command.command()), output);
        assertEquals(expectedStatus, process.waitFor(), report + Files.readString(errors));
        return report;
    }
}
