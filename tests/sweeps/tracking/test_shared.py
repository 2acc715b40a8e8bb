"""Stores that others use too."""

import math
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing
from dataclasses import replace
from unittest import mock

import pytest
import requests
import sqlalchemy
from mlflow import MlflowClient

import sweep
from sweep.results import Results
from sweep.results.compared import Compared
from sweep.tracking import background, database
from sweep.tracking.following import Follower
from sweep.tracking.store import Store
from tests.commands import instaparam
from tests.forks import CONTEXT, Forked
from tests.sweeps.cluster.hosts import require
from tests.sweeps.in_process import without_ray
from tests.sweeps.toy import assert_whole, toy_spec
from tests.sweeps.tracking import forked
from tests.sweeps.tracking.fabricated import contents, empty_sweep
from tests.sweeps.tracking.others import ADMIN, older_mlflow, postgres, server_with_accounts
from tests.sweeps.tracking.processes import free_port, get, ui

pytestmark = pytest.mark.usefixtures("quick_pictures")


def toy_sweep(folder, uri, *flags, **options):
    spec = toy_spec(folder, search={"trials": 1, "pruner": "none"})
    with without_ray():
        return instaparam("sweep", spec, "--out", folder / "out", "--tracking-uri", uri, *flags, **options)


def runs_by_experiment(uri):
    client = MlflowClient(uri)
    found = {e.name: len(client.search_runs([e.experiment_id])) for e in client.search_experiments()}
    return {name: count for name, count in found.items() if count}


@pytest.fixture(scope="module")
def of_an_older_mlflow(tmp_path_factory):
    file = tmp_path_factory.mktemp("older") / "team.db"
    older_mlflow(f"sqlite:///{file}", "client.create_run(client.create_experiment('theirs'))")
    return file


@pytest.mark.system
def test_an_older_mlflows_database_is_left_as_it_is(of_an_older_mlflow, tmp_path):
    file = shutil.copy(of_an_older_mlflow, tmp_path / "team.db")
    uri = f"sqlite:///{file}"
    said = toy_sweep(tmp_path, uri).stderr
    assert [trial.state for trial in sweep.status(tmp_path / "out").trials] == ["complete"]
    for text in (said, instaparam("sync", tmp_path / "out", "--tracking-uri", uri, expect=1).stderr):
        assert "from another version of MLflow (schema 0584bdc529eb), and this is MLflow 3." in text
        assert "Have its owner serve it with `mlflow server`" in text
    assert file.read_bytes() == of_an_older_mlflow.read_bytes()
    assert older_mlflow(uri, "print(len(client.search_runs(['1'])))") == "1\n"


@pytest.mark.system
@pytest.mark.parametrize("linked", [False, True])
def test_nor_is_it_migrated_in_the_place_of_ours(of_an_older_mlflow, unmirrored, tmp_path, linked):
    file = shutil.copy(of_an_older_mlflow, tmp_path / "mlflow.db" if linked else unmirrored.mlflow_file)
    if linked:
        unmirrored.mlflow_file.symlink_to(file)
    assert "another version of MLflow" in instaparam("sync", unmirrored.path, expect=1).stderr
    if linked:  # which is also MLflow's default store, ./mlflow.db
        with (
            chdir(tmp_path),
            ui(unmirrored.path, "--port", free_port(), log=tmp_path / "log") as (_, address),
        ):
            found = get(address.partition("/#")[0] + "/api/2.0/mlflow/experiments/search", max_results=9).text
        assert "toy" in found
        assert "theirs" not in found
    assert file.read_bytes() == of_an_older_mlflow.read_bytes()


def test_a_newer_mlflows_database_is_left_as_it_is(original, empty, tmp_path):
    file = shutil.copy(original.mlflow_file, tmp_path / "team.db")
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'yet to come'")
        connection.execute("DROP TABLE datasets")
    before = file.read_bytes()
    with pytest.raises(sweep.SweepError, match=r"another version of MLflow \(schema yet to come\)"):
        sweep.sync(empty.path, tracking_uri=f"sqlite:///{file}")
    assert file.read_bytes() == before


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/lab/team.db"
    else:
        with postgres() as server:
            yield f"{server}/postgres"


