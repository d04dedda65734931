"""Taking turns at an output, between processes that each have their own Spark."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from processes import BIN, environment, members, running, wait_for

from alsolike.io.delta import locks
from alsolike.io.files import Files
from maintenance import FIRST, SECOND, holding, write_named_events

OTHER_JOB = """
import time
from pathlib import Path

from alsolike.errors import InputError
from alsolike.io.delta import locks
from alsolike.io.files import Files
from alsolike.spark.session import start_spark

locks._RENEWAL_SECONDS = 0.5
files = Files(start_spark({"spark.master": "local[1]"}))
with locks.writing(files, "out"):
    print("holding", flush=True)
    while not Path("go on").exists():
        time.sleep(0.05)
    try:
        with locks.writing(files, "out"):
            pass
    except InputError as error:
        print(error, flush=True)
with locks.writing(files, "out"):
    print("holding again", flush=True)
    time.sleep(600)
"""


def test_a_live_writer_is_waited_for_and_a_frozen_or_dead_one_is_not(spark, tmp_path, monkeypatch):
    def take_a_turn():
        with locks.writing(Files(spark), str(tmp_path / "out")):
            pass

    log = tmp_path / "other.log"
    with ThreadPoolExecutor() as pool, running([sys.executable, "-c", OTHER_JOB], log, environment()) as other:
        wait_for(lambda: "holding" in log.read_text())
        monkeypatch.setattr(locks, "LEASE_SECONDS", 5)
        turn = pool.submit(take_a_turn)
        time.sleep(12)
        assert not turn.done()

        other.send_signal(signal.SIGSTOP)
        turn.result(60)
        other.send_signal(signal.SIGCONT)
        (tmp_path / "go on").touch()
        wait_for(lambda: "holding again" in log.read_text())
        assert "another took over" in log.read_text()

        monkeypatch.setattr(locks, "LEASE_SECONDS", 120)
        other.kill()
        other.wait()
        pool.submit(take_a_turn).result(30)
    assert list((tmp_path / "out/_alsolike/claims").iterdir()) == []


def test_a_run_that_is_frozen_while_it_writes_does_not_bring_an_erased_user_back(project, monkeypatch):
    write_named_events(project)
    project.run("run", *FIRST)
    others, log = (
        {user: items for user, items in project.lists().items() if user != "user-7-end"},
        project.folder / "log",
    )
    monkeypatch.setattr(locks, "LEASE_SECONDS", 5)
    with running([BIN / "alsolike", "run", "conf.yaml", *SECOND], log, environment()) as frozen:
        wait_for(lambda: "Writing " in log.read_text())
        time.sleep(0.7)
        for member in members(frozen):
            os.kill(member, signal.SIGSTOP)
        project.run("erase", "--user", "user-7-end")
        for member in members(frozen):
            os.kill(member, signal.SIGCONT)
        assert frozen.wait() == 1
    assert "another took over" in log.read_text()
    assert project.lists().keys() == others.keys()
    assert holding(project.output, "user-7-end") == []
