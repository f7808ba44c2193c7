"""Selection of the address and port that a rank listens on."""

import ipaddress
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from spark_dist.collective import Credentials, Endpoint
from spark_dist.errors import SettingError


@dataclass(frozen=True)
class Network:
    """The network settings, from which a rank opens its listening socket on its executor."""

    driver_host: str = "127.0.0.1"
    interface: str | None = None
    ports: range = range(0)

    def listen(self, advertised: str, credentials: Credentials) -> Endpoint:
        """Listens on the first candidate address that can be bound.

        `advertised` is Spark's name for the host. It may be a bridge's, or not bindable.
        """
        tried: list[str] = []
        for address, origin in self._candidates(advertised.strip("[]"), tried):
            try:
                return Endpoint(address, credentials, self.ports)
            except OSError as error:
                tried.append(f"{address}, {origin} ({error.strerror or error})")
        raise SettingError(
            f"found no address to listen on. Tried: {'; '.join(tried)}. "
            "Set spark.dist.interface or spark.dist.ports."
        )

    def _candidates(self, advertised: str, tried: list[str]) -> Iterator[tuple[str, str]]:
        if self.interface:
            known = _interfaces()
            # The driver's family first: every host can use that one.
            ordered = sorted(
                known.get(self.interface, []), key=lambda a: (":" in a) != (":" in self.driver_host)
            )
            yield from ((address, f"of {self.interface}") for address in ordered)
            if not ordered:
                usable = ", ".join(name for name, addresses in known.items() if addresses)
                tried.append(f"interface {self.interface} (those with an address are {usable})")
            return
        route = None
        try:
            route = address_towards(self.driver_host)
        except OSError as error:
            tried.append(f"the route to the driver at {self.driver_host} ({error})")
        named = [(advertised, "Spark's address for this executor")]
        routed = [(route, "which leads to the driver")] if route and route != advertised else []
        # A driver on loopback says nothing about how other hosts get here.
        yield from (
            named + routed if route and ipaddress.ip_address(route).is_loopback else routed + named
        )


def library_variables(address: str, ports: range = range(0)) -> dict[str, str]:
    """The variables that point Gloo, NCCL and HCCL at this address, but for any that are set.

    Only HCCL can be told its ports.
    """
    interface = interface_of(address)
    networks = {
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": interface and f"={interface}",  # or eth1 would match eth10 too
        "HCCL_IF_IP": address,
    }
    if ports and "HCCL_IF_BASE_PORT" not in os.environ:
        networks["HCCL_HOST_SOCKET_PORT_RANGE"] = f"{ports[0]}-{ports[-1]}"
    return {name: value for name, value in networks.items() if value and name not in os.environ}


def own_names() -> set[str]:
    """This host's name and its addresses."""
    return {socket.gethostname(), *(one for some in _interfaces().values() for one in some)}


def interface_of(address: str) -> str | None:
    return next((name for name, some in _interfaces().items() if address in some), None)


def _interfaces() -> dict[str, list[str]]:
    families = (socket.AF_INET, socket.AF_INET6)
    return {
        name: [a.address for a in some if a.family in families and "%" not in a.address]
        for name, some in psutil.net_if_addrs().items()
    }


def address_towards(host: str) -> str:
    failure = OSError("it has no address")
    for family, kind, _, _, address in socket.getaddrinfo(
        host.strip("[]"), 1, type=socket.SOCK_DGRAM
    ):
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(address)  # chooses a route and sends nothing
                return probe.getsockname()[0]
        except OSError as error:
            failure = error
    raise failure
