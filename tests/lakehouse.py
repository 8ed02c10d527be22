"""Real destinations of every kind, and a local S3, for the batch job tests."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plboost as pb
from plboost.io.publish import Destination, open_destination

KINDS = ["file", "folder", "delta", "iceberg"]
MANY_FILES = pytest.mark.parametrize("target", ["folder", "delta", "iceberg"], indirect=True)
TABLES = pytest.mark.parametrize("target", ["delta", "iceberg"], indirect=True)
#: Every way to write the region "north" and keep the others, on each kind of destination that has it.
INCREMENTAL = pytest.mark.parametrize(
    ("target", "how"),
    [
        pytest.param(kind, how, id=f"{kind}-{name}")
        for kind in ("folder", "delta", "iceberg")
        for name, how in {
            "partitions": {"mode": "overwrite_partitions"},
            "where": {"mode": "overwrite", "replace_where": "region = 'north'"},
            "job": {"mode": "append", "job_id": "tonight"},
            "merge": {"mode": "merge", "key": "id"},
        }.items()
        if (kind, name) != ("folder", "merge")
    ],
    indirect=["target"],
)
SECRET = "dummy-secret-for-tests"


def claims(rows: int = 200, first_id: int = 0) -> pl.DataFrame:
    random = np.random.default_rng(first_id)
    return pl.DataFrame(
        {
            "id": np.arange(first_id, first_id + rows),
            "age": random.uniform(18, 90, rows).round(2),
            "region": random.choice(["007", "12", "north"], rows),
        }
    )


@cache
def claims_model() -> pb.Model:
    rows = claims().with_columns(amount=pl.col("age") + 50 * (pl.col("region") == "007"))
    return pb.fit(rows, "amount", features=["age", "region"], n_estimators=5, min_samples_leaf=5)


def scored(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(claims_model().predict(rows))


@lru_cache(maxsize=1)
def _catalog(**properties: str) -> Any:
    from pyiceberg.catalog.sql import SqlCatalog

    return SqlCatalog("lake", **properties)


@dataclass
class Target:
    """A destination in `folder`, read back with each format's own reader."""

    kind: str
    folder: Path

    def __post_init__(self) -> None:
        self.folder.mkdir(exist_ok=True)
        if self.kind == "iceberg":
            self.catalog().create_namespace_if_not_exists("risk")

    @property
    def address(self) -> str:
        names = {"file": "scores.parquet", "folder": "scores", "delta": "scores"}
        return str(self.folder / names[self.kind]) if self.kind in names else "iceberg://lake/risk.scores"

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "file": {},
            "folder": {"partition_by": "region"},
            "delta": {"partition_by": "region", "format": "delta"},
            "iceberg": {
                "partition_by": "region",
                "storage_options": {
                    "uri": f"sqlite:///{self.folder}/catalog.db",
                    "warehouse": self.folder.as_uri(),
                },
            },
        }[self.kind]

    def catalog(self) -> Any:
        return _catalog(**self.settings["storage_options"])

    def table(self) -> Any:
        if self.kind == "iceberg":
            return self.catalog().load_table("risk.scores")
        from deltalake import DeltaTable

        return DeltaTable(self.address)

    def score(self, source: Any, **settings: Any) -> pb.ScoreReport:
        return claims_model().score(source, self.address, **self.settings | settings)

    def exists(self) -> bool:
        if self.kind == "iceberg":
            return bool(self.catalog().table_exists("risk.scores"))
        return os.path.exists(f"{self.address}/_delta_log" if self.kind == "delta" else self.address)

    def read(self) -> pl.DataFrame:
        if self.kind == "iceberg":
            return pl.DataFrame(self.table().scan().to_arrow()).sort("id")
        if self.kind == "delta":
            return pl.read_delta(self.address).sort("id")
        rows = pl.read_parquet(self.address).sort("id")
        if self.kind == "folder" and "region" in rows and rows.columns[-1] == "region":
            first = [name for name in claims(1).columns if name in rows]  # A folder's value comes last.
            return rows.select(*first, pl.exclude(first))
        return rows

    def version(self) -> int | None:
        if self.kind == "iceberg":
            return self.table().current_snapshot().snapshot_id
        return self.table().version() if self.kind == "delta" else None

    def files(self) -> set[Path]:
        """The data files that a reader would open."""
        if self.kind == "iceberg":
            paths = (task.file.file_path for task in self.table().scan().plan_files())
            return {Path(path.removeprefix("file://")) for path in paths}
        return set(
            map(Path, self.table().file_uris()) if self.kind == "delta" else self.folder.rglob("*.parquet")
        )

    def open(self, mode: str, **settings: Any) -> Destination:
        """For tests that stop between writing and committing."""
        settings = {"format": None, "partition_by": None, "storage_options": None} | self.settings | settings
        keys = settings.pop("partition_by")
        return open_destination(
            self.address,
            pb.scan(claims(1)),
            mode=mode,
            partition_by=(keys,) if isinstance(keys, str) else keys,
            metadata={},
            options=settings.pop("storage_options"),
            **settings,
        )

    @contextmanager
    def pausing(self, rows: pl.DataFrame, mode: str, **settings: Any) -> Iterator[None]:
        """A job that writes its rows on entry, and commits them on leaving."""
        with self.open(mode, **settings).staging(scored(rows).schema) as stage:
            parts = stage.write(scored(rows).lazy())
            yield
            stage.commit(parts)

    def assert_holds(self, *rows: pl.DataFrame) -> None:
        assert_frame_equal(self.read(), scored(pl.concat(rows)).sort("id"), check_column_order=False)

    def strays(self) -> set[str]:
        """Whatever is hidden beside the output, and data files that no version of it uses."""
        hidden = {str(path) for path in self.folder.rglob(".*")}
        data = {str(path) for path in self.folder.rglob("*.parquet")}
        if not self.exists():
            return hidden | data
        if self.kind in ("file", "folder"):
            return hidden
        if self.kind == "iceberg":
            table = self.table()
            manifests = {
                each.manifest_path: each for one in table.snapshots() for each in one.manifests(table.io)
            }
            entries = (entry for each in manifests.values() for entry in each.fetch_manifest_entry(table.io))
            return hidden | data - {entry.data_file.file_path.removeprefix("file://") for entry in entries}
        log = (
            line
            for file in self.folder.glob("scores/_delta_log/*.json")
            for line in file.read_bytes().splitlines()
        )
        added = (action["add"]["path"] for action in map(json.loads, log) if "add" in action)
        return hidden | data - {f"{self.address}/{unquote(path)}" for path in added}


