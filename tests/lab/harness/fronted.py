"""A real engine behind the gateway, as a client of OpenAI's SDK meets it."""

import httpx
import openai
import pytest

from tests.lab.harness import gateway
from tests.lab.harness.system import wait_until
from tests.lab.harness.vllm_image import ANSWER, QUESTION

ALIAS = "days"


class Fronted:
    """Moves the service to a cluster whose gateway is on the first node."""

    def __init__(self, service):
        lab = service.lab
        service.cluster = lab.cluster(share_nodes=True, gateway=gateway.table(lab))
        added = lab.preheat("keys", "add", "alice", "--cluster", service.cluster, "--json").expect(0)
        self.service, self.url, self.key = service, gateway.url(lab), added.json["key"]

    def next_days(self):
        """Streamed, by the alias, and never retried."""
        http = httpx.Client(trust_env=False, timeout=1200)
        with openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=self.key, max_retries=0, http_client=http
        ) as sdk:
            chunks = sdk.completions.create(**QUESTION | {"model": ALIAS}, stream=True)
            return "".join(choice.text for chunk in chunks for choice in chunk.choices)

    def get(self, path):
        return httpx.get(self.url + path, headers={"x-api-key": self.key}, trust_env=False)

    def assert_only_way_in(self, model):
        assert self.next_days() == ANSWER
        assert {each["id"] for each in self.get("/v1/models").json()["data"]} == {model, ALIAS}
        served = f'requests_total{{code="200",key="alice",model="{model}"}} 1.0'
        wait_until(lambda: served in self.get("/metrics").text, "the stream to be counted as served")
        with pytest.raises(httpx.ConnectError):
            httpx.get(f"{self.service.url}/health", trust_env=False)
