"""One login serves every step. A local S3 notes whose key signed each request, and can deny some."""

import pickle
import re
import threading
import time
from dataclasses import dataclass, field
from itertools import count

import boto3
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from lakehouse import claims, claims_model
from moto.server import DomainDispatcherApplication, create_backend_app
from polars.testing import assert_frame_equal
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io import load_file_io
from werkzeug.serving import make_server

import plboost as pb
from plboost.cluster.pieces import Cutter
from plboost.io.sources.tables import iceberg_properties
from plboost.io.storage.files import read_bytes
from plboost.io.storage.logins import vended_login

ROWS = claims(30)
_BUCKETS = count()


@dataclass
class Server:
    endpoint: str = ""
    #: Each request's method, path with query, and Authorization header.
    requests: list[tuple[str, str, str]] = field(default_factory=list)
    may_list: bool = True
    s3: object = field(default_factory=lambda: DomainDispatcherApplication(create_backend_app))

    def __call__(self, request, respond):
        path = f"{request['PATH_INFO']}?{request['QUERY_STRING']}"
        self.requests.append((request["REQUEST_METHOD"], path, request.get("HTTP_AUTHORIZATION", "")))
        if not path.startswith("/bucket") or ("list-type" in path and not self.may_list):
            respond("403 Forbidden", [("Content-Length", "0")])
            return []
        return self.s3(request, respond)

    def signers(self):
        return {re.sub(r".*Credential=([^/]*)/.*", r"\1", signature) for _, _, signature in self.requests}

    def options(self, key="dummy-given"):
        secrets = {"aws_access_key_id": key, "aws_secret_access_key": "dummy-secret"}
        return {**secrets, "aws_endpoint_url": self.endpoint, "aws_region": "us-east-1"}


@pytest.fixture(scope="module")
def running():
    server = Server()
    http = make_server("127.0.0.1", 0, server, threaded=True)
    server.endpoint = f"http://127.0.0.1:{http.server_port}"
    threading.Thread(target=http.serve_forever, daemon=True).start()
    yield server
    http.shutdown()


