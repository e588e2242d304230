"""What the gateway costs, beside smg and a direct connection: python -m benchmarks.deploy gateway"""
