"""Sources, destinations and model files in an object store."""

# Importing a fixture looks like redefining it.
# ruff: noqa: F811

import pickle
import time
import traceback

import polars as pl
import pytest
from lakehouse import SECRET, bucket, claims, claims_model, s3_endpoint, scored  # noqa: F401
from moto.moto_server.werkzeug_app import DomainDispatcherApplication
from obstore.store import S3Store
from polars.testing import assert_frame_equal
from pyiceberg.catalog.sql import SqlCatalog

import plboost as pb
from plboost.io.publish import open_destination, parquet_file
from plboost.io.sources.tables import iceberg_properties
from plboost.io.storage.failures import without_secrets

OLD, NEW = claims(), claims(50, first_id=1000)


@pytest.fixture(params=["file", "delta", "iceberg"])
def remote(request, bucket, tmp_path):
    """An address in the bucket, and the settings for scoring into it."""
    if request.param == "iceberg":
        options = {**bucket.options, "uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": bucket.url}
        with SqlCatalog("lake", **iceberg_properties(options)) as catalog:
            catalog.create_namespace("risk")
        return "iceberg://lake/risk.scores", {"storage_options": options, "partition_by": "region"}
    if request.param == "delta":
        return f"{bucket.url}/scores", {
            "storage_options": bucket.options,
            "format": "delta",
            "partition_by": "region",
        }
    return f"{bucket.url}/scores.parquet", {"storage_options": bucket.options}


def read(address, settings):
    return pb.scan(address, storage_options=settings["storage_options"]).frame.sort("id").collect()


def calling(action, rows):
    """The rows, as a query that runs `action` while it is being scored."""
    return rows.lazy().map_batches(lambda batch: (action(), batch)[1], schema=rows.schema)


def test_modes(remote):
    address, settings = remote
    claims_model().score(OLD, address, **settings)
    with pytest.raises(pb.PlboostError, match="already exists"):
        claims_model().score(NEW, address, **settings)
    assert_frame_equal(read(*remote), scored(OLD))
    claims_model().score(NEW, address, mode="overwrite", **settings)
    assert_frame_equal(read(*remote), scored(NEW))


def test_a_failed_job_leaves_the_bucket_as_it_was(remote, bucket):
    address, settings = remote
    claims_model().score(OLD, address, **settings)
    before = bucket.keys()
    with pytest.raises(pb.PlboostError, match="division by zero"):
        claims_model().score(calling(lambda: 1 / 0, NEW), address, mode="overwrite", **settings)
    assert bucket.keys() == before
    assert_frame_equal(read(*remote), scored(OLD))


@pytest.mark.parametrize(
    ("mode", "earlier"), [("error", None), ("overwrite", OLD), ("overwrite", OLD.clear()), ("append", OLD)]
)
def test_a_job_that_is_overtaken_mixes_nothing(remote, mode, earlier):
    address, settings = remote
    is_file = address.endswith(".parquet")
    if is_file and mode == "append":
        pytest.skip("one file cannot be appended to")
    if earlier is not None:
        claims_model().score(earlier, address, **settings)
    rival = claims(30, first_id=5000)
    destination = open_destination(
        address,
        pb.scan(NEW),
        mode=mode,
        format=settings.get("format"),
        partition_by=None,
        metadata={},
        options=settings["storage_options"],
    )

    def overtaken():
        if is_file:
            return destination.publish(
                calling(lambda: claims_model().score(rival, address, mode=mode, **settings), scored(NEW))
            )
        with destination.staging(scored(NEW).schema) as stage:
            parts = stage.write(scored(NEW).lazy())
            claims_model().score(rival, address, mode=mode, **settings)
            return stage.commit(parts)

    if mode == "append" or (is_file and mode == "overwrite"):
        overtaken()
        expected = NEW if is_file else pl.concat([OLD, NEW, rival])
    else:
        with pytest.raises(pb.PlboostError, match=r"Another writer|already exists"):
            overtaken()
        expected = rival
    assert_frame_equal(read(*remote), scored(expected))


