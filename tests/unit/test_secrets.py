import pytest
from pydantic import SecretStr

from preheat.errors import Refused
from preheat.secrets import Secrets


def test_the_environment_wins_over_a_block_and_neither_shows(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "from-env")
    secrets = Secrets({"HF_TOKEN": SecretStr("from-block"), "OTHER": SecretStr("another")})

    assert secrets.require("HF_TOKEN").get_secret_value() == "from-env"
    assert secrets.scrub("from-env, another") == "********, ********"
    assert "from" not in repr(secrets)


@pytest.mark.parametrize("line", ["ServerArgs(api_key='marker', x=1)", "{'api_key': ['marker']}"])
def test_a_key_that_an_engine_logs_is_scrubbed_without_knowing_it(line):
    assert Secrets().scrub(line) == line.replace("marker", "********")


def test_a_missing_secret_is_named():
    with pytest.raises(Refused, match="NO_SUCH_SECRET is not set"):
        Secrets().require("NO_SUCH_SECRET")
