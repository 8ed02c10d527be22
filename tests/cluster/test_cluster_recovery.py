"""Whatever dies during a fit, the model is the same to the last bit."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from itertools import count

import polars as pl
import pytest
from dask_cluster import (  # noqa: F401
    SMALL,
    alive_on_workers,
    assert_fits_alike,
    client,
    eventually,
    files,
    policies,
    started_cluster,
    worker_pids,
)
from distributed import Status

import plboost as pb
from plboost.cluster import connections, crew, host, table, workers
from plboost.cluster.shard import ClusterShard

# ruff: noqa: F811

OPTIONS = SMALL | {"loss": "huber", "weight": "weight", "validation": 0.2, "subsample": 0.7}


@pytest.fixture(autouse=True)
def two_pieces_a_worker(monkeypatch):
    monkeypatch.setattr(table, "PIECE_ROWS", 1500)


def fingerprint(client, data, **options):
    return pb.fit(data, "y", client=client, **OPTIONS | options).fingerprint


def before_calls(monkeypatch, method, actions):
    """Run `actions[n]` before the n-th call of a method of the shard. Returns those that have not run."""
    calls, original = count(1), getattr(ClusterShard, method)

    def patched(*arguments):
        actions.pop(next(calls), lambda: None)()
        return original(*arguments)

    monkeypatch.setattr(ClusterShard, method, patched)
    return actions


def lose_replies(monkeypatch, is_lost):
    """The driver then takes that worker for dead, though it is there to be used again."""
    trips = count()

    def lossy(client, messages):
        replies = connections.exchange(client, messages)
        return dict(list(replies.items())[1:]) if is_lost(next(trips)) else replies

    monkeypatch.setattr(crew, "exchange", lossy)


def test_a_worker_killed_in_the_middle_of_a_tree(client, files, monkeypatch, caplog):
    expected, victim = fingerprint(client, files), worker_pids(client)[0]
    left = before_calls(monkeypatch, "_take_step", {11: lambda: os.kill(victim, signal.SIGKILL)})
    assert fingerprint(client, files) == expected
    assert not left
    assert "Lost the worker" in caplog.text
    assert len(pids := worker_pids(client)) == 2
    assert victim not in pids


def test_a_worker_lost_at_every_single_step(client, files, monkeypatch, caplog):
    expected = fingerprint(client, files, n_estimators=2)
    lose_replies(monkeypatch, lambda trip: trip % 2 == 0)
    assert fingerprint(client, files, n_estimators=2) == expected
    assert caplog.text.count("Lost the worker") > 25


def test_a_piece_that_always_kills_its_worker_ends_the_fit(client, files, monkeypatch):
    lose_replies(monkeypatch, lambda trip: trip > 5)
    with pytest.raises(pb.PlboostError, match=r"died again and again.*memory"):
        fingerprint(client, files)


def test_files_changed_since_a_lost_worker_read_them_are_refused(client, files, tmp_path, monkeypatch):
    copy = shutil.copytree(files, tmp_path / "copy")

    def rewrite():
        for file in copy.iterdir():
            pl.read_parquet(file.read_bytes()).with_columns(pl.col("y") + 1).write_parquet(file)
        lose_replies(monkeypatch, lambda trip: trip == 0)

    before_calls(monkeypatch, "gradients", {2: rewrite})
    with pytest.raises(pb.PlboostError, match="different rows when a worker read it again"):
        fingerprint(client, copy)


def test_survivors_take_over_from_a_frozen_worker_until_a_new_one_comes(files, monkeypatch):
    monkeypatch.setattr(crew, "WAIT_FOR_REPLACEMENT_SECONDS", 0)
    monkeypatch.setattr(crew, "LOOK_FOR_NEW_WORKERS_SECONDS", 0)
    with started_cluster(2) as client:
        expected, tables = fingerprint(client, files), []
        address, victim = min(client.run(os.getpid).items())

        def freeze():
            os.kill(victim, signal.SIGSTOP)
            # What the scheduler does when a heartbeat is overdue.
            client.sync(client.cluster.scheduler.remove_worker, address, stimulus_id="overdue", close=False)

        def replace():
            tables.append(alive_on_workers(client, "LocalTable"))
            os.kill(victim, signal.SIGKILL)
            client.wait_for_workers(2)

        def look():
            tables.append(alive_on_workers(client, "LocalTable"))

        before_calls(monkeypatch, "leaves", {2: freeze, 3: replace, 4: look})
        assert fingerprint(client, files) == expected
        assert tables == [[4], [2, 2]]


def test_a_cluster_with_no_workers_is_refused_in_the_end(files, monkeypatch):
    monkeypatch.setattr(workers, "WAIT_FOR_A_WORKER_SECONDS", 0.1)
    with started_cluster(0) as client, pytest.raises(pb.PlboostError, match="no worker"):
        fingerprint(client, files)


def _set_status(status, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = (
        False  # or it resumes, as its memory is not really full
    )
    dask_worker.status = status


@pytest.fixture
def pause(client):
    """Pause the first workers, as their memory monitors would."""

    def leave_running(count):
        addresses = sorted(client.nthreads())
        for position, address in enumerate(addresses):
            client.run(_set_status, Status.running if position < count else Status.paused, workers=[address])
        assert eventually(lambda: list(workers.free_workers(client)) == addresses[:count])

    yield lambda count: leave_running(2 - count)
    leave_running(2)


def test_the_others_work_while_one_is_paused_for_memory(client, files, pause, tmp_path):
    pause(1)
    model = assert_fits_alike(client, files)
    assert model.score(files, tmp_path / "scores.parquet", client=client).rows == policies().height


def test_a_worker_that_pauses_before_its_host_starts_is_passed_over(client, pause):
    pause(1)
    opened = connections.open_connections(client, client.nthreads())
    assert [connection.address for connection in opened] == list(workers.free_workers(client))


def test_a_fit_goes_on_when_its_own_rows_pause_every_worker(client, files, pause, monkeypatch):
    monkeypatch.setattr(crew, "LOOK_FOR_NEW_WORKERS_SECONDS", 0)
    monkeypatch.setattr(workers, "WAIT_FOR_A_WORKER_SECONDS", 0.1)
    expected = fingerprint(client, files)
    left = before_calls(monkeypatch, "_take_step", {2: lambda: pause(2)})
    assert fingerprint(client, files) == expected
    assert not left


def test_a_cluster_that_stays_paused_is_refused(client, files, pause, monkeypatch, caplog):
    monkeypatch.setattr(workers, "WAIT_FOR_A_WORKER_SECONDS", 0.5)
    pause(2)
    with pytest.raises(pb.PlboostError, match=r"paused .* lack of memory"):
        fingerprint(client, files)
    assert "Waiting for one to resume" in caplog.text


@pytest.mark.parametrize("is_direct", [True, False])
def test_dasks_private_actor_call_answers_raises_and_loses_as_we_expect(client, is_direct):
    (opened,) = connections.open_connections(client, list(client.nthreads())[:1])
    connection = replace(opened, is_direct=is_direct)

    def ask(function, text):
        script = [host.creation(host.TABLE, str, text), host.command(host.TABLE, function)]
        return connections.exchange(
            client, {connection: workers.pickled(host.Message({0: script}, None, []))}
        )

    assert pickle.loads(ask(int, "7")[connection]) == {0: 7}
    with pytest.raises(ValueError, match="seven"):
        ask(int, "seven")
    connection.host.release()
    assert eventually(lambda: ask(int, "7") == {})


KILLED_DRIVER = """
import os, signal, sys
from distributed import Client
import plboost as pb
from plboost.cluster import shard, table

