"""Leave a lab up to play with: python -m tests.lab [NODES]"""

import contextlib
import signal
import sys

from tests.lab.harness import Lab, missing
from tests.lab.harness.command import executable
from tests.lab.harness.node import USER

_GUIDE = """\
The lab is up. In another terminal:

    export HF_ENDPOINT={lab.hub.url}
    alias preheat={preheat}
    cluster={cluster}
    recipe={recipe}

    preheat deploy $recipe --cluster $cluster
    preheat status --cluster $cluster
    curl http://{head}:8000/v1/completions -d '{{"prompt": "The capital of France"}}'
    preheat deploy $recipe --cluster $cluster --image {better}
    preheat deploy $recipe --cluster $cluster --image {broken}    # rolls back
    ssh -i {lab.key} -o UserKnownHostsFile={lab.known_hosts} {user}@{head} docker ps

Ctrl-C removes the lab."""


def main():
    if reason := missing():
        sys.exit(reason)
    count = int(sys.argv[1]) if sys.argv[1:] else 2
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), Lab(count) as lab:
        guide = _GUIDE.format(
            lab=lab,
            preheat=executable(),
            cluster=lab.cluster(count),
            recipe=lab.recipe(nodes=count),
            better=lab.image("standin:2"),
            broken=lab.image("standin:broken", env={"STANDIN_FAULT": "exit"}),
            head=lab.nodes[0].host,
            user=USER,
        )
        print(guide, flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
