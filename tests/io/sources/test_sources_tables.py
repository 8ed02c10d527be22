"""Delta and Iceberg tables as sources: one version, and never their loose files."""

import sys
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable
from pyiceberg.catalog.sql import SqlCatalog

from plboost.errors import PlboostError
from plboost.io.sources import open_source, scan

FIRST = pl.DataFrame({"id": [1, 2], "shop": ["007", "12"]})


def ids(source):
    return sorted(source.frame.collect()["id"])


@pytest.fixture
def delta(tmp_path):
    FIRST.write_delta(tmp_path / "t", delta_write_options={"partition_by": "shop"})
    DeltaTable(tmp_path / "t").delete("id = 2")
    return tmp_path / "t"


@pytest.fixture
def iceberg(tmp_path):
    with SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=tmp_path.as_uri()) as catalog:
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.sales", FIRST.to_arrow().schema)
        table.append(FIRST.to_arrow())
        table.delete("id = 2")
        yield table


def test_delta_is_pinned_and_omits_deleted_rows(delta):
    table = DeltaTable(delta)
    sources = [open_source(delta), open_source(table)]
    FIRST.write_delta(table, mode="append")
    assert [source.frame.collect().rows() for source in sources] == [[(1, "007")]] * 2


def test_delta_time_travel(delta):
    assert ids(scan(delta, version=0)) == ids(scan(delta, version="0")) == [1, 2]
    assert ids(open_source(DeltaTable(delta, version=0))) == [1, 2]
    assert ids(scan(delta, version="2999-01-01")) == [1]
    for version, message in [(9, "no version 9"), ("2001-01-01", "as old as"), ("yesterday", "ISO 8601")]:
        with pytest.raises(PlboostError, match=message):
            scan(delta, version=version)


@pytest.mark.parametrize("inside", ["t/**/*.parquet", "t/shop=12", "", "*"])
def test_a_delta_folder_is_never_loose_parquet(delta, inside):
    with pytest.raises(PlboostError, match="Delta table"):
        open_source(delta.parent / inside)


def test_neither_a_link_nor_a_format_unlocks_loose_files(delta):
    (delta.parent / "link").symlink_to(delta / "shop=12")
    for path, format in [(delta.parent / "link", None), (delta, "parquet")]:
        with pytest.raises(PlboostError, match="Delta table"):
            scan(path, format=format)


def test_iceberg_is_pinned_and_omits_deleted_rows(iceberg):
    by_name = scan("iceberg://lake/shop.sales", storage_options=iceberg.catalog.properties)
    sources = [open_source(iceberg), open_source(iceberg.metadata_location), by_name]
    iceberg.append(FIRST.to_arrow())
    assert [ids(source) for source in sources] == [[1]] * 3


def test_iceberg_time_travel(iceberg):
    first = iceberg.snapshots()[0]
    iceberg.manage_snapshots().create_tag(first.snapshot_id, "audit").commit()
    then = datetime.fromtimestamp(first.timestamp_ms / 1000 + 0.0005, UTC)
    for version in [first.snapshot_id, "audit", then]:
        assert ids(scan(iceberg, version=version)) == [1, 2]
    with pytest.raises(PlboostError, match="no snapshot"):
        scan(iceberg, version=123)


def test_an_iceberg_folder_is_read_only_by_its_version_hint(iceberg):
    folder = Path(iceberg.location().removeprefix("file://"))
    with pytest.raises(PlboostError, match="only its catalog knows"):
        open_source(folder)
    with pytest.raises(PlboostError, match="Iceberg table"):
        open_source(folder / "data")
    (folder / "metadata/version-hint.text").write_text(Path(iceberg.metadata_location).name)
    assert ids(open_source(folder)) == [1]


def test_only_tables_have_versions():
    with pytest.raises(PlboostError, match="Only Delta and Iceberg"):
        scan(FIRST, version=1)


@pytest.mark.parametrize(
    ("module", "extra", "path"),
    [
        ("deltalake", "delta", None),
        ("pyiceberg.catalog", "iceberg", "iceberg://a/b.c"),
        ("obstore", "cloud", "s3://a/b"),
    ],
)
def test_a_missing_extra_gives_its_install_command(monkeypatch, delta, module, extra, path):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(PlboostError, match=rf"pip install '\.\[{extra}\]'"):
        open_source(path or delta)
