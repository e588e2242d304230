from concurrent.futures import ThreadPoolExecutor

from tests.lab.harness.system import wait_until

AWKWARD = """it's "$(echo x)" `a` \\ ;\n\tb"""


def test_a_plan_changes_nothing_and_its_pasted_commands_serve(fresh_lab):
    lab, cluster = fresh_lab, fresh_lab.cluster()
    image = lab.image()
    recipe = lab.recipe(
        image,
        entrypoint=["vllm", "serve"],
        args=["--chat-template", AWKWARD],
        env={"NOTE": AWKWARD},
        extra_mounts=[{"host": '~/a:b, "c"', "container": "/odd"}],
        mods={"commands": [{"command": "sh /mods/check.sh"}]},
        beside={"mods/check.sh": "test -d /odd"},
    )
    plan = lab.preheat("plan", recipe, "--cluster", cluster, "--json").expect(0).json
    assert plan["image_digest"] == image.digest
    assert len(plan["weights"][0]["revision"]) == 40
    assert [node.run("find . -path '*preheat*' -o -path '*huggingface*'") for node in lab.nodes[:2]] == [
        "",
        "",
    ]

    lab.preheat("prefetch", recipe, "--cluster", cluster).expect(0)
    with ThreadPoolExecutor() as pool:
        try:
            ranks = zip(lab.nodes, plan["ranks"], strict=False)
            runs = [pool.submit(node.run, rank["command"]) for node, rank in ranks]
            wait_until(lambda: lab.serving() or any(run.done() for run in runs), "the pasted ranks", 120)
            assert [run.result() for run in runs if run.done()] == []
            served = lab.serving()
        finally:
            for container in (each for node in lab.nodes for each in node.containers()):
                container.kill()
    assert (served["env"]["NOTE"], AWKWARD in served["argv"], len(served["ranks"])) == (AWKWARD, True, 2)
