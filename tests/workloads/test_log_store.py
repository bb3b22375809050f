"""Kept logs, from a reader's pieces to the store and back. tests/node has the real kubelet."""

import gzip
import socket
import tracemalloc
import uuid
from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from gpu.actions.workloads.logs import append_to_log, close_log
from gpu.controllers.logs.store import sync_log_store
from gpu.controllers.periodic import retention
from gpu.models import LogSegment, Run, WorkerLog, Workload
from gpu.rules.workloads.log_segments import Segment, not_yet_saved
from gpu.rules.workloads.logs import LOG_DELETED, LogCursor, Piece, text_of
from gpu.selectors.catalog.attention import needs_attention
from gpu.selectors.workloads.kept_logs import LogTextWriter, find_kept_log
from gpu.selectors.workloads.logs import STORE_IS_DOWN
from portal import environment, storage
from portal.sandbox.processes.ports import LOOPBACK


class Job:
    """A job whose log is written here as its readers would write it."""

    def __init__(self, cast):
        self.cast, self.workload = cast, cast.launch()
        self.run = Run.objects.filter(workload=self.workload)
        self.log, self.cursor = WorkerLog.objects.create(run=self.run.get(), worker=0), LogCursor()

    def print(self, *lines, container="first", **options):
        pieces = [Piece(self.cursor.at + n, line) for n, line in enumerate(lines, start=1)]
        append_to_log(self.log.pk, container, self.cursor, pieces, **options)
        self.cursor = self.cursor.after(pieces)

    def end(self, days_ago=0, *, closed=True, **fields):
        if closed:
            close_log(self.log.pk)
        Workload.objects.filter(pk=self.workload.pk).update(state="released")
        self.run.update(ended_at=timezone.now() - timedelta(days_ago), **fields)

    def run_again(self, *, is_replacement=True, **ending):
        self.end(**ending)
        run = self.run.get()
        run.pk, run.admitted_at, run.ended_at = uuid.uuid4(), timezone.now(), None
        run.scheduling |= {"replaces": {"attempts": 1} if is_replacement else {}}
        run.save(force_insert=True)
        Workload.objects.filter(pk=self.workload.pk).update(run=run)
        self.run, self.log = Run.objects.filter(pk=run.pk), run.logs.create(worker=0)

    def parts(self):
        return find_kept_log(self.run.get(), 0).parts()

    def whole(self):
        return "".join(map(LogTextWriter().text_of, self.parts()))

    def get(self, **query):
        return self.cast.api().get(f"/api/v1/workloads/{self.workload.pk}/logs/", query)


@pytest.fixture
def job(cast):
    return Job(cast)


@pytest.fixture
def use_store(settings):
    def use(url):
        settings.STORAGES = settings.STORAGES | storage.for_logs(str(url))

    return use


