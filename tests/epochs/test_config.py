import importlib
import traceback

import fsspec
import pytest
import yaml
from fsspec.implementations.memory import MemoryFileSystem

from profnb import ProfnbError, ProfnbWarning
from profnb.epochs import ArchiveDataParser, Dataset, EpochError, GlobalShuffler, LocalShuffler, Source
from tests.epochs.feed import CONFIG, B, ids, ids_of, write_slice

PASSWORD = "hunter2xyz"
IO = f"""
io:
  file_systems:
    afs:
      class: HadoopFileSystem
      buffer_size: 1024000
      hdfs_command: hadoop fs -D ugi=alice,{PASSWORD}
      ugis:
        'default': 'bob,{PASSWORD}'
        'name:9902': alice,{PASSWORD}
    default: {{class: LocalFileSystem}}
"""


@pytest.fixture
def load(tmp_path):
    def load(text=CONFIG, encoding="utf-8", **options):
        (tmp_path / "feed.yaml").write_bytes(text.encode(encoding))
        return Dataset.from_yaml(tmp_path / "feed.yaml", retry_seconds=0.001, **options)

    return load


def changed(old, new):
    assert old in CONFIG
    return CONFIG.replace(old, new)


def fill(tmp_path):
    for root in ("web", "app"):
        for start in range(B, B + 900, 300):
            write_slice(tmp_path / root, start)


