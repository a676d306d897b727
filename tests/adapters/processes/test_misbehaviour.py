"""Whatever a handler does, it harms only its own run, and the error says what happened."""

import os
import signal
import sys
from contextlib import closing
from itertools import count

import pytest

from rota.core.limits import MAX_LOG_BYTES
from tests.support.journal import is_alive, wait_for_death
from tests.support.rig import Rig, lengthen_leases
from tests.support.rogue_handlers import SPOILERS

TOKEN = "hunter2-" + "qz" * 200
NUMBERS = count()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Shared, so that each case also meets whatever the earlier ones left behind."""
    rig = Rig(tmp_path_factory.mktemp("rig"), handler_memory_mb=512)
    with pytest.MonkeyPatch.context() as patch, closing(rig):
        lengthen_leases(patch)
        patch.setenv("TOKEN", TOKEN)
        patch.setenv("PIN", "4z7q")
        with rig.serving():
            yield rig


def start(rig, do, **config):
    action_id = f"a{next(NUMBERS)}"
    rig.add(action_id, do, config, schedule={"every": "1w", "maxAttempts": 1})
    return action_id


def run(rig, do, status, **config):
    return rig.wait_for(start(rig, do, **config), status)


@pytest.mark.parametrize(
    ("do", "error"),
    [
        ("exit_zero", "the handler's process exited with code 0"),
        ("sys_exit", "SystemExit: 2"),
        ("interrupt", "KeyboardInterrupt"),
        ("segfault", "ended by signal 11 (Segmentation fault"),
        ("kill_own_group", "ended by signal 15"),
        ("close_descriptors", "closed its connection to the worker"),
        pytest.param(
            "eat_memory",
            "ran out of memory; see ROTA_HANDLER_MEMORY_MB",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA"),
        ),
        ("recurse", "RecursionError"),
        ("return_huge", "is 20,000,002 bytes as JSON; the limit is 262,144"),
        ("return_deep", "nested more than 32 levels"),
        ("return_circular", "nested more than 32 levels"),
        ("return_set", "holds a set, which is not JSON"),
        ("return_nan", "holds nan"),
        ("return_tuple_key", "has a key that is not text"),
        ("return_surrogate", "half of a surrogate pair"),
        ("raise_unprintable", "UnprintableError: (its message could not be read)"),
        ("raise_huge", "ValueError: ?xxx"),
        ("raise_with_streams_closed", "ValueError: no way to say so"),
        ("try_again", "busy"),
    ],
)
def test_a_failure_is_explained_and_the_next_run_succeeds(rig, do, error):
    assert error in run(rig, do, "failed")["error"]
    run(rig, "pid", "succeeded")


@pytest.mark.parametrize(
    ("do", "config", "result"),
    [
        ("fork_and_return_twice", {}, "the original"),
        ("use_multiprocessing", {"method": "fork"}, [1, 2]),
        ("use_multiprocessing", {"method": "spawn"}, [1, 2]),
        ("use_asyncio", {}, [1, 0]),
        ("read_input", {}, ""),
        ("read_python_path", {}, os.environ.get("PYTHONPATH")),
        pytest.param("return_largest", {}, "\x7f" * (256 * 1024 - 2), id="return_largest"),
    ],
)
def test_what_is_unusual_but_proper_works(rig, do, config, result):
    assert run(rig, do, "succeeded", **config)["result"] == result


@pytest.mark.parametrize("what", SPOILERS)
def test_a_process_that_was_left_changed_is_not_used_again(rig, what):
    assert not is_alive(run(rig, "spoil", "succeeded", what=what)["result"])


def test_an_unchanged_process_is_used_again_until_it_dies(rig):
    first, second = (run(rig, "pid", "succeeded")["result"] for _ in range(2))
    assert first == second
    os.kill(first, signal.SIGKILL)
    wait_for_death(first)
    assert run(rig, "pid", "succeeded")["result"] != first


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_file_that_is_kept_open_as_a_logger_would_is_no_leak(rig):
    assert is_alive(run(rig, "keep_file", "succeeded")["result"])


def test_the_store_s_open_files_are_no_leak(rig):
    assert is_alive(run(rig, "use_store", "succeeded")["result"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
def test_memory_that_one_run_keeps_is_not_taken_from_the_next(rig):
    before = run(rig, "find_room", "succeeded")["result"]
    run(rig, "keep_memory", "succeeded", megabytes=80)
    after = run(rig, "find_room", "succeeded")["result"]
    assert after == {"pid": before["pid"], "megabytes": pytest.approx(before["megabytes"], abs=3)}


@pytest.mark.parametrize(
    ("do", "status", "error", "log"),
    [
        ("return_leaving_children", "succeeded", None, ""),
        (
            "exit_leaving_children",
            "failed",
            "the handler's process exited with code 3",
            "last words\n",
        ),
    ],
)
def test_children_end_with_the_run(rig, do, status, error, log):
    ended = run(rig, do, status)
    assert (ended["error"], ended["log"]) == (error, log)
    wait_for_death(*rig.journal.first_of(ended["actionId"]).pids)


@pytest.mark.parametrize(("do", "log"), [("stop_itself", 0), ("flood", MAX_LOG_BYTES)])
def test_one_that_never_ends_holds_up_nobody_and_times_out(rig, do, log):
    action_id = start(rig, do)
    entry = rig.journal.first_of(action_id)
    run(rig, "pid", "succeeded")
    rig.advance("5m")
    ended = rig.wait_for(action_id, "timed_out")
    assert (ended["error"], len(ended["log"])) == ("timed out after 5m", log)
    wait_for_death(*entry.pids)


def test_tokens_spent_before_a_death_are_counted(rig):
    assert run(rig, "spend_and_die", "failed")["usage"]["inputTokens"] == 7


@pytest.mark.parametrize(
    ("by", "status"),
    [("result", "succeeded"), ("flood", "succeeded"), ("error", "failed"), ("death", "failed")],
)
def test_a_secret_is_struck_out(rig, by, status):
    ended = run(rig, "leak", status, by=by, token={"secret": "token"})
    assert "qzqz" not in f"{ended} {rig.action(ended['actionId'])}"
    assert by == "flood" or "the token is [secret]" in ended["log"]
    assert status == "failed" or ended["result"] == {"[secret]": ["[secret]"]}


def test_hiding_a_short_secret_cannot_swell_a_result_past_the_limit(rig):
    ended = run(rig, "leak", "failed", by="result", token={"secret": "pin"}, copies=30_000)
    assert "too large with its secrets hidden" in ended["error"]
