"""One suite for every backend. NumPy gives the expected answers."""

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from spark_dist import collective
from spark_dist.collective import Group
from spark_dist.collective.transport.channel import Channel
from tests.support.ranks import DEVICE, on_ranks

REFERENCES = {"sum": np.sum, "prod": np.prod, "min": np.min, "max": np.max, "avg": np.mean}
LARGE = 300_007


@pytest.fixture(params=["tcp", "gloo"])
def backend(request):
    return request.param


def inputs_for(size, length):
    """Item [i, j] is what rank i has for rank j."""
    inputs = np.random.default_rng(size).normal(size=(size, size, length))
    inputs.flags.writeable = False
    return inputs


def check_every_call(group, inputs, wrap=np.asarray, unwrap=np.asarray):
    rank, size, root = group.rank, group.size, group.size * 2 // 3
    own, parts, is_root = wrap(inputs[rank, 0]), [wrap(p) for p in inputs[rank]], rank == root
    total, firsts = unwrap(group.all_reduce(own)), inputs[:, 0]
    assert_allclose(total, firsts.sum(axis=0), atol=1e-12)
    assert_allclose(unwrap(group.reduce_scatter(parts)), inputs[:, rank].sum(axis=0), atol=1e-12)
    assert_array_equal(unwrap(group.broadcast(own, root)), firsts[root])
    assert_array_equal([*map(unwrap, group.all_gather(own))], firsts)
    assert_array_equal(unwrap(group.scatter(parts if is_root else None, root)), inputs[root, rank])
    assert_array_equal([*map(unwrap, group.all_to_all(parts))], inputs[:, rank])
    reduced, gathered = group.reduce(own, root, "max"), group.gather(own, root)
    if is_root:
        assert_array_equal(unwrap(reduced), firsts.max(axis=0))
        assert_array_equal([*map(unwrap, gathered)], firsts)
    else:
        assert reduced is None and gathered is None
    sending = group.isend(own, (rank + 1) % size)
    assert_array_equal(unwrap(group.recv(src=(rank - 1) % size)), firsts[rank - 1])
    sending.wait()
    group.barrier()

    words = [{"word": "x" * r * inputs.shape[2]} for r in range(size)]
    assert group.broadcast_object_list(words if is_root else None, root) == words
    assert group.scatter_object_list(words if is_root else [], root) == words[rank]
    assert group.all_gather_object(words[rank]) == words
    assert group.gather_object(words[rank], root) == (words if is_root else None)
    assert_array_equal(unwrap(own), firsts[rank])
    return total.tobytes()


@pytest.mark.parametrize("length", [0, 7, 70_001])
@pytest.mark.parametrize("size", [1, 2, 3, 5, 8])
def test_every_call_at_every_size(size, length, backend):
    inputs = inputs_for(size, length)
    bits = on_ranks(lambda group: check_every_call(group, inputs), size, backend=backend)
    assert len(set(bits)) == 1


