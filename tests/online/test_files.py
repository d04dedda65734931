import json
import shutil
import socket
import stat
import uuid

import pyarrow as pa
import pyarrow.fs
import pytest
from deltalake import CommitProperties, DeltaTable, write_deltalake
from moto.server import ThreadedMotoServer

from alsolike import InputError, online
from alsolike.config.online_config import OnlineConfig
from alsolike.io.delta.notes import note_at
from alsolike.online.files import ArrowFiles
from helpers import fit, log_of, random_events, tasteful_log
from online_helpers import save

SECRET = "not-for-any-log-51c2"
ODD_NAMES = ["a b", "a%20b", "50%", "a#b", "a?b", "12:00", "é+[ü]*"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model, and a table that was restored to its first commit."""
    folder, log = tmp_path_factory.mktemp("saved"), tasteful_log()
    save(folder, log, fit(log, "cooccurrence"))
    for run in ("first", "second"):
        note = CommitProperties(custom_metadata={"userMetadata": json.dumps({"run": run})})
        write_deltalake(folder / "table", pa.table({"run": [run]}), mode="overwrite", commit_properties=note)
    DeltaTable(folder / "table").restore(0)
    return folder


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


class Bucket:
    def __init__(self, endpoint):
        self.name = uuid.uuid4().hex
        keys = {"access_key": "tests", "secret_key": SECRET, "region": "us-east-1"}
        self.store = pyarrow.fs.S3FileSystem(**keys, endpoint_override=endpoint, allow_bucket_creation=True)
        self.store.create_dir(self.name)

    def upload(self, folder, name="out"):
        self.store.delete_dir_contents(f"{self.name}/{name}", missing_dir_ok=True)
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            with self.store.open_output_stream(f"{self.name}/{name}/{path.relative_to(folder)}") as file:
                file.write(path.read_bytes())
        return f"s3a://{self.name}/{name}"


@pytest.fixture
def bucket(endpoint, tmp_path, monkeypatch):
    variables = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "us-east-1"}
    variables |= {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (variables | {"XDG_CACHE_HOME": str(tmp_path / "the cache")}).items():
        monkeypatch.setenv(name, value)
    return Bucket(endpoint)


def copies(tmp_path):
    found = tmp_path.glob("the cache/alsolike/online/*/_alsolike/**/*")
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in found if path.is_file()}


def assert_same(place, saved):
    assert online.load(place).recommend("3") == online.load(saved).recommend("3") != online.load(saved).recommend()
    commits = ArrowFiles(str(place)).commits("table")
    history = DeltaTable(saved / "table").history()
    assert [(each.version, each.time) for each in commits] == [(c["version"], c["timestamp"] * 1000) for c in history]
    assert note_at(commits)["run"] == "first"


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_local_paths(name, saved, tmp_path, monkeypatch):
    folder = shutil.copytree(saved, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    for place in (folder, name, f"./{name}/", f"file:{folder}", f"file://localhost{folder}", folder.as_uri()):
        assert_same(place, saved)


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_keys(name, saved, bucket):
    assert_same(bucket.upload(saved, name).replace(f"/{name}", f"//{name}/"), saved)


def test_a_damaged_commit_is_named(saved, tmp_path):
    (commit := max(shutil.copytree(saved, tmp_path / "out").glob("table/_delta_log/*.json"))).write_text('{"commitI')
    with pytest.raises(InputError, match=f"{commit.name} is damaged"):
        ArrowFiles(str(tmp_path / "out")).commits("table")


def test_private_copies_are_reused_until_a_new_model_replaces_them(saved, bucket, tmp_path):
    model, first = online.load(url := bucket.upload(saved)), copies(tmp_path)
    (cache,) = tmp_path.glob("the cache/alsolike/online/*")
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    online.load(url)
    assert copies(tmp_path) == first != {}
    assert model.latest() is model

    log = log_of(random_events(1))
    save(tmp_path / "new", log, fit(log, "popular"))
    bucket.upload(tmp_path / "new")
    assert {row.source for row in model.latest().recommend("3")} == {"popular"}
    assert not copies(tmp_path).keys() & first.keys()
    assert model.recommend("3") == online.load(saved).recommend("3")


def test_a_damaged_copy_is_downloaded_again(saved, bucket, tmp_path):
    online.load(url := bucket.upload(saved))
    (copy,) = (path for path in copies(tmp_path) if path.name == "model.bin")
    copy.unlink()
    copy.write_bytes(b"damaged")
    with pytest.raises(InputError, match="damaged"):
        online.load(url)
    assert_same(url, saved)


def test_a_store_that_cannot_be_read_gets_one_message(saved, bucket, tmp_path, monkeypatch):
    url = bucket.upload(saved)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for place, options, message in [
            (url, {"aws_endpoint_url": f"http://127.0.0.1:{closed.getsockname()[1]}"}, "cannot be read.*AWS_ENDPOINT"),
            (url, {"key": SECRET}, "has no key 'KEY'"),
            (url, {"AWS_ACCESS_KEY_ID": "AKIAWITHOUTSECRET"}, "both access_key and secret_key"),
            (url.replace("//", f"//tests:{SECRET}@"), {}, "is not like s3://bucket/folder"),
            ("s3://", {}, "is not like s3://bucket/folder"),
            ("s3://missing/out", {}, "no bucket 'missing'"),
            (f"{url}-other", {}, "Nothing is published"),
            ("hdfs:///out", {}, "without Java"),
        ]:
            with pytest.raises(InputError, match=message) as refusal:
                online.load(place, options)
            assert SECRET not in str(refusal.value)
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(InputError, match="Set XDG_CACHE_HOME"):
        online.load(url)


def test_the_configs_settings_for_s3():
    s3a = {"access.key": "all", "bucket.shop.access.key": "shop", "bucket.other.secret.key": "other", "secret.key": 12}
    s3a |= {"endpoint": "store:9000", "bucket.shop.connection.ssl.enabled": False, "session.token": ""}
    spark = {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}
    assert OnlineConfig(output="s3a://shop/out", spark=spark).storage_options == {
        "AWS_ACCESS_KEY_ID": "shop",
        "AWS_SECRET_ACCESS_KEY": "12",
        "AWS_ENDPOINT_URL": "http://store:9000",
    }
    assert OnlineConfig(output="s3a://lake", spark=spark).storage_options["AWS_ENDPOINT_URL"] == "https://store:9000"
