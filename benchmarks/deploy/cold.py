"""Deploys to empty nodes, with the wire as the limit."""

from benchmarks.deploy.rig import MODEL

MBIT, MEGABYTES = 200, 1430
_SLOW_MBIT, _SLOW_MEGABYTES = 10, 215
_GATES = ("warmup", "quality", "benchmark")


def against_the_wire(watched, payload, mbit):
    wire = payload.size * 8 / (mbit * 1e6)
    return {
        "mbit": mbit,
        "weight_bytes": payload.weights,
        "image_bytes": payload.image.size,
        "wire_s": round(wire, 1),
        "times_the_wire": round(watched.seconds / wire, 3),
        "uplink_copies": round(watched.uplink_bytes / payload.size, 3),
        **vars(watched),
    }


def _deploy(rig, count, mbit, megabytes):
    """On one network, which is all that sparkrun can find here."""
    lab, nodes = rig.lab, rig.reset(count, mbit)
    payload = rig.publish(megabytes)
    cluster = lab.cluster(count, node_keys={node.name: {"fabric_ip": node.host} for node in nodes})
    recipe = lab.recipe(payload.image, nodes=count, model=MODEL)
    watched, outcome, spans = rig.watch_preheat(nodes, "deploy", recipe, "--cluster", cluster)
    blobs = lab.hub.bytes_sent + sum(size for *_, size in lab.registry.requests())
    found = against_the_wire(watched, payload, mbit)
    gates = sum(outcome["stages"][name] for name in _GATES)
    return found | {
        "gates_s": round(gates, 2),
        "times_the_wire_without_gates": round((watched.seconds - gates) / found["wire_s"], 3),
        "origin_copies": round(blobs / payload.size, 3),
        "stages": outcome["stages"],
        "spans": spans,
    }


def cold(rig):
    """A cold deploy to 4 nodes, against the time of one copy on the wire."""
    return _deploy(rig, 4, MBIT, MEGABYTES)


def nodes(rig):
    """A cold deploy to 32 nodes against 2, on links so slow that the CPU is not the limit."""
    two, many = (_deploy(rig, count, _SLOW_MBIT, _SLOW_MEGABYTES) for count in (2, 32))
    return {"two": two, "many": many, "ratio": round(many["seconds"] / two["seconds"], 3)}