def test_64_ranks():
    inputs, large = inputs_for(64, 3), np.arange(20_000)

    def work(group):
        assert_array_equal(group.all_reduce(large * group.rank), large * 63 * 32)
        assert_array_equal(group.all_gather(large[:500] + group.rank)[37], large[37:537])
        return check_every_call(group, inputs)

    assert len(set(on_ranks(work, 64, hosts=[rank // 9 for rank in range(64)]))) == 1


LAYOUTS = [[0] * 11, [*range(7)], [*range(18)], [0] * 9 + [1, 2, 0], [0, 1, 2] * 3]


@pytest.mark.parametrize("length", [3000, 40_001])
@pytest.mark.parametrize("hosts", LAYOUTS, ids=str)
def test_data_of_medium_size_on_many_ranks(hosts, length):
    inputs = inputs_for(len(hosts), length)
    assert len(set(on_ranks(lambda g: check_every_call(g, inputs), len(hosts), hosts=hosts))) == 1


@pytest.mark.parametrize("length", [5, LARGE])
@pytest.mark.parametrize("hosts", [[0, 1], [0, 0, 1, 1], [0, 1, 0, 1, 0], [0, 0, 0, 1, 2]], ids=str)
def test_ranks_on_several_hosts(hosts, length):
    inputs = inputs_for(len(hosts), length)
    assert len(set(on_ranks(lambda g: check_every_call(g, inputs), len(hosts), hosts=hosts))) == 1


@pytest.mark.parametrize("length", [5, LARGE])
def test_over_tls(length):
    inputs = inputs_for(3, length)
    assert len(set(on_ranks(lambda g: check_every_call(g, inputs), 3, encrypted=True))) == 1


@pytest.mark.parametrize("backend", ["tcp", "nccl" if DEVICE == "gpu" else "gloo"])
def test_tensors(backend):
    if backend == "nccl" and torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs a GPU for each rank")
    inputs = inputs_for(2, 9)

    def work(group):
        device = torch.device("cpu")
        if DEVICE == "gpu":
            torch.cuda.set_device(group.rank % torch.cuda.device_count())
            device = torch.device("cuda", torch.cuda.current_device())

        def unwrap(tensor):
            assert tensor.device == device
            return tensor.cpu().detach().numpy()

        def wrap(array):
            return torch.tensor(array, device=device, requires_grad=True)

        return check_every_call(group, inputs, wrap, unwrap)

    assert len(set(on_ranks(work, 2, backend=backend))) == 1


def test_subgroups(backend):
    pair, trio = inputs_for(2, 4), inputs_for(3, 4)

    def work(group):
        chosen = group.new_group([4, 1])
        if chosen:
            check_every_call(chosen, pair)
        half = group.split(group.rank % 2 if group.rank < 5 else None, key=-group.rank)
        if half:
            with half:
                check_every_call(half, trio if half.size == 3 else pair)
                check_every_call(half.split(half.rank), inputs_for(1, 4))
        assert group.all_reduce(1) == 6
        return chosen and chosen.ranks, half and (
            half.rank,
            half.ranks,
            collective.get_backend(half),
        )

    chosen, halves = zip(*on_ranks(work, 6, backend=backend), strict=True)
    assert chosen == (None, (1, 4), None, None, (1, 4), None)
    assert halves[:2] == ((2, (4, 2, 0), backend), (1, (3, 1), backend)) and halves[5] is None


@given(
    size=st.integers(1, 7),
    shape=st.lists(st.integers(0, 4), max_size=3),
    op=st.sampled_from(list(REFERENCES)),
    dtype=st.sampled_from(["float32", "float64", "int16", "int32", "int64", ">f8"]),
    backend=st.sampled_from(["tcp", "gloo"]),
)
def test_reductions_match_numpy(size, shape, op, dtype, backend):
    inputs = np.random.default_rng(0).integers(-3, 4, (size, *shape)).astype(dtype)
    for found in on_ranks(lambda g: g.all_reduce(inputs[g.rank, ...].T, op), size, backend=backend):
        assert found.dtype.name == (
            "float64" if op == "avg" and "int" in dtype else inputs.dtype.name
        )
        assert_allclose(found, REFERENCES[op](inputs, axis=0).T, rtol=1e-7)


@pytest.mark.parametrize("op", REFERENCES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_sockets_agree_with_gloo(op, dtype):
    inputs = torch.tensor(np.random.default_rng(0).integers(-3, 4, (3, 3, 60_000))).to(dtype)

    def work(group):
        own = inputs[group.rank]
        return torch.cat([group.all_reduce(own, op), group.reduce_scatter(own, op)])

    for ours, gloo in zip(on_ranks(work, 3), on_ranks(work, 3, backend="gloo"), strict=True):
        assert ours.dtype == dtype and torch.equal(ours, gloo)


@pytest.mark.parametrize("length", [4, LARGE])
@pytest.mark.parametrize("wrap", [np.array, torch.tensor])
def test_in_place(backend, wrap, length):
    inputs = inputs_for(3, length)

    def work(group):
        own, rank = inputs[group.rank], group.rank
        whole, strided, table = wrap(own), wrap(own), wrap(np.zeros((3, length)))
        assert group.all_reduce(whole, "avg", inplace=True) is whole
        assert_allclose(whole, inputs.mean(axis=0), atol=1e-12)
        group.broadcast(strided[:, ::2], 1, inplace=True)
        assert_array_equal(strided[:, ::2], inputs[1, :, ::2])
        assert_array_equal(strided[:, 1::2], own[:, 1::2])
        group.reduce(whole := wrap(own), 2, "min", inplace=True)
        assert_array_equal(whole, inputs.min(axis=0) if rank == 2 else own)
        assert group.all_gather(wrap(own[0]), out=table) is table
        assert_array_equal(table, inputs[:, 0])
        group.all_to_all(whole := wrap(own), out=whole)
        assert_array_equal(whole, inputs[:, rank])
        group.gather(wrap(own[1]), out=table.reshape(-1))
        assert_array_equal(table, inputs[:, int(rank == 0)])
        group.scatter(list(wrap(own)), 1, out=table[0])
        whole = wrap(own)
        group.reduce_scatter(list(whole), "max", out=whole[0])
        assert_array_equal(table[0], inputs[1, rank])
        assert_array_equal(whole[0], inputs[:, rank].max(axis=0))

    on_ranks(work, 3, backend=backend)


def test_uneven_parts(backend):
    def part(src, dst):
        return np.full((src * dst * 9000, 1 + src), 10 * src + dst)

    def work(group):
        parts = [part(group.rank, dst) for dst in range(4)]
        assert_array_equal(group.scatter(parts, 3), part(3, group.rank), strict=True)
        for src, found in enumerate(group.all_to_all(parts)):
            assert_array_equal(found, part(src, group.rank), strict=True)

    on_ranks(work, 4, backend=backend)


def test_calls_in_the_background_keep_their_order(backend):
    def work(group):
        peer = 1 - group.rank
        late = group.irecv(np.zeros(2), peer, tag=5)
        with pytest.raises(TimeoutError):
            late.wait(0.01)
        sums = [group.all_reduce(np.full(LARGE, n), async_op=True) for n in range(3)]
        assert group.all_gather(group.rank) == [0, 1]
        assert all(one.is_completed() for one in sums) and not late.is_completed()
        group.barrier(async_op=True).wait()
        for number in (1, 2):
            group.isend(number, peer)
        group.isend(np.ones(2), peer, tag=5)
        found = [group.recv(src=peer), group.recv(src=peer), *late.wait()]
        return found + [one.wait()[-1] for one in sums]

    assert on_ranks(work, 2, backend=backend) == [[1, 2, 1, 1, 0, 2, 4]] * 2


def test_a_send_that_nobody_waited_for_still_arrives():
    def work(group):
        return group.recv(src=0).sum() if group.rank else group.isend(np.ones(4_000_000), 1)

    assert on_ranks(work, 2)[1] == 4_000_000


@pytest.mark.skipif(psutil.virtual_memory().available < 10e9, reason="needs 10 GB of memory")
@pytest.mark.slow
def test_past_2_gib():
    length = 2**31 + 4099

    def work(group):
        data = np.full(length, 1 + group.rank, np.int8)
        data[-1] = 10 + group.rank
        group.all_reduce(data, inplace=True)
        ends = [data[-1], data[:-1].min(), data[:-1].max()]
        data[-1] = 50 + group.rank
        group.send(data, 1) if group.rank == 0 else group.recv(data, 0)
        return [*ends, data[-1]]

    assert on_ranks(work, 2) == [[21, 3, 3, 50]] * 2


@pytest.mark.parametrize("length", [100, 400_000])
def test_a_host_reduces_before_it_sends(monkeypatch, length):
    hosts, crossed = [0, 1] * 4, []
    move, swap = Channel.move, Channel.swap

    def swapped(channel, call, outgoing, incoming):
        assert {hosts[peer] for peer in outgoing} == {hosts[channel.rank]}
        swap(channel, call, outgoing, incoming)

    def counted(channel, call, dst, outgoing, *more):
        if hosts[dst] != hosts[channel.rank]:
            crossed.append(sum(map(len, outgoing)))
        move(channel, call, dst, outgoing, *more)

    def work(group):
        group.all_reduce(np.ones(length))
        return len(group._world.links.opened)

    monkeypatch.setattr(Channel, "move", counted)
    monkeypatch.setattr(Channel, "swap", swapped)
    assert max(on_ranks(work, 8, hosts=hosts)) <= 4
    assert 2 * 8 * length <= sum(crossed) <= 2 * 8 * length + 256


def test_what_is_available():
    assert collective.is_available() and collective.is_available("tcp")
    assert collective.is_available("gloo")
    assert collective.is_available("nccl") == torch.distributed.is_nccl_available()
    assert not collective.is_available("mpi")
    assert collective.get_backend(Group()) == "tcp"


def test_tags_leave_no_sockets_or_threads_behind(backend):
    def work(group):
        peer = 1 - group.rank
        for tag in range(1, 40):
            sent = [group.isend(tag * turn, peer, tag) for turn in (1, 2)]
            assert [group.recv(src=peer, tag=tag) for _ in sent] == [tag, 2 * tag]
            assert [work.wait() for work in sent] == [None, None]
        return len(group._world.links.opened), len(group._world._queues) <= 1

    assert on_ranks(work, 2, backend=backend) == [(0, True)] * 2


def test_narrow_floats(monkeypatch, backend):
    monkeypatch.setitem(np.sctypeDict, "bfloat16", np.void)  # as importing ml_dtypes does

    def work(group):
        halves = group.all_reduce(np.full(1, 40_000, np.float16)[::-1], "avg")
        return halves.tolist(), group.all_reduce(torch.tensor([1, -3]).bfloat16()).tolist()

    assert on_ranks(work, 2, backend=backend) == [([40_000], [2, -6])] * 2


@pytest.mark.parametrize("length", [100, 800_000])
def test_a_few_hosts_exchange_directly(monkeypatch, length):
    hops, swap = [], Channel.swap
    monkeypatch.setattr(
        Channel, "swap", lambda own, *more: (hops.append(own.rank), swap(own, *more))
    )
    monkeypatch.setattr(Channel, "move", None)
    found = on_ranks(lambda group: group.all_reduce(np.ones(length)), 8, hosts=range(8))
    assert all((one == 8).all() for one in found) and hops.count(0) == (1 if length == 100 else 3)
