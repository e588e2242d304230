import yaml


def test_a_sparkrun_recipe_is_refused_without_its_mod_and_deploys_with_it(fresh_lab, tmp_path):
    lab, source = fresh_lab, tmp_path / "wren.yaml"
    keys = {
        "model": "lab/tiny",
        "container": lab.image().ref,
        "mods": ["mods/fix"],
        "defaults": {"tensor_parallel": 2},
        "command": "vllm serve {model} -tp {tensor_parallel} --distributed-executor-backend ray",
    }
    source.write_text(yaml.safe_dump(keys))
    cluster = lab.cluster(nodes=2)
    lab.preheat("deploy", source, "--cluster", cluster).expect(2, "/mods/fix")
    assert lab.serving() is None

    (tmp_path / "mods/fix").mkdir(parents=True)
    (tmp_path / "mods/fix/run.sh").write_text('touch scratch && echo "patched $WORKSPACE_DIR"')
    lab.preheat("import", source, "--out", tmp_path / "out").expect(0, "Ray")
    lab.preheat("deploy", tmp_path / "out/wren", "--cluster", cluster, "--no-bench").expect(0)
    assert len(lab.serving()["ranks"]) == 2
    lab.preheat("logs", "wren", "--cluster", cluster).expect(0, "patched /")
