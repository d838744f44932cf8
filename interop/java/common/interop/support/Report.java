package interop.support;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;

/** What a command printed. Checks take any run of spaces for one. */
public record Report(String command, String text) {
    public List<String> lines() {
        return text.lines().map(line -> line.strip().replaceAll("\\s+", " ")).toList();
    }

    public Report has(String format, Object... values) {
        var expected = format.formatted(values);
        assertTrue(lines().stream().anyMatch(line -> (line + " ").contains(expected)),
            () -> "no '" + expected + "' in " + this);
        return this;
    }

    public Report lacks(String unwanted) {
        assertFalse(text.contains(unwanted), () -> "'" + unwanted + "' in " + this);
        return this;
    }

    /** The columns that follow these, in the first line that begins with them. */
    public List<String> after(String format, Object... values) {
        var start = format.formatted(values) + " ";
        return lines().stream().filter(line -> line.startsWith(start)).findFirst()
            .map(line -> List.of(line.substring(start.length()).split(" ")))
            .orElseThrow(() -> new AssertionError("no line begins with '" + start + "' in " + this));
    }

    /** The number that follows these columns. */
    public double figure(String format, Object... values) {
        return Double.parseDouble(after(format, values).get(0));
    }

    @Override
    public String toString() {
        return command + ":\n" + text;
    }
}