SAME = {
    "as written": CONFIG,
    "correct spellings": changed("spit", "split").replace("formater", "formatter"),
    "roots in one string": changed("[./web, ./app]", "./web ./app"),
    "letter case": changed("prefetch_num", "Prefetch-Num").replace("LocalShuffler", "localshuffler"),
    "quoted numbers": changed("900 ", "'900' ").replace("300", "300.0").replace("28800", "28_800"),
    "classes without a mapping": changed("{class: LineDataParser}", "LineDataParser"),
    "Windows": "\ufeff" + CONFIG.replace("\n", "\r\n"),
    "other sections and keys": CONFIG + "      batch_size: 32\nexecutor: [{name: join}]\nx: 1\nx: 2\n" + IO,
    "anchors": "shared: &shared {done_file: _DONE}\n" + changed("done_file: _DONE", "<<: *shared"),
    "optional keys": CONFIG + "      max_package_size: 256\n      finish_msg_type: 4\n      buffer_size: 1024\n",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_config_as_people_write_it(load, tmp_path, text):
    fill(tmp_path)
    with load(text) as data:
        source = data["clicks"].source
        assert (source.prefetch, source.prefix, source.shuffler) == (3, "part", LocalShuffler())
        assert data["clicks"].epoch_data_path(B) == [
            f"{tmp_path}/{root}/20190813/{time}" for root in ("web", "app") for time in ("0000", "0005", "0010")
        ]
        assert sorted(ids_of(data.wait(B, 20)["clicks"])) == sorted(ids(B, B + 300, B + 600) * 2)


def test_older_files_and_other_classes(load):
    assert load(changed("      shuffler: {class: LocalShuffler}\n", ""))["clicks"].source.shuffler is None
    text = changed("Local", "Global").replace("LineDataParser", "ArchiveDataParse")
    source = load(text + "      shuffle_key_func: NUMERIC\n      max_concurrent_num: 2\n")["clicks"].source
    assert (source.shuffler, type(source.parser), source.threads) == (GlobalShuffler("NUMERIC"), ArchiveDataParser, 2)
    hourly = changed("Timely", "Hourly").replace("  train_time_interval: 900 ", "").replace("time_zone_s", "#")
    assert load(hourly).schedule.label(B) == "20190812 delta-16"
    assert load(changed(": part", ": 010"))["clicks"].source.prefix == "010"
    assert load(encoding="utf-16").schedule.epoch_seconds == 900
    assert Dataset.from_dict(yaml.safe_load(CONFIG))["clicks"].epoch_data_path(B)[0] == "./web/20190813/0000"


WRONG = {
    "epoch.train_time_interval must be a multiple of 60": changed("900 ", "90 "),
    "epoch.time_zone_seconds must be .* not '8'": changed("28800", "8"),
    "epoch.epoch_class must be one of": changed("TimelyEpoch", "Daily"),
    "clicks.prefetch_num must be a whole number from 1": changed("num: 3", "num: 0"),
    "clicks.data_spit_interval must be .* not '5m'": changed("300", "5m"),
    "clicks.data_split_interval must be": changed("spit_interval: 300", "split_interval: -1"),
    "data_spit_interval is given twice": CONFIG + "      data_split_interval: 600\n",
    "done_file is given twice": CONFIG + "      done_file: _OK\n",
    "clicks.done_file is missing": changed("      done_file: _DONE\n", ""),
    "clicks.root_path must be": changed("[./web, ./app]", "[]"),
    "data_path_formater has the unknown field %Q": changed("%H%M", "%Q"),
    "data_path_formater must hold a time": changed("%Y%m%d/%H%M", "yyyyMMdd"),
    "line 12.*needs quotes": changed("'%Y%m%d/%H%M'", "%Y%m%d/%H%M"),
    "clicks.parser is 'Mine'.*parsers=": changed("LineDataParser", "Mine"),
    "clicks.shuffler must be one of": changed("LocalShuffler", "Riffle"),
    "clicks.shuffler.class is missing": changed("{class: LocalShuffler}", "{kind: LocalShuffler}"),
    "clicks.data_reader must be one of": changed("LineDataReader", "Parquet"),
    "filename_prefx is not a key. Did you mean filename_prefix": changed("prefix", "prefx"),
    "time_zone_second is not a key": changed("seconds", "second"),
    "dataset is missing": CONFIG.partition("dataset")[0],
    "must be a mapping": "",
    "no tab": changed("  epoch_class", "\tepoch_class"),
    "line 2: .*no-break space": changed("epoch_class: ", "epoch_class:\u00a0"),
    "Markdown fence": f"```yaml\n{CONFIG}```",
    "nests deeper": "a: " + "[" * 5000,
    "expands": "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)),
    "larger than": "#" * (5 << 20),
}


@pytest.mark.parametrize("message, text", WRONG.items(), ids=WRONG)
def test_a_wrong_key_or_value_is_named(load, message, text):
    with pytest.raises(ProfnbError, match=rf"feed\.yaml: .*{message}"):
        load(text)


def test_keys_that_the_feed_trainer_ignores_are_ignored_with_a_warning(load):
    with pytest.warns(ProfnbWarning, match="file_prefix is not a key"):
        assert load(changed("filename_prefix", "file_prefix"))["clicks"].source.prefix == ""
    with pytest.warns(ProfnbWarning, match="one level up"):
        data = load(changed("LocalShuffler", "GlobalShuffler, shuffle_key_func: HASH"))
    assert data["clicks"].source.shuffler.key == "RANDOM"


def test_wrong_arguments(load, tmp_path):
    for options, message in [({"rank": 2, "world_size": 2}, "rank must"), ({"worldsize": 2}, "mean world_size")]:
        with pytest.raises(ProfnbError, match=message):
            load(**options)
    with pytest.raises(ProfnbError, match="The sources are: clicks"):
        load()["click"]
    with pytest.raises(ProfnbError, match=r"nowhere\.yaml"):
        Dataset.from_yaml(tmp_path / "nowhere.yaml")
    with pytest.warns(ProfnbWarning, match="'click', which is neither"):
        load(parsers={"click": int})
    with pytest.warns(ProfnbWarning, match="listed twice"):
        assert len(Source([tmp_path, f"{tmp_path}/"], 300).roots) == 1


def test_relative_roots_are_found_from_the_config_or_the_working_directory(load, tmp_path, monkeypatch):
    fill(tmp_path / "job")
    monkeypatch.chdir(tmp_path / "job")
    with load() as data:
        monkeypatch.chdir("/")
        assert len(data.wait(B, 20)["clicks"]) == 18
    monkeypatch.chdir(tmp_path / "job")
    fill(tmp_path)
    with pytest.raises(ProfnbError, match=r"under both.*base_dir"):
        load()
    assert load(base_dir=tmp_path)["clicks"].epoch_data_path(B)[0].startswith(f"{tmp_path}/web")


def test_nothing_in_a_config_is_executed(load, tmp_path):
    fill(tmp_path)
    touch = f"touch {tmp_path}/ran"
    with pytest.raises(ProfnbError, match=r"line 19.*not loaded"):
        load(CONFIG + f"x: !!python/object/apply:os.system ['{touch}']")
    with load(changed("cat", touch)) as data:
        assert data.status()["state"].tolist() == ["complete"]
        with pytest.raises(EpochError, match=r"pipeline_cmd names a command.*converters="):
            data.wait(B, 20)
    with load(changed("cat", touch), converters={"clicks": bytes.upper}, parsers={"clicks": str.split}) as data:
        assert {record[1] for record in data.wait(B, 20)["clicks"]} == {"X"}
    assert load(changed("./web", f"'$({touch})'")).slices()["state"].tolist() == ["missing"] * 3 + ["done"] * 3
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def drivers(monkeypatch):
    """Stand-ins in memory for the HDFS driver, and for one that fails with its password in the message."""
    calls = []

    class Hdfs(MemoryFileSystem):
        cachable = False

        def __init__(self, **options):
            calls.append(options)
            super().__init__()

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.replace("hdfs://", ""))

    class Leaky(MemoryFileSystem):
        def ls(self, path, **_):
            raise PermissionError(f"login with {PASSWORD} refused")

    registry = importlib.import_module("fsspec.registry")._registry
    monkeypatch.setitem(registry, "hdfs", Hdfs)
    monkeypatch.setitem(registry, "leaky", Leaky)
    yield calls
    MemoryFileSystem.store.clear()


