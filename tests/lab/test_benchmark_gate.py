"""An image that boots and answers, but is slower, does not stay in service."""

# Waits this long make the stand-in's timing stand well clear of a busy machine's noise.
TIMING = {"ttft_ms": 200, "tpot_ms": 100}
WORKLOAD = {"enabled": True, "concurrency": [4], "requests": 4, "input_len": [16], "output_len": [16]}


def test_an_image_30_percent_slower_is_rolled_back_and_an_equal_one_accepted(new_service):
    service = new_service
    service.deploy(service.image(**TIMING), benchmark=WORKLOAD).expect(0, "baseline")
    before = service.lab.serving()

    slow = service.image(**TIMING, slower_percent=30)
    run = service.deploy(slow, benchmark=WORKLOAD).expect(1, "measuring again", "went from")

    assert (run.json["outcome"], run.json["error"]["stage"]) == ("rolled_back", "benchmark")
    service.assert_restored(before)
    service.deploy(slow, benchmark=WORKLOAD).expect(2, "--force")
    comparison = service.run("compare", "--json").expect(0).json
    assert comparison["b"]["verdict"]["outcome"] == "breached"
    assert {"image", "image digest"} == {difference["setting"] for difference in comparison["differences"]}

    equal = service.image(**TIMING)
    assert service.deploy(equal, benchmark=WORKLOAD).expect(0, "passed: within").json["outcome"] == "deployed"
    service.assert_serves(equal.tag)