@pytest.fixture
def folder(use_store, tmp_path):
    use_store(tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture
def aws(monkeypatch):
    """Credentials of its own, so that boto3 asks nobody for any."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "for-tests")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", LOOPBACK)
    return lambda port: monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{LOOPBACK}:{port}")


PIECES = st.lists(st.tuples(st.integers(1, 5), st.text(min_size=1, max_size=5))).map(
    lambda pairs: [Piece(*pair) for pair in sorted(pairs, key=lambda pair: pair[0])]
)


@given(PIECES)
def test_a_segment_comes_back_with_its_text_and_times(pieces):
    segment = Segment.unpack(Segment.of(pieces).pack())
    by_character = [
        [(p.at, c) for p in each for c in p.text] for each in (pieces, segment.pieces())
    ]
    assert by_character[0] == by_character[1]


@given(PIECES, st.integers(0, 9), st.integers(0, 9))
def test_what_another_reader_has_saved_is_not_saved_again(pieces, mine, ahead):
    begin, saved = (LogCursor().after(pieces[:n]) for n in (mine, mine + ahead))
    assert text_of(not_yet_saved(pieces[mine:], begin, saved)) == text_of(pieces[mine + ahead :])


def test_a_log_moves_to_the_folder_compressed_and_private(job, folder):
    job.print(*1000 * ["loss 0.25 é\0\n"])
    job.print("done")
    sync_log_store()
    assert not folder.exists(), "A small segment may still grow."
    job.end()

    sync_log_store()

    (file,) = folder.rglob("*.gz")
    text = 1000 * "loss 0.25 é\0\n" + "done"
    assert gzip.decompress(file.read_bytes()).partition(b"\n")[2].decode() == job.whole() == text
    assert (file.stat().st_size < 500, file.stat().st_mode & 0o777) == (True, 0o600)
    assert not LogSegment.objects.exclude(data=None).exists()
    assert job.get(tail=2).text == "loss 0.25 é\0\ndone"


def test_past_the_size_the_start_and_the_end_are_kept_and_it_says_so(job, folder, settings):
    settings.KEEP_LOGS_MIB = 1
    blocks = [f"{n:07}\n" * 2**15 for n in range(10)]
    for block in blocks[:4]:
        job.print(block)
    assert "".join(blocks[:4]) + "[gpu-portal: The end" == job.whole()[: 2**20 + 20]
    for block in blocks[4:]:
        job.print(block)
        sync_log_store()
    job.end()

    remark = (
        "1,572,864 bytes are left out here. Of a log over 1 MiB, the start and the end are kept."
    )
    assert job.whole() == "".join([*blocks[:2], f"[gpu-portal: {remark}]\n", *blocks[-2:]])
    assert len(list(folder.rglob("*.gz"))) == LogSegment.objects.count() == 4


@pytest.mark.slow
def test_reading_a_log_takes_the_memory_of_one_segment(job, folder):
    for _ in range(60):
        job.print(*1024 * ["x" * 1023 + "\n"])
    job.end()
    sync_log_store()
    tracemalloc.start()
    try:
        size = sum(len(part.text) for part in job.parts())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (size, peak < 8 * 2**20) == (60 * 2**20, True)


def test_the_tail_is_the_last_attempts_and_the_whole_has_them_all(job):
    job.print("one\n")
    job.print("two\n", container="second")
    job.print("three\n", container="third")
    job.end()
    assert (job.get().text, job.get(previous=True).text) == ("three\n", "two\n")
    assert job.whole() == "one\ntwo\nthree\n"


def test_a_gap_is_remarked_on_once_and_not_if_another_reader_has_filled_it(job):
    job.print("a\n", "b\n")
    append_to_log(job.log.pk, "first", LogCursor(), [Piece(2, "b\n")], gap="Filled.")
    job.print(gap="Lost.")
    job.print("z\n", gap="Lost.")
    job.end()
    assert job.whole() == "a\nb\n[gpu-portal: Lost.]\nz\n"


@pytest.mark.parametrize(("seconds", "log"), [(1, "a\nb\n"), (10, "a\n[gpu-portal: Lost.]\nb\n")])
def test_after_a_drained_file_a_gap_is_reported_only_after_a_long_pause(job, seconds, log):
    job.print("a\n", is_drained=True)
    append_to_log(job.log.pk, "first", job.cursor, [Piece(seconds * 10**6, "b\n")], gap="Lost.")
    job.end()
    assert job.whole() == log


def test_a_log_whose_saving_was_cut_short_says_so_and_has_its_last_lines(job):
    job.print("a\n")
    job.end(1, closed=False, log_tail="a\nz\n", log_marks={"spans": [[1, 2], [9, 2]]})
    LogSegment.objects.update(written_at=job.run.get().ended_at)
    first, remark, _, last = job.whole().splitlines()
    assert (first, last) == ("a", "z")
    assert "has not been saved" in remark


def test_a_store_that_refuses_loses_nothing_and_is_shown_to_operators(job, folder):
    folder.write_text("Not a folder.")
    job.print("kept\n")
    job.end()

    sync_log_store()

    assert job.whole() == "kept\n"
    assert [c.about for c in needs_attention() if c.code == "log_store_failing"] == [job.workload]
    folder.unlink()
    sync_log_store()
    assert (len(list(folder.rglob("*.gz"))), job.whole()) == (1, "kept\n")
    assert "log_store_failing" not in [c.code for c in needs_attention()]


@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_text("?")])
def test_a_file_that_the_store_has_lost_is_remarked_on(job, folder, harm):
    job.print("gone\n")
    job.end()
    sync_log_store()
    harm(next(folder.rglob("*.gz")))
    assert "[gpu-portal: 5 bytes are missing here" in job.whole()


def test_an_expired_log_is_deleted_with_its_files(job, folder):
    job.print("old\n")
    job.end(89)
    sync_log_store()
    retention.prune()
    assert job.get().text == "old\n"
    job.end(91)

    retention.prune()
    sync_log_store()

    assert [job.get(**q).text for q in ({}, {"whole": True, "worker": 0})] == 2 * [LOG_DELETED]
    assert (list(folder.iterdir()), LogSegment.objects.count()) == ([], 0)


def test_the_end_of_a_log_that_the_first_release_kept_still_shows(job):
    job.end(log_tail="loss 0.1\n")
    job.log.delete()
    assert job.get().text == job.get(whole=True, worker=0).text == "loss 0.1\n"


@pytest.mark.slow
def test_a_bucket_takes_a_log_gives_it_back_and_deletes_it(job, use_store, aws):
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer(LOOPBACK, 0, verbose=False)
    server.start()
    try:
        aws(server.get_host_and_port()[1])
        use_store("s3://kept/portal/logs/")
        job.print("loss é\n")
        job.end()
        sync_log_store()
        assert "NoSuchBucket" in LogSegment.objects.get().error
        bucket = boto3.resource("s3", region_name="us-east-1").create_bucket(Bucket="kept")

        sync_log_store()

        segment = LogSegment.objects.get(data=None)
        assert [each.key for each in bucket.objects.all()] == [f"portal/logs/{segment.name}"]
        assert job.whole() == job.get().text == "loss é\n"
        job.end(91)
        retention.prune()
        sync_log_store()
        assert list(bucket.objects.all()) == []
    finally:
        server.stop()


@pytest.mark.slow
def test_while_the_bucket_is_down_the_last_lines_show_and_the_whole_is_refused(
    job, folder, use_store, aws
):
    job.print("a\n", "b\n")
    job.end(log_tail="b\n", log_marks={"is_cut": True, "spans": [[2, 2]]})
    sync_log_store()
    with socket.socket() as refusing:
        refusing.bind((LOOPBACK, 0))
        aws(refusing.getsockname()[1])
        use_store("s3://kept")

        assert job.get().text == f"[gpu-portal: {STORE_IS_DOWN}]\nb\n"
        refusal = job.get(whole=True)

    assert (refusal.status_code, LOOPBACK in refusal.text) == (503, False)


@pytest.mark.parametrize(
    "setting",
    [
        {"LOG_STORE": "logs"},
        {"LOG_STORE": "gs://logs"},
        {"KEEP_LOGS_MIB": "0"},
        {"KEEP_UPLOADS_MIB": "2Gi"},
        {"UPLOADS_IN_USE_MIB": "0"},
    ],
)
def test_an_invalid_setting_is_named_in_the_error(setting, settings):
    (fault,) = environment.setting_errors(
        {"ENCRYPTION_KEYS": settings.ENCRYPTION_KEYS[0]} | setting
    )
    assert fault.startswith(*setting)


def test_a_replaced_runs_lines_come_first_even_if_they_are_saved_last(job):
    job.print("1\n")
    first_log, first_cursor = job.log, job.cursor
    job.run_again(closed=False)
    job.cursor = LogCursor(10)
    job.print("3\n", container="second")
    job.end()
    assert job.whole().startswith("1\n[gpu-portal: The end of this log has not been saved")

    append_to_log(first_log.pk, "first", first_cursor, [Piece(2, "2\n")], gap="A gap.")
    append_to_log(first_log.pk, "first", LogCursor(2, 2), [Piece(3, "2.5\n")])
    close_log(first_log.pk)

    assert job.whole() == "1\n[gpu-portal: A gap.]\n2\n2.5\n3\n"
    assert job.get().text == "3\n"
    assert job.get(previous="true", tail=1).text == "2.5\n"
    kept = find_kept_log(job.run.get(), 0)
    for start in (kept.start_of_tail(1, 2**20), kept.start_at_time(10)):
        assert [part.text for part in kept.parts(start)] == ["A gap.", "2\n2.5\n", "3\n"]


def test_a_log_goes_back_to_the_last_start_by_a_person(job):
    for line, is_replacement in (("1\n", True), ("2\n", False), ("3\n", True), ("4\n", True)):
        job.print(line, container=line)
        job.run_again(is_replacement=is_replacement)
    job.log.delete()
    job.run.update(ended_at=timezone.now())
    assert job.whole() == "3\n4\n"


@pytest.mark.parametrize("has_run", [False, True])
def test_an_empty_log_of_a_replaced_run_is_remarked_on_only_if_it_ran(job, has_run):
    close_log(job.log.pk, "Its pod has gone.")
    job.run_again(running_since=timezone.now() if has_run else None)
    job.print("1\n")
    job.end()
    assert job.whole() == "[gpu-portal: Its pod has gone.]\n" * has_run + "1\n"


def test_a_log_says_so_once_its_first_runs_part_has_expired(job):
    job.print("1\n")
    job.run_again(days_ago=91)
    job.print("2\n", container="second")
    job.end()
    retention.prune()
    remark = "The logs of its earliest runs have been deleted, because of their age."
    assert (job.whole(), job.get().text) == (f"[gpu-portal: {remark}]\n2\n", "2\n")
