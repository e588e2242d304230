"""What the nodes say of each service: records, leases, and the one judgement of its condition."""
