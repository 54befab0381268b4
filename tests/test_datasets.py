"""The downloads, against a loopback server with synthetic files in the real layouts."""

import hashlib
import io
import os
import re
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from errno import ENOSPC
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
import rdata
from PIL import Image
from slicer_ae import InputError, __version__, load_images
from slicer_ae.data.cohorts import load_cohort
from slicer_ae.datasets import builders, cohorts, covidgr, download
from slicer_ae.datasets import xrays as xray_sets
from slicer_ae.notebook.run import Run
from slicer_ae.utils.progress import PROGRESS_VARIABLE


class Handler(SimpleHTTPRequestHandler):
    """Serves files with byte ranges, after the failures that are queued in `server.failures`."""

    def do_GET(self):
        self.server.requests.append(self.headers)
        failure = self.server.failures.pop(0) if self.server.failures else None
        path = Path(self.translate_path(self.path))
        if isinstance(failure, int) or not path.is_file():
            self.send_response(failure or 404)
            self.send_header("Retry-After", self.server.retry_after)
            return self.end_headers()
        if failure == "drop":
            return None
        content = path.read_bytes()
        etag, start = f'"{hashlib.md5(content).hexdigest()}"', 0
        if self.headers["Range"] and self.headers.get("If-Range", etag) == etag:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        self.send_response(status := 416 if start >= len(content) else 206 if start else 200)
        start = {"from zero": 0, "late start": start + 10}.get(failure, start)
        body = content[start : start + 1000 if failure == "short range" else None]
        if status == 206:
            end = start + len(body) - 1
            self.send_header("Content-Range", f"bytes {start}-{end}/{len(content)}")
        self.send_header("ETag", etag)
        if "/archive/" not in self.path:  # GitHub does not send the size of a commit's archive
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        sizes = {"truncate": max(0, int(0.9 * len(content)) - start), "advance": 2**17}
        return self.wfile.write(body[: sizes.get(failure)])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, tmp_path_factory, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path))
    server.requests, server.failures, server.retry_after = [], [], "0"
    server.url = f"http://127.0.0.1:{server.server_port}/"
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setattr(download, "RETRY_DELAY_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("SLICER_AE_MIRROR", server.url)
    monkeypatch.setattr(covidgr, "RELEASE_URL", server.url)
    monkeypatch.setattr(xray_sets, "MEDMNIST_URL", server.url)
    monkeypatch.setattr(cohorts, "UCI_URL", server.url)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def site(server, tmp_path):
    """The directory that the server serves."""
    return tmp_path


CONTENT = np.random.default_rng(0).bytes(2_000_000)


@pytest.fixture
def fetch(server, site, data_home):
    (site / "a.bin").write_bytes(CONTENT)
    return partial(download.fetch_file, server.url, "a.bin", data_home)


def test_429_is_retried_after_the_requested_delay(server, fetch, monkeypatch):
    server.failures, server.retry_after = [429, 503], "7"
    monkeypatch.setattr("urllib3.util.retry.time.sleep", (delays := []).append)
    assert fetch().read_bytes() == CONTENT and delays == [7, 7]
    agents = {request["User-Agent"] for request in server.requests}
    assert agents == {f"slicer-ae/{__version__}"}


def test_an_interrupted_transfer_is_resumed(server, fetch, data_home):
    server.failures = ["truncate"]
    assert fetch().read_bytes() == CONTENT and list_names(data_home) == ["a.bin"]
    offset = int(re.fullmatch(r"bytes=(\d+)-", server.requests[1]["Range"])[1])
    assert 0.85 * len(CONTENT) < offset <= 0.9 * len(CONTENT)


@pytest.mark.parametrize("content", [CONTENT, CONTENT[::-1]], ids=["unchanged", "changed"])
def test_a_later_call_resumes_only_an_unchanged_file(server, site, fetch, content):
    server.failures = ["truncate", 403]
    with pytest.raises(InputError, match="HTTP 403"):
        fetch()
    (site / "a.bin").write_bytes(content)
    assert fetch().read_bytes() == content and server.requests[-1]["Range"]


@pytest.mark.parametrize(
    "failures",
    [
        ["drop"],
        ["truncate", "drop", "drop"],
        ["advance"] * 8,
        ["truncate", "short range", "short range"],
        ["truncate", "from zero"],
        ["truncate", "late start"],
    ],
    ids=" ".join,
)
def test_resumed_download_is_complete_after_transfer_errors(server, fetch, failures):
    server.failures = list(failures)
    assert fetch().read_bytes() == CONTENT and not server.failures


def test_download_without_progress_stops_after_max_attempts(server, fetch):
    server.failures = ["advance", *["drop"] * 20]
    with pytest.raises(InputError, match="Could not download"):
        fetch()
    assert len(server.requests) == 1 + download.MAX_ATTEMPTS


def test_a_partial_file_that_is_already_complete_is_replaced(fetch, data_home):
    (data_home / ".a.bin.partial").write_bytes(bytes(len(CONTENT)))
    assert fetch().read_bytes() == CONTENT


def test_downloaded_files_follow_the_umask(site, data_home):
    serve_covidgr(site)
    previous = os.umask(0o002)
    try:
        load_images("covidgr", 8)
    finally:
        os.umask(previous)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in data_home.rglob("*")}
    assert modes == {(True, 0o775), (False, 0o664)}


