"""Effects on nodes: transports, runtimes, facts, the lease and the ledger."""
