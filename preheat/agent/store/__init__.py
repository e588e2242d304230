"""What preheat keeps on a node's disks: records, the lease, weights and compile caches."""
