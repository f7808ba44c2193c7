"""Hosts made of network namespaces, joined by a switch in one more."""

import contextlib
import os
import shutil
import subprocess


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


def available():
    if not shutil.which("ip"):
        return False
    try:
        with hosts(0):
            return True
    except subprocess.CalledProcessError:
        return False


def address(host, version=4):
    return f"10.99.0.{host + 1}" if version == 4 else f"fd99::{host + 1}"


DECOY = "172.17.0.1"


@contextlib.contextmanager
def hosts(count, version=4):
    """Yields their names. Each has a container's bridge at `DECOY`, listed before `eth0`."""
    switch, *names = (f"spark-dist-{os.getpid()}-{part}" for part in ("switch", *range(count)))
    with contextlib.ExitStack() as cleanup:
        for name in (switch, *names):
            ip("netns", "add", name)
            cleanup.callback(ip, "netns", "delete", name)
            ip("-n", name, "link", "add", "bridge0", "up", "type", "bridge")
            ip("-n", name, "link", "set", "lo", "up")
        for host, name in enumerate(names):
            port = f"port{host}"
            ip("-n", name, "address", "add", f"{DECOY}/16", "dev", "bridge0")
            ip("-n", name, "link", "add", "eth0", "type", "veth", "peer", port, "netns", switch)
            ip("-n", switch, "link", "set", port, "master", "bridge0", "up")
            own = [f"{address(host)}/24"] if version == 4 else [f"{address(host, 6)}/64", "nodad"]
            ip("-n", name, "address", "add", *own, "dev", "eth0")
            ip("-n", name, "link", "set", "eth0", "up")
        yield names


def cut(host):
    """At the switch, so that the hosts are told nothing."""
    ip("-n", f"spark-dist-{os.getpid()}-switch", "link", "set", f"port{host}", "nomaster")