def test_severities_are_fetched_whenever_they_are_absent(site, data_home, capsys):
    serve_covidgr(site)
    (data_home / "covidgr").mkdir()
    shutil.move(site / "COVIDGR_1.0.zip", data_home / "covidgr")
    (site / "severity.csv").rename(site / "withheld.csv")
    assert "severity" not in load_images("covidgr", 8).meta
    assert "without its severity grades" in capsys.readouterr().err
    (site / "withheld.csv").rename(site / "severity.csv")
    assert load_images("covidgr", 8).meta["severity"].count() == 2


@pytest.mark.parametrize("parent", ["", "COVIDGR_1.0/"])
def test_covidgr_is_compared_with_the_recorded_digest(site, data_home, monkeypatch, capsys, parent):
    names = sorted(serve_covidgr(site, parent))
    with zipfile.ZipFile(site / "COVIDGR_1.0.zip") as archive:
        parts = [n.encode() + hashlib.sha256(archive.read(parent + n)).digest() for n in names]
    monkeypatch.setattr(covidgr, "RECORDED_DIGEST", hashlib.sha256(b"".join(parts)).hexdigest())
    covidgr.fetch_covidgr()
    with monkeypatch.context() as patch:
        patch.delattr(Path, "read_bytes")  # a second call must not read the images
        covidgr.fetch_covidgr()
    assert "differ" not in capsys.readouterr().err
    next(data_home.rglob("P0.jpg")).write_bytes(encode_image(3))
    assert len(load_images("covidgr", 8).X) == 20
    assert capsys.readouterr().err.count("differ from the files behind the recorded results") == 1


def serve_covidgr(site, parent=""):
    names = [f"{label}/{label}{n}.jpg" for n in range(10) for label in "NP"]
    with zipfile.ZipFile(site / "COVIDGR_1.0.zip", "w") as archive:
        for n, name in enumerate(names):
            Image.new("RGB" if n % 3 else "L", (27, 25), (10 * n,) * (3 if n % 3 else 1)).save(
                file := io.BytesIO(), "JPEG"
            )
            archive.writestr(parent + name, file.getvalue())
    (site / "severity.csv").write_text("Name,Severity\nP0,NORMAL-PCR+\nP1,MILD\n")
    return names


@pytest.mark.parametrize("parent", ["", "COVIDGR_1.0/"])
def test_covidgr_without_partitions(site, parent):
    serve_covidgr(site, parent)
    run = Run(images="covidgr", image_size=8, folds=5)
    assert run.xrays.meta["severity"].dropna().tolist() == ["Normal-PCR+", "Mild"]
    assert run.image_data.y.sum() == 10 and "seeded folds" in run.image_caption
    (site / "COVIDGR_1.0.zip").unlink()
    assert len(load_images("covidgr", 8).X) == 20


