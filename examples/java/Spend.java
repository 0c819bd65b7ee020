/** Spends from a budget that every process with the same name shares: java Spend LIMITS NAME CALLS */
public final class Spend {
    public static void main(String[] args) {
        if (args.length != 3) fail("usage: java Spend LIMITS NAME CALLS");
        try (var limiter = new Limiter(args[0], args[1])) {
            long admitted = 0, remaining = 0;
            for (int calls = Integer.parseInt(args[2]); calls > 0; calls--) {
                var decision = limiter.hit("everyone", 1);
                if (decision.allowed()) admitted++;
                remaining = decision.remaining();
            }
            System.out.println("admitted " + admitted + ", remaining " + remaining);
        } catch (IllegalArgumentException | IllegalStateException error) {
            fail(error.getMessage());
        }
    }

    private static void fail(String message) {
        System.err.println(message);
        System.exit(1);
    }
}
