"""Which service gets which nodes."""
