import json

import pytest

from spark_dist.collective import CollectiveError, RankTable
from spark_dist.collective.rank_table import RankEntry, own_entry


def site_table(**changes):
    servers = [
        {
            "server_id": "b",
            "device": [{"device_id": "4", "device_ip": "192.0.2.9", "rank_id": "2"}],
        },
        {
            "server_id": "a",
            "device": [
                {"device_id": "2", "device_ip": "192.0.2.2", "rank_id": "0"},
                {"device_id": "3", "device_ip": "192.0.2.3", "rank_id": "1"},
            ],
        },
    ]
    table = {"status": "completed", "version": "1.0", "server_count": "2", "server_list": servers}
    return {**table, **changes}


def test_reading_and_writing(tmp_path):
    (tmp_path / "site").write_text(json.dumps(site_table()))
    table = RankTable.read(tmp_path / "site")
    assert table.entries[1:] == (("a", 3, "192.0.2.3"), ("b", 4, "192.0.2.9"))
    table.write(tmp_path / "ours")
    written = json.loads((tmp_path / "ours").read_text())
    assert written == site_table(server_list=site_table()["server_list"][::-1])


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"status": "initializing"}, "status is 'initializing'"),
        ({"server_count": "3"}, "server_count"),
        ({"server_count": "1", "server_list": site_table()["server_list"][:1]}, "rank_ids"),
        ({"server_list": [{}, {}]}, "lacks 'device'"),
    ],
)
def test_bad_tables(tmp_path, changes, text):
    (tmp_path / "site").write_text(json.dumps(site_table(**changes)))
    with pytest.raises(ValueError, match=text):
        RankTable.read(tmp_path / "site")


def test_a_devices_address_comes_from_the_site(tmp_path, monkeypatch):
    (tmp_path / "site").write_text(json.dumps(site_table()))
    (hccn := tmp_path / "hccn.conf").write_text("address_15=192.0.2.15\naddress_5=192.0.2.5\n")
    monkeypatch.setenv("RANK_TABLE_FILE", str(tmp_path / "site"))
    entries = [own_entry(["ip", "a"], device, hccn) for device in (3, 5, 6)]
    assert [entry.device_ip for entry in entries] == ["192.0.2.3", "192.0.2.5", ""]
    with pytest.raises(CollectiveError, match="npu 6 of rank 2 on ip has no device_ip"):
        RankTable.of_job([*entries, RankEntry("b", 4, "192.0.2.9")])
    with pytest.raises(ValueError, match="ranks 0 and 3 both have device 3"):
        RankTable.of_job(entries * 2)
