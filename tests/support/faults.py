"""Estimators whose ranks do something untoward in the middle of a fit."""

import contextlib
import gc
import os
import signal
import socket
import time
from dataclasses import replace

import psutil
import pytest

from spark_dist.cluster.control.channel import Inbox
from spark_dist.collective.transport.links import Links
from tests.support.cases import ours


def once(marker, action):
    def act():
        if not marker.exists():
            marker.write_text(str(os.getpid()))
            action()

    return act


def kill_worker():
    os.kill(os.getpid(), signal.SIGKILL)


def stop_worker():
    os.kill(os.getpid(), signal.SIGSTOP)


def vanish():
    """The rank's peers lose it, and Spark says nothing: a deleted pod looks so for a while."""
    for links in (one for one in gc.get_objects() if type(one) is Links):
        links.close()
    time.sleep(1000)


def kill_executor():
    """Only for local-cluster, where the nearest JVM above a worker is a test's own executor."""
    executor = next(parent for parent in psutil.Process().parents() if parent.name() == "java")
    assert "CoarseGrainedExecutorBackend" in " ".join(executor.cmdline())
    executor.kill()
    kill_worker()


def sabotaged(name, action, log=None, rank=1, call=14, **params):
    """`action` runs on that rank in place of its all_reduce number `call`, or its 4th iteration if
    it is alone. Rank 0 writes the iterations that it runs to `log`.
    """
    estimator = ours(name, **params)
    request_of = estimator._request

    def request(*arguments):
        plain = request_of(*arguments)

        def fit(rows, group, progress, snapshots):
            calls, all_reduce = iter(range(1000)), group.all_reduce

            def counted(*args):
                if next(calls) == call and group.rank == rank:
                    time.sleep(1)  # the snapshot is sent in the background
                    action()
                return all_reduce(*args)

            def logged(phase, iteration, objective):
                if log and group.rank == 0 and objective is not None:
                    with open(log, "a") as file:
                        file.write(f"{iteration}\n")
                if group.size == 1 and iteration == 4:
                    time.sleep(1)
                    action()

            group.all_reduce = counted
            return plain.fit(rows, group, progress=logged, snapshots=snapshots)

        return replace(plain, fit=fit)

    estimator._request = request
    return estimator


@contextlib.contextmanager
def tracker_out_of_reach():
    """Tasks are told a port on which nothing listens, as if a firewall refused them."""
    start = Inbox.__init__
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))

        def misdirected(inbox, *arguments):
            start(inbox, *arguments)
            inbox.address = inbox.address and closed.getsockname()

        patch.setattr(Inbox, "__init__", misdirected)
        yield
