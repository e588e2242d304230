"""How fast a deploy is: python -m benchmarks.deploy"""
