"""The fault run in short, and proof that its checker can fail."""

from copy import deepcopy
from dataclasses import replace

import pytest
import uvloop

from benchmarks.faults.checker import DATABASE_DOWN, REDIS_DOWN, attempts_of, check, sent_during
from benchmarks.faults.record import Erasure
from benchmarks.faults.run import Plan, run

SHORT = Plan(turns=400, faults=19, seed=7, clients=6, sessions=12, budget=1000, lease=1.0, think=0.15)

pytestmark = [pytest.mark.timeout(600), pytest.mark.xdist_group("fault_run")]


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return uvloop.run(run(SHORT, tmp_path_factory.mktemp("run")))[0]


def test_every_promise_holds_through_every_kind_of_fault(record):
    assert check(record) == []
    assert len({fault.kind for fault in record.faults}) == SHORT.faults
    assert {"ok", "lost", "database_unavailable", "upstream_error"} <= {each.code for each in attempts_of(record)}
    assert sum(map(bool, record.summaries.values())) >= SHORT.sessions // 2
    assert max(record.prompt_sizes) >= 0.97 * record.budget
    assert record.forks
    assert any(each.resumed for each in attempts_of(record))
    assert any(each.cancelled for each in attempts_of(record))
    assert any(turn.answers_call for turn in record.turns)


def watched(record):
    """A session in which nothing was erased."""
    return max(record.summaries_seen, key=lambda session: len(record.summaries[session]))


def acknowledged(record):
    """The turns of one session that were acknowledged at once, in order."""
    session = watched(record)
    turns = [turn for turn in record.turns if turn.session == session and turn.attempts[0].code == "ok"]
    return sorted(turns, key=lambda turn: turn.attempts[0].seq)


def lose_the_last_turn(record, log):
    del log[acknowledged(record)[-1].attempts[0].seq - 2 :]


def change_a_reply(record, log):
    seq = acknowledged(record)[0].attempts[0].seq
    log[seq - 1] = (seq, "assistant", log[seq - 1][2] + "!")


def store_a_turn_again(record, log):
    log += [(seq + 2, role, content) for seq, role, content in log[-2:]]


def drop_a_reply(record, log):
    del log[-1]


def swap_two_turns(record, log):
    log[:4] = [(seq, *message[1:]) for seq, message in enumerate(log[2:4] + log[:2], 1)]


def acknowledge_before_an_earlier_turn(record, log):
    acknowledged(record)[-1].attempts[0].ended = 0


def ignore_expected_seq(record, log):
    acknowledged(record)[0].expected_seq = 10_000


def refuse_a_stored_turn(record, log):
    turn = acknowledged(record)[0]
    turn.attempts = [replace(turn.attempts[0], status=502, code="upstream_error")]


def store_a_strangers_turn(record, log):
    record.turns.remove(acknowledged(record)[0])


def show_an_older_summary(record, log):
    session, versions = max(record.summaries.items(), key=lambda item: len(item[1]))
    record.summaries_seen[session] = [versions[1], versions[0]]


def move_a_watermark(record, log):
    versions = record.summaries[watched(record)]
    versions[-1] = (versions[-1][0], versions[-1][1] + 2, versions[-1][2])


def send_one_token_too_many(record, log):
    record.prompt_sizes[record.budget + 1] = 1


def strand_a_session(record, log):
    record.stuck.append(record.turns[0].session)


def wait_for_redis(record, log):
    fault, attempts = next(sent_during(record, REDIS_DOWN))
    for attempt in attempts:
        attempt.ended = fault.ended + 1


def hang_without_postgres(record, log):
    fault, attempts = next(sent_during(record, DATABASE_DOWN))
    for attempt in attempts:
        attempt.ended = fault.ended + 1


def skip_a_delta(record, log):
    acknowledged(record)[0].attempts[0].streamed = "call1"


def fork_from_another_history(record, log):
    record.forks[watched(record)] = (next(each for each in record.messages if each != watched(record)), 2)


def send_erased_text(record, log):
    record.erasures.append(Erasure("sess_gone", None, "turn0 secret0x", acknowledged=0.001))
    record.secrets_sent.append((record.turns[-1].text.split()[0], "secret0x"))


def keep_erased_text(record, log):
    record.erasures.append(Erasure("sess_gone", None, "turn0 secret0x", acknowledged=0.001))
    record.secrets_stored.append("secret0x")


def log_a_traceback(record, log):
    record.tracebacks = 1


@pytest.mark.parametrize(
    ("doctor", "promise"),
    [
        (lose_the_last_turn, "lost"),
        (change_a_reply, "lost"),
        (store_a_turn_again, "doubled"),
        (drop_a_reply, "half a turn"),
        (swap_two_turns, "out of order"),
        (acknowledge_before_an_earlier_turn, "out of order"),
        (ignore_expected_seq, "out of order"),
        (refuse_a_stored_turn, "stored though refused"),
        (store_a_strangers_turn, "never sent"),
        (show_an_older_summary, "summary rewound"),
        (move_a_watermark, "summary wrong"),
        (send_one_token_too_many, "over budget"),
        (strand_a_session, "stuck"),
        (wait_for_redis, "stopped without Redis"),
        (hang_without_postgres, "no quick 503"),
        (skip_a_delta, "stream wrong"),
        (fork_from_another_history, "lost"),
        (send_erased_text, "erased text used"),
        (keep_erased_text, "erased text kept"),
        (log_a_traceback, "unexplained failure"),
    ],
)
def test_the_checker_notices_a_doctored_record(record, doctor, promise):
    doctored = deepcopy(record)
    doctor(doctored, doctored.messages[watched(record)])
    assert promise in {broken for broken, _ in check(doctored)}