@pytest.mark.parametrize("remote", ["delta", "iceberg"], indirect=True)
def test_incremental_writes_need_no_permission_to_delete(remote, monkeypatch):
    address, settings = remote
    serve = DomainDispatcherApplication.__call__

    def forbid_deleting(server, request, respond):
        if request["REQUEST_METHOD"] == "DELETE" or request["QUERY_STRING"].startswith("delete"):
            respond("403 Forbidden", [("Content-Length", "0")])
            return [b""]
        return serve(server, request, respond)

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", forbid_deleting)
    odd, corrected = NEW.with_columns(region=pl.lit("é a/%")), OLD.head(5).with_columns(age=20.0)
    for rows, how in [
        (OLD, {"mode": "append", "job_id": "a"}),
        (OLD, {"mode": "append", "job_id": "a"}),
        (odd.with_columns(pl.col("id") + 100), {"mode": "append"}),
        (odd.with_columns(age=20.0), {"mode": "overwrite_partitions"}),
        (pl.concat([corrected, odd]), {"mode": "merge", "key": "id"}),
        (OLD.clear(), {"mode": "overwrite", "replace_where": "id BETWEEN 5 AND 9"}),
    ]:
        claims_model().score(rows, address, **settings, **how)
    assert_frame_equal(read(*remote), scored(pl.concat([corrected, OLD[10:], odd])))


@pytest.mark.parametrize("remote", ["delta", "iceberg"], indirect=True)
def test_jobs_on_other_partitions_both_land_and_on_the_same_one_the_later_fails(remote):
    address, settings = remote
    common = {"mode": "overwrite_partitions", "format": settings.get("format"), "partition_by": ("region",)}

    def overlap(slow, quick):
        slow = scored(slow)
        destination = open_destination(
            address, pb.scan(slow), metadata={}, options=settings["storage_options"], **common
        )
        destination.publish(slow.lazy(), lambda: claims_model().score(quick, address, **settings | common))

    north, south = OLD.with_columns(region=pl.lit("north")), NEW.with_columns(region=pl.lit("south"))
    overlap(north, south)
    with pytest.raises(pb.PlboostError, match="Another writer"):
        overlap(north.head(1), north.tail(2))
    assert_frame_equal(read(*remote), scored(pl.concat([north.tail(2), south])))


@pytest.mark.parametrize("largest_request", [0, 1 << 30], ids=["large", "small"])
def test_of_two_jobs_that_upload_one_new_file_one_fails(bucket, monkeypatch, largest_request):
    monkeypatch.setattr(parquet_file, "_LARGEST_SINGLE_REQUEST", largest_request)
    address, settings = f"{bucket.url}/a/scores.parquet", {"storage_options": bucket.options}
    put, rivals = S3Store.put, [OLD]

    def put_second(*arguments, **options):
        if rivals:
            claims_model().score(rivals.pop(), address, **settings)
        return put(*arguments, **options)

    monkeypatch.setattr(S3Store, "put", put_second)
    with pytest.raises(pb.PlboostError, match="already exists"):
        claims_model().score(NEW, address, **settings)
    with pytest.raises(pb.PlboostError, match="would empty"):
        claims_model().score(NEW.clear(), address, mode="overwrite", **settings)
    assert_frame_equal(read(address, settings), scored(OLD))
    assert bucket.keys() == ["a/scores.parquet"]


class VendingCatalog(SqlCatalog):
    """Gives each table that it loads the current key, which is about to expire."""

    key = "first-key"

    def load_table(self, identifier):
        table = super().load_table(identifier)
        expiry = str(int(time.time() + 30) * 1000)
        vended = {
            "s3.access-key-id": self.key,
            "s3.session-token": "dummy",
            "s3.session-token-expires-at-ms": expiry,
        }
        table.io = type(table.io)(table.io.properties | vended)
        return table


