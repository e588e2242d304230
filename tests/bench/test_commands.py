import csv
import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from preheat.bench.comparison import compare_results
from preheat.bench.report import comparison_report
from preheat.bench.spreadsheet import as_csv
from preheat.cli.main import run
from tests import standin
from tests.bench.replies import whole
from tests.bench.results import result
from tests.lab.harness.command import executable

SMALL = ("--concurrency", "1,2", "--input-len", "8", "--output-len", "4", "--requests", "2")
HOSTILE = "=1+1 <script>alert(1)</script> [bold] $\\frac$"


@pytest.fixture(scope="module")
def url():
    with standin.running() as url:
        yield url


@pytest.fixture
def preheat(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREHEAT_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PREHEAT_CLUSTER", raising=False)

    def command(*words):
        code = run(list(words))
        return code, *capsys.readouterr()

    return command


def tags_of(page):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    return tags


def test_a_url_is_measured_and_exported(preheat, url, tmp_path):
    files = ("--csv", "out.csv", "--html", "out.html")
    code, out, _ = preheat(
        "bench", "--url", url + "/v1/", *SMALL, "--set", "goodput.e2e_ms=1e6", "--json", *files
    )
    points = json.loads(out)["points"]
    assert (code, [(one["concurrency"], one["completed"], one["failed"]) for one in points]) == (
        0,
        [(1, 2, 0), (2, 2, 0)],
    )
    assert all(
        set(points[0][time]) == {"mean", "p50", "p90", "p99"} for time in ("ttft_ms", "tpot_ms", "itl_ms")
    )
    assert points[0]["goodput_per_s"] == points[0]["requests_per_s"]
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [float(row["ttft_ms_p50"]) for row in rows] == [point["ttft_ms"]["p50"] for point in points]
    sources = [keys["src"] for _, keys in tags_of((tmp_path / "out.html").read_text()) if "src" in keys]
    assert [source[:22] for source in sources] == ["data:image/png;base64,"]


def test_measuring_a_url_does_not_import_prefect(url):
    script = (
        "import sys; from preheat.cli.main import run; run(sys.argv[1:]); sys.exit('prefect' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, "bench", "--url", url, *SMALL], capture_output=True)
    assert (done.returncode, b"8 in, 4 out" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--concurrency", "0"], "concurrency"),
        (["--concurrency", "1,,x"], "concurrency"),
        (["--input-len", "-5"], "input_len"),
        (["--input-len", "10000000"], "no point of the workload fits"),
        (["--requests", "0"], "requests"),
        (["--set", "sede=1"], "seed"),
        (["--set", "seed"], "KEY=VALUE"),
        (["--tool", "engine"], "cannot measure a bare URL"),
        (["--csv", "nowhere/out.csv"], "there is no folder nowhere"),
        (["--csv", "same", "--html", "same"], "the same file"),
        (["svc"], "either SERVICE"),
    ],
)
def test_bad_options_are_refused_by_name(preheat, url, words, message):
    code, _, err = preheat("bench", "--url", url, *words)
    assert code == 2 and message in err


@pytest.mark.parametrize(
    "bad", ["ftp://127.0.0.1", "http://127.0.0.1:port", "", "http://me:marker@127.0.0.1"]
)
def test_a_bad_url_is_refused_without_showing_its_password(preheat, bad):
    code, _, err = preheat("bench", "--url", bad)
    assert code == 2 and "--url" in err and "marker" not in err


def test_a_server_that_is_down_or_lacks_the_model_says_so(preheat, url):
    code, _, err = preheat("bench", "--url", f"127.0.0.1:{standin.free_port()}")
    assert code == 1 and "connection refused" in err
    code, _, err = preheat("bench", "--url", url, "--model", "other")
    assert code == 1 and "`other` does not exist" in err


def test_one_of_several_models_must_be_chosen(preheat, scripted):
    listing = scripted(lambda *_: [whole(200, {"data": [{"id": "one"}, {"id": "two"}]})])
    code, _, err = preheat("bench", "--url", listing)
    assert code == 2 and "one, two" in err


def test_a_key_that_the_server_echoes_is_not_shown(preheat, scripted, monkeypatch):
    monkeypatch.setenv("PREHEAT_API_KEY", "marker-key")
    echo = scripted(lambda *_: [whole(401, {"error": "marker-key is wrong"})])
    code, out, err = preheat("bench", "--url", echo, "--model", "m", "--json")
    assert code == 1 and "is wrong" in err and "marker-key" not in out + err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_two_result_files_are_compared_without_a_cluster(preheat, tmp_path, encoding):
    a = result(subject={"flags": {"--max-num-seqs": "8", "--dtype": "auto"}})
    b = result(0.2, 0.04, subject={"flags": {"--max-num-seqs": HOSTILE, "--dtype": "auto"}})
    for name, side in (("a.json", a), ("b.json", b)):
        (tmp_path / name).write_text(side.model_dump_json(), encoding)
    code, out, _ = preheat("compare", "a.json", "b.json")
    assert code == 0 and "-50.0%" in out and HOSTILE in out and "--dtype" not in out
    document = json.loads(preheat("compare", "a.json", "b.json", "--json")[1])
    assert document["labels"]["a"] == "max-num-seqs 8" and document["a"]["points"] and document["b"]["points"]


def test_a_label_is_not_read_as_markup(preheat, tmp_path):
    for name, model in (("a.json", "[bold]x"), ("b.json", "[red]y")):
        (tmp_path / name).write_text(result(subject={"model": model}).model_dump_json())
    heads = [line for line in preheat("compare", "a.json", "b.json")[1].splitlines() if "change" in line]
    assert [line.split() for line in heads] == [["figure", "[bold]x", "[red]y", "change"]] * 2


def test_every_report_names_the_dataset(preheat, url, tmp_path):
    files = ("--csv", "out.csv", "--html", "out.html")
    code, out, _ = preheat("bench", "--url", url, *SMALL, "--dataset", "text", *files)
    assert code == 0 and "Dataset: text" in out and "the text dataset" in (tmp_path / "out.html").read_text()
    assert [row[-1] for row in csv.reader((tmp_path / "out.csv").read_text().splitlines())] == [
        "dataset",
        "text",
        "text",
    ]


@pytest.mark.parametrize("text", ["", "{", "[]", '{"points": 3}', "\udcff"])
def test_a_file_that_is_not_a_result_is_named(preheat, tmp_path, text):
    (tmp_path / "a.json").write_text(text, errors="surrogateescape")
    code, _, err = preheat("compare", "a.json", "a.json")
    assert code == 2 and "a.json is not a benchmark result" in err


def test_users_text_stays_text_in_a_spreadsheet_and_a_page():
    hostile = result(subject={"service": HOSTILE, "model": "\t@x", "flags": {"--flag": HOSTILE}})
    row = next(csv.DictReader(as_csv([hostile]).splitlines()))
    assert (row["service"], row["model"], row["flags"][:7]) == ("'" + HOSTILE, "'\t@x", "'--flag")
    page = comparison_report(compare_results(result(), hostile), [result(), hostile])
    assert "script" not in dict(tags_of(page)) and "&lt;script&gt;" in page


def test_a_low_hard_limit_on_files_spreads_the_streams_over_processes(url):
    limited = ["sh", "-c", 'ulimit -n 128 && exec "$@"', "sh", executable(), "bench", "--url", url, "--json"]
    options = ["--concurrency", "200", "--requests", "300", "--input-len", "8", "--output-len", "2"]
    point = json.loads(subprocess.run([*limited, *options], capture_output=True).stdout)["points"][0]
    assert (point["completed"], point["failed"], point["client"]["processes"]) == (300, 0, 4)
