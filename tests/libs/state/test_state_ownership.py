"""Two configurations never share state by accident, and a clock that jumps takes none away."""

import time
from datetime import timedelta
from pathlib import Path

import pytest

from schedwatch.state import keys
from schedwatch.state.claims import Claim
from schedwatch.state.files import StateFiles
from schedwatch.store import Change, sqlite
from schedwatch.store.sqlite import SqliteStore, is_local


async def watch(folder, name, cluster):
    """Takes a state file as a watcher would, and gives its name."""
    config = folder / name if name else None
    files = StateFiles(folder / "state", "ns", config, [cluster])
    if config:
        config.touch()
    files.claim(file := files.find())
    store = SqliteStore(file)
    await store.commit(Change(put={keys.last_poll(cluster): b""}))
    await store.aclose()
    return file.name


async def test_each_file_in_a_folder_has_its_own_state_even_for_the_same_cluster(tmp_path):
    names = [await watch(tmp_path, name, "alpha") for name in ("prod.toml", "trial.toml", "prod.toml", "trial.toml")]
    assert names[:2] == names[2:]
    assert names[0] == "ns.sqlite3" != names[1]
    assert (tmp_path / "state/ns.sqlite3").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("owner", ["renamed", "never noted"])
@pytest.mark.parametrize(("cluster", "kept"), [("alpha", True), ("beta", False)])
async def test_state_without_an_owner_goes_to_a_configuration_with_its_cluster(tmp_path, owner, cluster, kept):
    first = await watch(tmp_path, "old.toml", "alpha")
    (tmp_path / ("old.toml" if owner == "renamed" else "state/ns.owner")).unlink()
    assert (await watch(tmp_path, "new.toml", cluster) == first) == kept


async def test_with_no_file_each_host_of_a_shared_home_has_its_own_state(tmp_path, monkeypatch):
    names = []
    for host in ("login1", "other-login", "login1"):
        monkeypatch.setattr("socket.gethostname", lambda: host)
        names.append(await watch(tmp_path, None, "local"))
    assert names[0] == names[2] != names[1]


@pytest.mark.parametrize(
    ("claim", "other_if_running", "other_if_stopped"),
    [
        (Claim("a.toml", ["x", "y"], ["pager"]), False, False),
        (Claim("copy.toml", ["x"], ["ops"]), False, False),
        (Claim("a.toml", ["y"], ["ops"]), True, False),
        (Claim("trial.toml", ["x"], ["mine"]), True, False),
        (Claim("b.toml", ["y"], ["ops"]), True, True),
        (Claim("a.toml", ["y"], ["mine"]), True, False),
        (Claim("a.toml", ["y"], ["mine"], "another host"), True, True),
    ],
)
def test_what_makes_another_configuration(claim, other_if_running, other_if_stopped):
    earlier = Claim("a.toml", ["x"], ["ops"])
    assert [claim.is_other_than(earlier, running=running) for running in (True, False)] == [
        other_if_running,
        other_if_stopped,
    ]


def test_only_known_local_file_systems_get_a_write_ahead_log():
    mounts = "/dev/a / ext4 rw 0 0\nauto /home autofs rw 0 0\nsrv:/h /home nfs4 rw 0 0\no2ib:/s /my\\040scratch lustre rw 0 0\nt /home/tmp tmpfs rw 0 0"
    folders = ("/var/lib/x", "/home/ada/state", "/my scratch/state", "/home/tmp/state", "/homework")
    assert [is_local(Path(folder), mounts) for folder in folders] == [True, False, False, True, True]


async def test_a_file_that_has_moved_to_a_network_file_system_drops_its_write_ahead_log(tmp_path, monkeypatch):
    for local, names in ((True, ["s.db", "s.db-shm", "s.db-wal"]), (False, ["s.db", "s.db-journal"])):
        monkeypatch.setattr(sqlite, "is_local", lambda *_: local)
        store = SqliteStore(tmp_path / "s.db")
        await store.commit(Change(append=[("q", b"1")]))
        assert (sorted(file.name for file in tmp_path.iterdir()), await store.length("q")) == (names, 2 - local)
        await store.aclose()


@pytest.mark.parametrize("days", [400, -400])
async def test_a_clock_that_jumps_neither_wipes_the_state_nor_prolongs_a_lease(tmp_path, monkeypatch, days):
    store, now = SqliteStore(tmp_path / "s.db"), time.time()

    async def at(seconds, **put):
        monkeypatch.setattr(time, "time", lambda: now + seconds)
        await store.commit(Change(put=put, lifetimes={"lease": timedelta(seconds=60)}))

    await at(0, before=b"1")
    await at(days * 86400, during=b"1", lease=b"1")
    await at(1)
    await at(62)
    assert await store.get("before", "during", "lease") == [b"1", b"1", None]
    await store.aclose()