@pytest.mark.system
def test_a_new_database_is_built_whole_or_not_at_all_and_once(new_database, tmp_path):
    first, *others = (empty_sweep(tmp_path / str(number)).path for number in range(4))
    killed = Forked(forked.sync_and_be_killed_among_the_migrations, first, new_database)
    assert killed.wait() == -9
    engine = sqlalchemy.create_engine(new_database, poolclass=sqlalchemy.NullPool)
    assert sqlalchemy.inspect(engine).get_table_names() == []

    barrier = CONTEXT.Barrier(len(others))
    together = [Forked(forked.sync_with_the_others, path, new_database, barrier) for path in others]
    assert [process.wait() for process in together] == [0, 0, 0]
    assert runs_by_experiment(new_database) == {"toy": 3}
    toy_sweep(tmp_path, new_database)
    assert_whole(tmp_path / "out", 1, new_database)


def test_a_database_that_is_down_is_tried_once(empty):
    uri = f"postgresql://lab:hunter2@127.0.0.1:{free_port()}/runs"
    with (
        mock.patch("mlflow.store.db.utils.time") as clock,
        pytest.raises(sweep.SweepError, match="refused") as error,
    ):
        sweep.sync(empty.path, tracking_uri=uri)
    assert not clock.sleep.called
    assert "hunter2" not in str(error.value)


def test_a_database_that_accepts_and_then_says_nothing_is_given_up(empty, monkeypatch):
    assert os.environ["PGCONNECT_TIMEOUT"]
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "2")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"postgresql://lab@127.0.0.1:{silent.getsockname()[1]}/runs"
        monkeypatch.setattr(background, "_STALL_SECONDS", 0.1)
        warnings, store = [], Store.chosen(empty, uri)
        background.BackgroundMirror(store, empty.path, warnings.append).close(
            [Results.read(empty.path)], None
        )
        assert [warning.partition(".")[0] for warning in warnings] == ["MLflow is behind the sweep"]
        with pytest.raises(sqlalchemy.exc.OperationalError, match="timeout"):
            database.prepare_shared(uri)


@pytest.mark.parametrize(
    ("uri", "said"),
    [
        ("postgresql+psycopg2://lab:hunter2@127.0.0.1/runs", "pip install psycopg2-binary"),
        ("mysql+pymysql://lab:hunter2@127.0.0.1/runs", "pip install pymysql"),
        ("postgresql+psychopg://lab:hunter2@127.0.0.1/runs", "no driver for postgresql+psychopg"),
    ],
)
def test_a_missing_driver_is_named_before_the_sweep_starts(tmp_path, uri, said):
    refusal = toy_sweep(tmp_path, uri, expect=2).stderr
    assert said in refusal
    assert "hunter2" not in refusal
    assert not (tmp_path / "out").exists()