table.PIECE_ROWS, leaves, calls = 1500, shard.ClusterShard.leaves, []

def die_in_third_tree(*arguments):
    calls.append(1)
    return os.kill(os.getpid(), signal.SIGKILL) if len(calls) == 3 else leaves(*arguments)

shard.ClusterShard.leaves = die_in_third_tree
pb.fit(sys.argv[1], "y", client=Client(sys.argv[2]), checkpoint=sys.argv[3], **{options})
"""


def test_a_killed_driver_frees_the_workers_and_resumes_from_its_checkpoint(
    client, files, tmp_path, monkeypatch
):
    expected, checkpoint = fingerprint(client, files), tmp_path / "fit.log"
    script = KILLED_DRIVER.format(options=OPTIONS)
    killed = subprocess.run([sys.executable, "-c", script, files, client.scheduler.address, checkpoint])
    assert killed.returncode == -signal.SIGKILL
    assert eventually(lambda: alive_on_workers(client, "LocalTable") == [0, 0])

    left = before_calls(monkeypatch, "leaves", dict.fromkeys([1, 2, 3, 4], lambda: None))
    assert fingerprint(client, files, checkpoint=checkpoint) == expected
    assert list(left) == [3, 4]  # only two trees were grown
    with pytest.raises(pb.PlboostError, match="other data or options"):
        fingerprint(client, policies().head(5999), checkpoint=checkpoint)


@pytest.mark.parametrize("weight", [None, "weight"])
def test_a_local_checkpoint_resumes_on_a_cluster(client, files, tmp_path, monkeypatch, weight):
    options = OPTIONS | {"checkpoint": tmp_path / "fit.log", "weight": weight}
    local = pb.fit(files, "y", **options)
    monkeypatch.delattr(ClusterShard, "leaves")
    assert pb.fit(files, "y", client=client, **options).predict(policies()).equals(local.predict(policies()))