@pytest.fixture(params=KINDS)
def target(request: pytest.FixtureRequest, tmp_path: Path) -> Target:
    return Target(request.param, tmp_path / "lake")


@dataclass
class Bucket:
    url: str
    options: dict[str, str]
    client: Any

    def keys(self) -> list[str]:
        listed = self.client.list_objects_v2(Bucket=self.url.removeprefix("s3://"))
        return [item["Key"] for item in listed.get("Contents", [])]

    def put(self, key: str, rows: pl.DataFrame) -> None:
        rows.write_parquet(f"{self.url}/{key}", storage_options=self.options)


@pytest.fixture(scope="module")
def s3_endpoint() -> Iterator[str]:
    from moto.server import ThreadedMotoServer

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        # A step that lost its options comes here too, with the suite's dummy keys, and finds no such bucket.
        patch.setenv("AWS_ENDPOINT_URL", f"{endpoint}/lost-its-options")
        patch.setenv("AWS_REGION", "us-east-1")
        yield endpoint
        server.stop()


@pytest.fixture
def bucket(s3_endpoint: str) -> Bucket:
    import boto3

    keys = {"aws_access_key_id": "dummy-key-id", "aws_secret_access_key": SECRET}
    client = boto3.client("s3", endpoint_url=s3_endpoint, region_name="us-east-1", **keys)
    name = uuid.uuid4().hex
    client.create_bucket(Bucket=name)
    options = {**keys, "aws_endpoint_url": s3_endpoint, "aws_region": "us-east-1", "aws_allow_http": "true"}
    return Bucket(f"s3://{name}", options, client)