def test_covidgr_with_the_papers_partitions(site):
    names = serve_covidgr(site)
    with zipfile.ZipFile(site / "CrossValidations.zip", "w") as archive:
        for run in range(25):
            for n, name in enumerate(names):
                part = ["test", "val", "train", "train", "train"][(n // 4 - run) % 5]
                archive.writestr(
                    f"COVIDGR1.05fcv{run // 5 + 1}/partition{run % 5}/{part}/{name}", ""
                )
    run = Run(images="covidgr", image_size=8, folds=5, repeats=5)
    assert len(run.image_splits) == 25 and "the paper's partitions" in run.image_caption
    tested = run.xrays.meta["file"][run.image_splits[6].test]
    assert sorted(name.split("/", 1)[1] for name in tested) == sorted(names[4:8])


def test_pneumoniamnist_is_checked_against_its_checksum(site, monkeypatch):
    arrays = {"images": np.zeros((2, 28, 28), "uint8"), "labels": np.array([[0], [1]])}
    np.savez(
        site / "pneumoniamnist.npz",
        **{f"{p}_{k}": v for p in ("train", "val", "test") for k, v in arrays.items()},
    )
    with pytest.raises(InputError, match="Could not download"):
        load_images("pneumoniamnist", 16)
    monkeypatch.setitem(
        xray_sets.MEDMNIST_MD5,
        28,
        hashlib.md5((site / "pneumoniamnist.npz").read_bytes()).hexdigest(),
    )
    xrays = load_images("pneumoniamnist", 16)
    assert (xrays.X.shape, xrays.y.tolist()) == ((6, 16, 16), ["normal", "pneumonia"] * 3)


def test_mi_complications(site):
    with zipfile.ZipFile(site / "myocardial+infarction+complications.zip", "w") as archive:
        archive.writestr("MI.data", "".join(f"1,?{',0' * 121},{death}\n" for death in (0, 3)))
    cohort = load_cohort("mi-complications")
    assert (cohort.X.shape, cohort.y.tolist()) == ((2, 94), [0, 1])


def test_404_names_the_status_url_and_destination(site, data_home):
    with pytest.raises(
        InputError, match=f"http://127.*COVIDGR_1.0.zip .HTTP 404 Not Found.*{data_home.name}"
    ):
        load_images("covidgr")


def test_an_oversized_archive_is_not_unpacked(site, data_home, monkeypatch):
    serve_covidgr(site)
    monkeypatch.setattr(download, "MAX_EXTRACTED_BYTES", 100)
    with pytest.raises(InputError, match="over the limit"):
        load_images("covidgr")
    assert [path.name for path in (data_home / "covidgr").iterdir()] == ["COVIDGR_1.0.zip"]


def encode_image(shade, kind="JPEG"):
    pixels = np.random.default_rng(shade).integers(shade, shade + 4, (12, 12, 3), "uint8")
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def make_source_paths(site, name):
    paths = [site / unquote(source) for source in builders.SOURCES[name]]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    return paths


def write_zip(path, files, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(f"repository-{path.stem}/{name}", content)


def pin_digest(monkeypatch, name, selected):
    """Pins the set to `selected`: each file's name in the set, and the bytes it comes from."""
    parts = (file.encode() + hashlib.sha256(source).digest() for file, source in selected.items())
    monkeypatch.setitem(builders.DIGESTS, name, hashlib.sha256(b"".join(parts)).hexdigest())


KERMANY = {
    "data/train/NORMAL/IM-0001-0002.jpeg": encode_image(10),
    "data/val/NORMAL/IM-0001-0001.jpeg": encode_image(20),
    "data/test/NORMAL/NORMAL2-IM-0001-0001-0002.jpeg": encode_image(30),
    "data/train/PNEUMONIA/person1_virus_1.jpeg": encode_image(40),
    "data/train/PNEUMONIA/person2_bacteria_2.jpeg": encode_image(40),
    "data/train/PNEUMONIA/person3_virus_3.jpeg": encode_image(40),
    "data/test/PNEUMONIA/person4_virus_4.jpeg": encode_image(50),
    "data/test/PNEUMONIA/person5_virus_5.jpeg": encode_image(60),
    "data/notes.txt": b"",
}
# By their ids' hashes, the pneumonia patients come in the order 2, 1, 3, 4 and 5.
SELECTED = {
    "NORMAL/NORMAL2-IM-0001-0001-0002.jpeg": encode_image(30),
    "NORMAL/IM-0001-0001.jpeg": encode_image(20),
    "PNEUMONIA/person2_bacteria_2.jpeg": encode_image(40),
    "PNEUMONIA/person4_virus_4.jpeg": encode_image(50),
}


@pytest.fixture
def kermany(site, monkeypatch):
    """The make_source_paths archive, of which two images a class are to be selected."""
    write_zip(path := make_source_paths(site, "kermany-pneumonia")[0], KERMANY)
    monkeypatch.setattr(builders, "PATIENTS_PER_CLASS", 2)
    pin_digest(monkeypatch, "kermany-pneumonia", SELECTED)
    return path


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_kermany_is_built_once_and_its_archive_removed(kermany, data_home):
    assert load_images("kermany-pneumonia", 8).y.tolist() == ["NORMAL"] * 2 + ["PNEUMONIA"] * 2
    assert read_files(data_home / "kermany-pneumonia") == SELECTED
    assert list_names(data_home) == ["kermany-pneumonia"]
    kermany.unlink()
    assert len(load_images("kermany-pneumonia", 8).X) == 4


def test_the_digest_ignores_the_archives_bytes(kermany, data_home):
    write_zip(kermany, dict(reversed(KERMANY.items())) | {"new.md": b""}, zipfile.ZIP_DEFLATED)
    (data_home / "kermany-pneumonia").mkdir()  # an empty directory is no set
    assert read_files(builders.build_dataset("kermany-pneumonia")) == SELECTED


def test_nih_has_as_many_of_each_label_in_each_view(site, monkeypatch):
    images, entries = make_source_paths(site, "nih-pneumonia")
    parents = ["No_findings"] * 4 + ["Pneumonia"] * 3 + ["Covid-19"]
    names = [f"{n:08}_000.png" for n in range(8)]
    sources = [encode_image(20 * n, "PNG") for n in range(8)]
    files = {f"X-Ray Image DataSet/{parents[n]}/{names[n]}": sources[n] for n in range(7, -1, -1)}
    write_zip(images, files)
    table = {"Image Index": names, "Patient ID": range(8), "Patient Age": range(50, 58)}
    table |= {"Patient Gender": "F", "View Position": ["AP"] * 3 + ["PA", "AP"] + ["PA"] * 3}
    pd.DataFrame(table).to_csv(entries, index=False)
    # With its seed, pandas draws the last of three, and the last of two.
    expected = {2: ("N", "AP"), 3: ("N", "PA"), 4: ("P", "AP"), 6: ("P", "PA")}
    selected, labels = {}, "file,label,patient,view,age,sex\n"
    for n, (label, view) in expected.items():
        selected[file := f"{label}/{n:08}_000.jpg"] = sources[n]
        labels += f"{file},{label},{n},{view},{50 + n},F\n"
    pin_digest(monkeypatch, "nih-pneumonia", selected | {"labels.csv": labels.encode()})
    xrays = load_images("nih-pneumonia", 8)
    assert xrays.meta["file"].tolist() == list(selected)
    assert xrays.X.mean(axis=(1, 2)) == pytest.approx([20 * n + 1.5 for n in expected], abs=1)
    with Image.open(builders.build_dataset("nih-pneumonia") / file) as image:
        assert (image.format, image.mode, image.size) == ("JPEG", "L", (512, 512))


def test_covild_joins_the_visit_at_six_months(site, monkeypatch):
    acute = pd.DataFrame({"ID": [*"cab"], "cough_V0": ["yes", "no", "no"], "cough_V1": "no"})
    visits = {"ID": [*"abcc"], "time_months": [6.0, 3.0, 3.0, 6.0]}
    visits |= {"dyspnoe": [0.0, 1.0, 0.0, 1.0], "GI_sympt": 0.0, "CT_findings": 1.0}
    study = {"mod_tbl": acute, "long_data": pd.DataFrame(visits)}
    rdata.write_rda(make_source_paths(site, "covild")[0], {"cov_data": study})
    rows = b"cough_V0,dyspnoe_V3,GI_sympt_V3\nyes,1.0,0.0\nno,0.0,0.0\nno,,\n"
    pin_digest(monkeypatch, "covild", {"covild.csv": rows})
    cohort = load_cohort("covild")
    assert (list(cohort.X), cohort.y.tolist(), cohort.unlabelled_count) == (["cough_V0"], [1, 0], 1)


@pytest.mark.parametrize("failure", ["absent", "not a zip", "another image"])
def test_a_bad_source_names_its_url_and_destination(kermany, data_home, failure):
    good = kermany.rename(kermany.with_name("good.zip"))
    if failure == "not a zip":
        kermany.write_text("<html>Please sign in</html>")
    if failure == "another image":
        write_zip(kermany, KERMANY | {"data/val/NORMAL/IM-0001-0001.jpeg": encode_image(21)})
    destination = data_home / "kermany-pneumonia-download" / kermany.name
    message = (
        f"(?s)http.*/{builders.SOURCES['kermany-pneumonia'][0]}.* as {re.escape(str(destination))}"
    )
    with pytest.raises(InputError, match=message):
        load_images("kermany-pneumonia", 8)
    assert list_names(data_home) == [destination.parent.name]
    shutil.copy(good, destination)
    assert read_files(builders.build_dataset("kermany-pneumonia")) == SELECTED


@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [(KeyboardInterrupt("Stop"), KeyboardInterrupt), (OSError(ENOSPC, "Stop"), InputError)],
)
def test_a_stopped_build_leaves_only_its_download(
    kermany, data_home, monkeypatch, failure, expected_error
):
    def interrupt_build(*paths):
        yield next(builders._build_kermany(*paths))
        raise failure

    with monkeypatch.context() as patch, pytest.raises(expected_error, match="Stop"):
        patch.setitem(builders._BUILDERS, "kermany-pneumonia", interrupt_build)
        load_images("kermany-pneumonia", 8)
    assert list_names(data_home) == ["kermany-pneumonia-download"]
    kermany.unlink()
    assert read_files(builders.build_dataset("kermany-pneumonia")) == SELECTED


@pytest.mark.parametrize("files_written", [0, 1])
def test_a_build_uses_the_result_of_a_concurrent_build(
    kermany, data_home, monkeypatch, files_written
):
    def build_concurrently(*paths):
        monkeypatch.setitem(builders._BUILDERS, "kermany-pneumonia", builders._build_kermany)
        files = builders._build_kermany(*paths)
        yield from [next(files) for _ in range(files_written)]
        builders.build_dataset("kermany-pneumonia")
        yield from files

    monkeypatch.setitem(builders._BUILDERS, "kermany-pneumonia", build_concurrently)
    assert read_files(builders.build_dataset("kermany-pneumonia")) == SELECTED
    assert list_names(data_home) == ["kermany-pneumonia"]


def test_concurrent_builds_agree(kermany):
    with ThreadPoolExecutor(4) as pool:
        sets = pool.map(
            lambda name: read_files(builders.build_dataset(name)), ["kermany-pneumonia"] * 4
        )
    assert list(sets) == [SELECTED] * 4


def test_a_download_of_unknown_size_shows_progress(kermany, monkeypatch):
    monkeypatch.setenv(PROGRESS_VARIABLE, "1")
    monkeypatch.setattr("sys.__stderr__", terminal := io.StringIO())
    terminal.isatty = lambda: True
    monkeypatch.setattr(
        download, "make_progress_bar", partial(download.make_progress_bar, mininterval=0)
    )
    builders.build_dataset("kermany-pneumonia")
    assert f"{kermany.stat().st_size / 1000:.2f}kB" in terminal.getvalue()


@pytest.mark.parametrize("size", [16, 128])  # with and without resizing
def test_editing_loaded_phantoms_does_not_change_the_next_load(size):
    pixels = load_images("phantoms", size).X
    expected = pixels.copy()
    pixels[:] = 0
    np.testing.assert_array_equal(load_images("phantoms", size).X, expected)


def test_nhefs_follows_its_codebook():
    from causaldata import nhefs_codebook

    X, codebook = load_cohort("nhefs").X, nhefs_codebook.load_pandas().data
    descriptions = dict(codebook.replace("bithcontrol", "birthcontrol").to_numpy())
    codes = {n: re.search(r"(\d): ?(MISSING|Unknown)", str(descriptions.get(n))) for n in X}
    assert sum(map(bool, codes.values())) == 9
    for name, match in codes.items():
        assert not match or int(match[1]) not in X[name].astype(float).to_numpy(), name
    assert X["diabetes"].isna().sum() == 773
    assert set(X[["marital", "birthplace", "alcoholtype"]].dtypes.map(str)) == {"category"}
