"""Two switches, management and fabric, and the cables to them."""

import json

from tests.lab.harness.system import run


class Link:
    """A cable from a machine's interface to a port of one of the switches."""

    def __init__(self, switches, port, bridge, namespace, interface, address):
        self._switches, self._port, self._bridge = switches, port, bridge
        self.interface = interface
        self.address = address.partition("/")[0]
        near = ("-n", namespace) if namespace else ()
        self._ends = ((near, interface), (("-n", switches), port))
        self._changed = False
        run("ip", *near, "link", "add", interface, "type", "veth", "peer", port, "netns", switches)
        run(
            "ip", *near, "-batch", "-", stdin=f"addr add {address} dev {interface}\nlink set {interface} up\n"
        )
        run("ip", "-n", switches, "link", "set", port, "master", bridge, "up")

    def shape(self, mbit):
        """Limit each direction to this many Mbit/s."""
        self._changed = True
        burst = max(128 << 10, int(mbit * 1e6 / 8 / 50))
        for where, device in self._ends:
            limits = ("rate", f"{mbit}mbit", "burst", burst, "latency", "50ms")
            run("tc", *where, "qdisc", "replace", "dev", device, "root", "tbf", *limits)

    def cut(self):
        """Drop every packet, and tell neither end."""
        self._changed = True
        run("ip", "-n", self._switches, "link", "set", self._port, "nomaster")

    def mend(self):
        run("ip", "-n", self._switches, "link", "set", self._port, "master", self._bridge)

    def reset(self):
        if self._changed:
            self.mend()
            for where, device in self._ends:
                run("tc", *where, "qdisc", "delete", "dev", device, "root", check=False)
        self._changed = False

    @property
    def sent(self):
        """Bytes that the machine has sent since the lab began, headers included."""
        return self._counters()["rx"]["bytes"]

    @property
    def received(self):
        return self._counters()["tx"]["bytes"]

    def _counters(self):
        return json.loads(run("ip", "-n", self._switches, "-j", "-s", "link", "show", self._port))[0][
            "stats64"
        ]


class Network:
    def __init__(self, slot):
        self._slot = slot
        self._switches = f"{slot.name}-switches"
        run("ip", "netns", "add", self._switches)
        for bridge in ("management", "fabric"):
            run("ip", "-n", self._switches, "link", "add", "name", bridge, "up", "type", "bridge")
        # The /23 spans the fabric too, so packets for it die on this cable and never take the default route.
        self.uplink = Link(self._switches, "uplink", "management", None, slot.name, f"{slot.management}.1/23")

    def plug(self, name, number):
        """Make a node's namespace. Returns its name, its management link and its fabric link."""
        slot, namespace = self._slot, f"{self._slot.name}-{name}"
        run("ip", "netns", "add", namespace)
        run("ip", "-n", namespace, "link", "set", "lo", "up")
        only_own_addresses = "echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore"
        run("nsenter", f"--net=/run/netns/{namespace}", "sh", "-c", only_own_addresses)
        host = f"{10 + number}/24"
        management = Link(
            self._switches, f"{name}m", "management", namespace, "eth0", f"{slot.management}.{host}"
        )
        fabric = Link(self._switches, f"{name}f", "fabric", namespace, "fab0", f"{slot.fabric}.{host}")
        return namespace, management, fabric
