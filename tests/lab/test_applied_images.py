"""What `preheat apply` takes for a change of image."""

import tomlkit


def test_only_the_file_changes_the_image_and_a_moved_tag_does_not(new_service, tmp_path):
    service, lab = new_service, new_service.lab
    first = lab.image("applied:latest", env={"STANDIN_VERSION": "first"})
    entry = {"recipe": str(service.recipe(None, docker_image=None)), "cluster": str(service.cluster)}

    def apply(flag, **keys):
        (tmp_path / "serve.toml").write_text(
            tomlkit.dumps({"services": [entry | {"image": first.ref} | keys]})
        )
        return lab.spawn("apply", tmp_path / "serve.toml", flag)

    apply("--yes").expect(0)
    before = service.assert_serves("first")
    lab.image("applied:latest", env={"STANDIN_VERSION": "second"})

    apply("--yes", set={"boot.attempts": 1}).expect(0, "boot.attempts")

    service.assert_untouched(before)
    apply("--check", image=service.image().ref).expect(1, "image: ", "it restarts")