def test_hadoop_paths_go_to_the_hdfs_driver_with_the_user(load, drivers):
    for start in ("0000", "0005", "0010"):
        for root in ("/name:9902/web", "/app"):
            files = {f"{root}/20190813/{start}/part-0": b"a 1\n", f"{root}/20190813/{start}/_DONE": b""}
            fsspec.filesystem("memory").pipe(files)
    with load(changed("[./web, ./app]", "afs://name:9902/web afs:/app") + IO) as data:
        assert data["clicks"].epoch_data_path(B)[0] == "afs://name:9902/web/20190813/0000"
        assert len(data.wait(B, 20)["clicks"]) == 6
        assert data.status()["done"].tolist() == [6]
    assert {options["user"] for options in drivers} == {"alice", "bob"}


def test_passwords_appear_nowhere(load, drivers, tmp_path, caplog):
    data = load(changed("[./web, ./app]", f"['leaky://me:{PASSWORD}@host/web']") + IO, log=tmp_path / "log.jsonl")
    with pytest.raises(EpochError, match=r"login with \*\*\* refused") as failure:
        data.wait(B, 20)
    failures = [failure]
    for broken in (f"'bob,{PASSWORD}", f"*{PASSWORD}", f"!{PASSWORD} x", f"bob: {PASSWORD}: x", f'"\\{PASSWORD}"'):
        with pytest.raises(ProfnbError, match="line") as failure:
            load(CONFIG + IO.replace(f"'bob,{PASSWORD}'", broken))
        failures.append(failure)
    shown = [data, data["clicks"], data["clicks"].source, data["clicks"].epoch_data_path(B), caplog.text]
    shown += [frame.to_csv() for frame in (data.events(), data.slices(B, B + 900), data.status(B, B + 900))]
    shown += [(tmp_path / "log.jsonl").read_text(), *(traceback.format_exception(each.value) for each in failures)]
    assert PASSWORD not in repr(shown)


def test_a_missing_driver_is_named():
    with Dataset({"s": Source("nosuchfs://bucket", 300)}, 300) as data, pytest.raises(EpochError, match="driver"):
        data.pre_detect_data(B)