def test_a_job_outlives_the_credentials_that_its_catalog_vended(bucket, tmp_path, monkeypatch):
    properties = iceberg_properties(bucket.options) | {
        "uri": f"sqlite:///{tmp_path}/c.db",
        "warehouse": bucket.url,
    }
    catalog = VendingCatalog("lake", **properties)
    catalog.create_namespace("risk")
    catalog.create_table("risk.scores", scored(OLD).to_arrow().schema)
    table, logins, serve = catalog.load_table("risk.scores"), [], DomainDispatcherApplication.__call__

    def record(server, request, respond):
        if request["REQUEST_METHOD"] == "PUT":
            logins.append((request["PATH_INFO"], request["HTTP_AUTHORIZATION"]))
        return serve(server, request, respond)

    common = {"format": None, "partition_by": None, "metadata": {}, "options": None}
    with open_destination(table, pb.scan(OLD), mode="append", **common).staging(scored(OLD).schema) as stage:
        monkeypatch.setattr(VendingCatalog, "key", "second-key")
        monkeypatch.setattr(DomainDispatcherApplication, "__call__", record)
        stage.commit(pickle.loads(pickle.dumps(stage.write))(scored(OLD).lazy()))
    assert ["second-key" in login for path, login in logins if path.endswith(".parquet")] == [True]
    assert not any("first-key" in login for _, login in logins)
    assert_frame_equal(read(catalog.load_table("risk.scores"), {"storage_options": None}), scored(OLD))


def test_a_folder_is_refused_in_favour_of_a_table(bucket):
    with pytest.raises(pb.PlboostError, match='format="delta"'):
        claims_model().score(OLD, f"{bucket.url}/out", partition_by="region", storage_options=bucket.options)
    assert bucket.keys() == []


@pytest.mark.parametrize("path", ["in", "in/", "in/*/*.parquet", "in/**/a.parquet"])
def test_folders_and_globs_are_sources(bucket, tmp_path, path):
    for (region,), rows in OLD.partition_by("region", as_dict=True, include_key=False).items():
        bucket.put(f"in/region={region}/a.parquet", rows)
    bucket.put("in/_temporary/b.parquet", NEW)
    bucket.put("input/a.parquet", NEW)
    claims_model().score(f"{bucket.url}/{path}", tmp_path / "out.parquet", storage_options=bucket.options)
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet").sort("id"), scored(OLD))


def test_guards_hold_in_a_bucket(bucket):
    bucket.put("in/a.parquet", OLD)
    OLD.write_delta(f"{bucket.url}/table", storage_options=bucket.options)
    for source, message in [("in", "lies inside the source"), ("table/**/*.parquet", "Delta table")]:
        with pytest.raises(pb.PlboostError, match=message):
            claims_model().score(
                f"{bucket.url}/{source}", f"{bucket.url}/in/out.parquet", storage_options=bucket.options
            )


def test_a_model_is_fitted_from_and_saved_to_a_bucket_without_its_credentials(bucket):
    bucket.put("train.parquet", OLD)
    model = pb.fit(f"{bucket.url}/train.parquet", "age", n_estimators=2, storage_options=bucket.options)
    model.save(f"{bucket.url}/model.json", storage_options=bucket.options)
    saved = bucket.client.get_object(Bucket=bucket.url[5:], Key="model.json")["Body"].read().decode()
    assert SECRET not in saved
    assert (
        pb.load(f"{bucket.url}/model.json", storage_options=bucket.options)
        .predict(OLD)
        .equals(model.predict(OLD))
    )


def test_credentials_reach_no_message(bucket, capfd):
    bucket.put("a.parquet", OLD)
    source = pb.scan(f"{bucket.url}/a.parquet", storage_options=bucket.options)
    for attempt in [
        lambda: pb.load(f"{bucket.url}/absent.json", storage_options=bucket.options),
        lambda: pb.scan(f"{bucket.url}-absent/a.parquet", storage_options=bucket.options),
        lambda: claims_model().score(
            calling(lambda: int(SECRET), OLD), f"{bucket.url}/b.parquet", storage_options=bucket.options
        ),
    ]:
        with pytest.raises(pb.PlboostError) as caught:
            attempt()
        assert SECRET not in "".join(
            [*traceback.format_exception(caught.value), repr(source), *capfd.readouterr()]
        )


def test_secrets_in_urls_and_variables_are_masked(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy-token")
    text = "s3://me:pass/word@bucket/a and abfss://box@account/b?sig=abc&x=1 with dummy-token"
    assert without_secrets(text) == "s3://***@bucket/a and abfss://box@account/b?*** with ***"