def test_so_is_a_missing_client_for_artifacts(original, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    uri = f"sqlite:///{shutil.copy(original.mlflow_file, tmp_path / 'team.db')}"
    MlflowClient(uri).create_experiment("in a bucket", "s3://bucket/runs")
    assert "pip install boto3" in toy_sweep(tmp_path, uri, "--set", "experiment=in a bucket", expect=2).stderr
    assert not (tmp_path / "out").exists()


def test_the_spec_names_the_experiment_and_a_resumed_sweep_keeps_it(original, tmp_path):
    uri = f"sqlite:///{shutil.copy(original.mlflow_file, tmp_path / 'team.db')}"
    before = runs_by_experiment(uri)
    toy_sweep(tmp_path, uri, "--set", "experiment=lab/my 'paper'")
    toy_sweep(tmp_path, uri, "--trials", "2")
    assert runs_by_experiment(uri) == before | {"lab/my 'paper'": 3}
    toy_sweep(tmp_path, uri, "--trials", "2", "--set", "experiment=another")
    assert runs_by_experiment(uri) == before | {"lab/my 'paper'": 3, "another": 3}


def test_a_colleagues_experiment_keeps_its_kind_and_stays_deleted(original, tmp_path):
    uri = f"sqlite:///{shutil.copy(original.mlflow_file, tmp_path / 'team.db')}"
    client, kind = MlflowClient(uri), {"mlflow.experimentKind": "finetuning"}
    kept, gone = (client.create_experiment(name, str(tmp_path / name), kind) for name in ("kept", "gone"))
    client.delete_experiment(gone)
    toy_sweep(tmp_path, uri, "--set", "experiment=kept")
    assert "the runs go to gone (" in toy_sweep(tmp_path, uri, "--set", "experiment=gone").stderr
    assert kind.items() <= client.get_experiment(kept).tags.items()
    assert client.get_experiment(gone).lifecycle_stage == "deleted"


@pytest.mark.system
def test_a_second_user_of_a_database_file_gets_their_runs_and_a_folder_for_artifacts(folder_in_tmp):
    require("chown")
    (lab := folder_in_tmp).chmod(0o777)
    sweeps, uri = [empty_sweep(lab / name).path for name in "ab"], f"sqlite:///{lab}/team.db"
    subprocess.run(["chown", "-R", "65534", lab / "b"], check=True)
    users = Forked(forked.sync_as_root_and_then_as_nobody, *sweeps, lab / "team.db")
    assert users.wait() == 0
    assert runs_by_experiment(uri) == {"toy": 1, "toy (second)": 1}
    assert list(lab.glob("mlartifacts-second/*/artifacts/spec.yaml"))


def drawn_in(folder):
    return len(list(folder.rglob("report.html"))), len(list(folder.rglob("*accuracy_matrix.png")))


def test_a_comparison_has_the_experiment_that_it_names_and_leaves_drawing_to_ui(tmp_path, monkeypatch):
    monkeypatch.setattr(background, "_DRAWING_SHARE", 0)
    table = {"experiment": "paper", "data": {"source": "digits", "tasks": 2}, "methods": ["slda"]}
    table["settings"] = {"a": {"params.width": 4}, "b": {"params.width": 8}}
    with without_ray():
        sweep.compare(table, out=(out := tmp_path / "table"), trials=1, seeds=2, quiet=True)
    store = Store.in_folder(out)
    assert list(runs_by_experiment(store.uri)) == ["paper"]
    assert len(list(store.artifacts.rglob("*accuracy_matrix.csv"))) == 2 * 5
    assert drawn_in(store.artifacts) == (0, 0)
    Follower(store, Compared.read(out).sweeps).refresh(60)
    assert drawn_in(store.artifacts) == (2, 2 * 5)


@pytest.mark.parametrize(("shared", "share"), [(False, math.inf), (True, 0)])
def test_several_sweeps_are_drawn_if_there_is_time_or_the_store_is_shared(
    tmp_path, monkeypatch, shared, share
):
    monkeypatch.setattr(background, "_DRAWING_SHARE", share)
    sweeps = [Results.of(empty_sweep(tmp_path / name, name)) for name in "ab"]
    database.prepare_own((store := Store.in_folder(tmp_path)).file)
    store = replace(store, file=None) if shared else store
    background.BackgroundMirror(store, tmp_path, pytest.fail).close(sweeps, None)
    assert drawn_in(store.artifacts) == (2, 0)


@pytest.mark.system
def test_on_a_server_with_accounts_each_user_gets_their_runs(original, unmirrored, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = server_with_accounts(tmp_path)

    def log_in(user):
        account = {"username": user, "password": f"the password of {user}"}
        requests.post(f"{server.uri}/api/2.0/mlflow/users/create", json=account, auth=tuple(ADMIN.values()))
        for key, value in account.items():
            monkeypatch.setenv(f"MLFLOW_TRACKING_{key.upper()}", value)

    try:
        server.start()
        log_in("first")
        sweep.sync(unmirrored.path, tracking_uri=server.uri)
        log_in("second")
        said = toy_sweep(tmp_path, server.uri).stderr
        assert "the MLflow experiment toy is another user's, so the runs go to toy (second)." in said
        assert "Warning" not in toy_sweep(tmp_path, server.uri, "--trials", "2").stderr
        assert runs_by_experiment(server.uri) == {"toy": 6, "toy (second)": 3}
        assert contents(unmirrored.path, server.uri) == contents(original.path)

        with closing(sqlite3.connect(tmp_path / "server.db")) as connection, connection:
            connection.execute(
                "UPDATE experiments SET artifact_location = 's3://bucket/0' WHERE experiment_id = 0"
            )
        monkeypatch.setitem(sys.modules, "boto3", None)
        assert (
            "pip install boto3" in toy_sweep(tmp_path, server.uri, "--set", "experiment=new", expect=2).stderr
        )
    finally:
        server.stop()
