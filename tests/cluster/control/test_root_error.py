"""Which of a stage's failures is shown, and whether it is one that is retried."""

import pytest
import torch

from spark_dist.cluster.control.failures import Failure, root_error
from spark_dist.cluster.executor.rank import _from_executor
from spark_dist.collective import PeerLost
from spark_dist.errors import DataError, RankError, RankLost

GLOO = RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer [127.0.0.1]:1")
STORE = torch.distributed.DistNetworkError("Connection reset by peer")


def lost(peer):
    return PeerLost(f"rank {peer} went away", peer)


@pytest.mark.parametrize(
    ("errors", "returned", "kind", "rank"),
    [
        ({1: lost(0)}, set(), RankLost, 0),
        ({2: lost(1), 1: lost(0)}, set(), RankLost, 0),
        ({1: lost(0)}, {2}, RankLost, 0),
        ({0: lost(1), 1: lost(0)}, {2}, RankLost, 1),  # the link between them was reset
        ({0: GLOO, 2: STORE}, set(), RankLost, 0),
        ({2: lost(1), 1: lost(0)}, {0}, RankError, 0),
        ({0: GLOO}, {1, 2}, RankError, 0),
        ({0: lost(1), 1: DataError("the label is 'Broken pipe'")}, set(), DataError, 1),
        ({0: GLOO, 1: ConnectionResetError("reset by peer")}, set(), RankError, 1),
        ({1: RuntimeError("database: Connection reset by peer")}, set(), RankError, 1),
    ],
)
def test_symptoms_alone_mean_a_lost_rank(errors, returned, kind, rank):
    failures = [Failure.of(error, number) for number, error in errors.items()]
    found = root_error(failures, {}, returned, 3)
    assert (type(found), found.rank) == (kind, rank)


def test_input_that_is_cut_short_is_a_symptom():
    def blocks():
        yield b"first"
        raise EOFError

    with pytest.raises(PeerLost) as raised:
        list(_from_executor(blocks()))
    assert isinstance(Failure.of(raised.value, 0).as_error(), RankLost)
