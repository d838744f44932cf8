package interop.base;

/** The broker that scripts/interop has started. */
public final class Target {
    public static final String NAMESRV = "127.0.0.1:9876";
    public static final String ADDRESS = "127.0.0.1:10911";
    public static final String CLUSTER = "DefaultCluster";
    public static final String BROKER = "broker-a";
    /** For the intended differences, which are asserted each way. */
    public static final boolean RINGMQ = "ringmq".equals(System.getenv("INTEROP_BROKER"));

    private Target() {
    }
}
