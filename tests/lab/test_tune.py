"""A search in containers on two nodes, in the place of a service that serves."""

WORKLOAD = {"concurrency": 1, "input_len": 8, "output_len": 8, "requests": 2}


def test_trials_take_a_services_nodes_with_one_fetch_and_it_is_restored_once(new_service, tmp_path):
    service, lab = new_service, new_service.lab
    image = service.image(tpot_ms=100)
    quality = {"enabled": True, "rounds": 1, "time_limit": 5}
    recipe = service.recipe(image, quality=quality, tune={"workload": WORKLOAD})
    lab.spawn("deploy", recipe, "--cluster", service.cluster, "--nodes", "n1,n2").expect(0)
    before, history = lab.serving(), service.run("history", "--json").expect(0).json
    lab.hub.reset()
    tries = ("--try", "env.STANDIN_TPOT_MS=5,fast", "--nodes", "n1,n2", "--out", tmp_path)

    found = (
        lab.spawn("tune", recipe, "--cluster", service.cluster, *tries, "--replace", "--json").expect(0).json
    )

    assert [trial["outcome"] for trial in found["trials"]] == ["measured", "measured", "did not boot"]
    assert found["best"] == {"env.STANDIN_TPOT_MS": "5"}
    service.assert_restored(before)
    assert (service.run("history", "--json").expect(0).json, lab.hub.bytes_sent) == (history, 0)