@pytest.fixture
def server(running, monkeypatch):
    """With an empty bucket. A step that lost its options would still come here, and show itself."""
    for name in (
        "AWS_ENDPOINT_URL",
        "AWS_METADATA_ENDPOINT",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT",
        "AZURE_MSI_ENDPOINT",
        "IDENTITY_ENDPOINT",
    ):
        monkeypatch.setenv(name, running.endpoint)
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, running.endpoint.removeprefix("http://"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("POLARS_CREDENTIAL_PROVIDER_BUILDER_CACHE_SIZE", "0")
    running.may_list, running.bucket = True, f"bucket-{next(_BUCKETS)}"
    running.url = f"s3://{running.bucket}"
    keys = {"aws_access_key_id": "dummy-setup", "aws_secret_access_key": "dummy-secret"}
    running.client = boto3.client("s3", endpoint_url=running.endpoint, region_name="us-east-1", **keys)
    running.client.create_bucket(Bucket=running.bucket)
    return running


def run_a_job(server, options):
    """A folder into a Delta table, that table into a file, and a model there and back."""
    ROWS.write_parquet(f"{server.url}/in/a.parquet", storage_options=server.options())
    server.requests.clear()
    claims_model().save(f"{server.url}/model.json", storage_options=options)
    model = pb.load(f"{server.url}/model.json", storage_options=options)
    model.score(f"{server.url}/in", f"{server.url}/table", format="delta", storage_options=options)
    model.score(f"{server.url}/table", f"{server.url}/out.parquet", name="again", storage_options=options)
    written = pb.scan(f"{server.url}/out.parquet", storage_options=options).frame.collect()
    assert_frame_equal(written.select(ROWS.columns), ROWS)


def test_every_option_that_polars_takes_is_taken(server):
    options = server.options() | {"max_retries": 1, "retry_timeout_ms": "5000", "file_cache_ttl": 0}
    options |= {"user_agent": "nightly", "retry_base_multiplier": 1.5, "azure_storage_account_name": "other"}
    options["aws_endpoint_url_s3"] = options.pop("aws_endpoint_url")
    run_a_job(server, options)
    assert server.signers() == {"dummy-given"}
    with pytest.raises(pb.PlboostError, match="max_retries must be a number"):
        pb.scan(f"{server.url}/in", storage_options=options | {"max_retries": "often"})


def test_a_profile_serves_every_step(server, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        f"[profile nightly]\nregion = us-east-1\nendpoint_url = {server.endpoint}\n"
        "aws_access_key_id = dummy-nightly\naws_secret_access_key = dummy-secret\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    options = {"aws_profile": "nightly"}
    run_a_job(server, options)
    assert server.signers() == {"dummy-nightly"}
    assert iceberg_properties(options)["s3.access-key-id"] == "dummy-nightly"


def test_the_login_that_polars_would_use_serves_every_step(server):
    def provider():
        return {"aws_access_key_id": "dummy-polars", "aws_secret_access_key": "dummy-secret"}, None

    pl.Config.set_default_credential_provider(provider)
    try:
        run_a_job(server, {"aws_endpoint_url": server.endpoint})
    finally:
        pl.Config.set_default_credential_provider("auto")
    assert server.signers() == {"dummy-polars"}


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.feather", "int96.parquet"])
def test_one_file_is_read_without_the_right_to_list(server, tmp_path, name):
    frame = ROWS.drop("region").to_pandas().assign(at=pd.Timestamp("2025-03-10"))
    getattr(frame, f"to_{name.partition('.')[2]}")(tmp_path / name)
    if name.startswith("int96"):
        pq.write_table(pq.read_table(tmp_path / name), tmp_path / name, flavor="spark", store_schema=False)
    server.client.upload_file(str(tmp_path / name), server.bucket, name)
    server.may_list = False
    rows = pb.scan(f"{server.url}/{name}", storage_options=server.options()).frame.collect()
    assert_frame_equal(rows, pb.scan(tmp_path / name).frame.collect())
    server.client.put_object_acl(Bucket=server.bucket, Key=name, ACL="public-read")
    assert_frame_equal(pb.scan(f"{server.endpoint}/{server.bucket}/{name}").frame.collect(), rows)


def test_folder_markers_are_skipped_and_an_empty_file_is_not(server):
    for marker in ["in/", "in/v=1.5/", "in/v=2.5/", "in/v=1.5/day.parquet/", "in/v=1.5/old_$folder$"]:
        server.client.put_object(Bucket=server.bucket, Key=marker)
    ROWS.write_parquet(f"{server.url}/in/v=1.5/day.parquet/0.parquet", storage_options=server.options())
    rows = pb.scan(f"{server.url}/in", storage_options=server.options()).frame.collect()
    assert_frame_equal(rows, ROWS.with_columns(v=1.5))
    server.client.put_object(Bucket=server.bucket, Key="in/v=2.5/0.parquet")
    with pytest.raises(pb.PlboostError, match=r"v=2\.5/0\.parquet"):
        pb.scan(f"{server.url}/in", storage_options=server.options()).frame.collect()


class Vending(SqlCatalog):
    """Hands out the credentials in `vended`, as a REST catalog hands out its own."""

    vended = None

    def load_table(self, identifier):
        table = super().load_table(identifier)
        table.io = load_file_io({**table.io.properties, **(Vending.vended or {})}, table.metadata_location)
        return table


@pytest.fixture
def catalog(server, tmp_path, monkeypatch):
    monkeypatch.setattr(Vending, "vended", None)
    properties = iceberg_properties(server.options("dummy-catalog"))
    with Vending(
        "lake", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=server.url, **properties
    ) as catalog:
        catalog.create_namespace("risk")
        catalog.create_table("risk.claims", ROWS.to_arrow().schema).append(ROWS.to_arrow())
        yield catalog


def expiring(key, seconds):
    return {
        "s3.access-key-id": key,
        "s3.session-token-expires-at-ms": str(int(1000 * (time.time() + seconds))),
    }


@pytest.mark.parametrize("renewed", [False, True])
def test_a_worker_reads_iceberg_with_the_tables_credentials(server, catalog, renewed):
    Vending.vended = expiring("dummy-stale", -1) if renewed else None
    piece = Cutter(None, pb.scan(catalog.load_table("risk.claims"), where="id >= 0"))._slice(5, 15, None)
    travelling = pickle.dumps(piece)
    Vending.vended = expiring("dummy-fresh", 3600) if renewed else None
    piece = pickle.loads(travelling)
    server.requests.clear()
    assert_frame_equal(piece.frame.collect(), ROWS[5:15])
    data_requests = [signature for _, path, signature in server.requests if ".parquet" in path]
    assert data_requests and all(
        f"dummy-{'fresh' if renewed else 'catalog'}" in each for each in data_requests
    )


def test_vended_credentials_are_renewed_for_the_steps_around_a_scan(server, catalog):
    Vending.vended = expiring("dummy-stale", -1)
    table = catalog.load_table("risk.claims")
    options = vended_login(table, None)
    Vending.vended = expiring("dummy-fresh", 3600)
    server.requests.clear()
    assert read_bytes(table.metadata_location, options).startswith(b"{")
    assert "dummy-stale" not in server.signers() and "dummy-fresh" in server.signers()


@pytest.mark.parametrize(
    ("location", "vended", "given", "sign"),
    [
        (
            "s3://other/t",
            {"client.access-key-id": "dummy-id", "client.secret-access-key": "dummy"},
            "endpoint",
            "dummy-id/",
        ),
        ("gs://other/t", {"gcs.oauth2.token": "dummy-token"}, "base_url", "Bearer dummy-token"),
        (
            "abfss://box@account.dfs.core.windows.net/t",
            {"adls.sas-token.account.dfs.core.windows.net": "sv=1&sig=dummy"},
            "endpoint",
            "sig=dummy",
        ),
    ],
)
def test_each_clouds_vended_credentials_reach_its_store(server, tmp_path, location, vended, given, sign):
    with SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=tmp_path.as_uri()) as catalog:
        catalog.create_namespace("risk")
        table = catalog.create_table("risk.claims", ROWS.to_arrow().schema)
    table.metadata, table.io = table.metadata.model_copy(update={"location": location}), load_file_io(vended)
    server.requests.clear()
    with pytest.raises(pb.PlboostError):  # The server notes the request, and denies it.
        read_bytes(f"{location}/file", vended_login(table, {given: server.endpoint, "max_retries": 0}))
    assert [sign in path + signature for _, path, signature in server.requests] == [True]


def test_a_lazy_scan_of_an_iceberg_table_is_not_written_over(catalog):
    table = catalog.load_table("risk.claims")
    with pytest.raises(pb.PlboostError, match="the source"):
        claims_model().score(pl.scan_iceberg(table).head(3), table, mode="overwrite", keep=["id"])
    assert catalog.load_table("risk.claims").scan().to_arrow().num_rows == 30
