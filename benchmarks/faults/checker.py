"""Compares what clients were told with what is stored. Each finding is (the promise that was broken, where)."""

from collections import defaultdict
from itertools import pairwise

from benchmarks.faults.record import REPLY, SECRET, SUMMARY, TURN

IN_DOUBT = ("lost", "outcome_unknown", "answer_erased")
QUICK_SECONDS = 6
LONG_RESULT = 500
"""Characters. A tool's result of this length may leave no room in its prompt for the reply before it."""
DATABASE_DOWN = ("postgres_crashed", "postgres_restarted", "postgres_frozen")
REDIS_DOWN = ("redis_stopped", "redis_frozen")


def check(record):
    turns = defaultdict(list)
    for turn in record.turns:
        turns[turn.session].append(turn)
    findings = [("stuck", session) for session in record.stuck]
    logs = _logs_before_erasing(record)
    for session in sorted(
        (turns.keys() | logs.keys()) - {each.session for each in record.erasures if each.seq is None}
    ):
        log, (parent, shared) = logs.get(session, []), record.forks.get(session, (None, 0))
        if parent and log[:shared] != logs[parent][:shared]:
            findings.append(("lost", f"{session} lacks a part of what it shares with {parent}"))
        stored, seen = record.summaries.get(session, []), record.summaries_seen.get(session, [])
        found = (
            *_log(log),
            *_turns(turns[session], log[shared:]),
            *_order(turns[session]),
            *_summaries(stored, seen, log),
        )
        findings += [(promise, f"{session}: {where}") for promise, where in found]
    findings += [("over budget", f"{size} tokens") for size in record.prompt_sizes if size > record.budget]
    findings += [("malformed prompt", reason) for reason in sorted(set(record.malformed))]
    findings += [*_erasures(record), *_outages(record)]
    unexplained = sum(attempt.status == 500 or attempt.code == "internal_error" for attempt in attempts_of(record))
    counts = {
        "internal errors": unexplained + record.internal_errors,
        "tracebacks": record.tracebacks,
        "deadlocks": record.deadlocks,
    }
    return findings + [("unexplained failure", f"{count} {what}") for what, count in counts.items() if count]


def attempts_of(record):
    return (attempt for turn in record.turns for attempt in turn.attempts)


def sent_during(record, kinds):
    """For each fault of these kinds, the attempts that were sent while it was in force."""
    for fault in record.faults:
        if fault.kind in kinds:
            yield fault, [attempt for attempt in attempts_of(record) if fault.began <= attempt.sent < fault.ended]


def _logs_before_erasing(record):
    """Each session's log, with the erased messages put back where they stood, in its forks too."""
    erased = {(each.session, each.seq): each.text for each in record.erasures}

    def writer(session, seq):
        parent, shared = record.forks.get(session, (None, 0))
        return writer(parent, seq) if seq <= shared else session

    logs = {}
    for session, log in record.messages.items():
        gaps = set(range(1, log[-1][0] if log else 0)) - {seq for seq, _, _ in log}
        known = [(seq, "user", text) for seq in gaps if (text := erased.get((writer(session, seq), seq)))]
        logs[session] = sorted(log + known)
    return logs


def _erasures(record):
    """From its acknowledgement on, an erased text is in no new turn's prompt, and at the end it is nowhere."""
    erased_at = {
        secret: each.acknowledged
        for each in record.erasures
        if each.acknowledged
        for secret in SECRET.findall(each.text)
    }
    first_sent = {TURN.match(turn.text)[0]: turn.attempts[0].sent for turn in record.turns}
    for question, secret in record.secrets_sent:
        if erased_at.get(secret, float("inf")) < first_sent.get(question, 0):
            yield "erased text used", f"{secret} in the prompt of {question}"
    for secret in sorted(erased_at.keys() & set(record.secrets_stored)):
        yield "erased text kept", secret


def _log(log):
    """Whole turns with no gap, each reply written from the history that is stored before it."""
    if len(log) % 2:
        yield "half a turn", f"seq {log[-1][0]}"
    previous = "nothing"
    for place, (asked, answered) in enumerate(zip(log[::2], log[1::2], strict=False)):
        reply = REPLY.match(answered[2])
        if (
            (asked[0], *answered[:2]) != (2 * place + 1, 2 * place + 2, "assistant")
            or asked[1] == "assistant"
            or not reply
        ):
            yield "half a turn", f"seq {asked[0]}"
            return
        is_crowded = asked[1] == "tool" and len(asked[2]) > LONG_RESULT
        if reply[2] != TURN.match(asked[2])[0] or (reply[3] != previous and not is_crowded):
            yield "out of order", f"the reply at seq {answered[0]} was written from another history"
        previous = reply[1]


def _turns(turns, log):
    places, contents = defaultdict(list), {seq: content for seq, _, content in log}
    for seq, role, content in log:
        if role != "assistant":
            places[content].append(seq)
    for turn in turns:
        name, stored = TURN.match(turn.text)[0], places.pop(turn.text, [])
        told = [attempt for attempt in turn.attempts if attempt.code == "ok"]
        if len(stored) > 1:
            yield "doubled", f"{name} at {stored}"
        if any(attempt.seq - 1 not in stored or contents.get(attempt.seq) != attempt.reply for attempt in told):
            yield "lost", name
        if any(attempt.streamed not in (None, attempt.reply) for attempt in told):
            yield "stream wrong", f"the deltas of {name} do not add up to its reply"
        if stored and not told and not any(attempt.code in IN_DOUBT for attempt in turn.attempts):
            yield "stored though refused", name
        if stored and turn.expected_seq not in (None, stored[0] - 1):
            yield "out of order", f"{name} expected {turn.expected_seq} and is at {stored[0]}"
    for stored in places.values():
        yield "never sent", f"seq {stored[0]}"


def _order(turns):
    """A turn that was acknowledged before another was first sent stands before it."""
    told = []
    for turn in turns:
        if first := next((attempt for attempt in turn.attempts if attempt.code == "ok"), None):
            told.append((first.seq, turn.attempts[0].sent, first.ended))
    latest_sent = float("-inf")
    for seq, sent, acknowledged in sorted(told):
        if acknowledged < latest_sent:
            yield "out of order", f"seq {seq} was acknowledged before an earlier one was sent"
        latest_sent = max(latest_sent, sent)


def _summaries(stored, seen, log):
    for earlier, later in (*pairwise(stored), *pairwise(seen)):
        if earlier != later and not (earlier[0] < later[0] and earlier[1] < later[1]):
            yield "summary rewound", f"from {earlier[:2]} to {later[:2]}"
    for summary in set(seen) - set(stored):
        yield "summary rewound", f"version {summary[0]} was read, and is not stored"
    contents = {seq: content for seq, _, content in log}
    for version, through, text in stored:
        read = SUMMARY.findall(text)
        if not read or not contents.get(through - through % 2, "").startswith(f"{read[-1]} "):
            yield "summary wrong", f"version {version} does not end where its watermark does"


def _outages(record):
    for fault, attempts in sent_during(record, REDIS_DOWN):
        if not any(attempt.code == "ok" and attempt.ended < fault.ended for attempt in attempts):
            yield "stopped without Redis", f"{fault.kind} at {fault.began:.0f} s"
    for fault, attempts in sent_during(record, DATABASE_DOWN):
        answered = {attempt.status for attempt in attempts if attempt.ended < fault.ended and attempt.status}
        waited = max((min(attempt.ended, fault.ended) - attempt.sent for attempt in attempts), default=0)
        if answered != {503} or waited > QUICK_SECONDS:
            yield "no quick 503", f"{fault.kind} at {fault.began:.0f} s: {sorted(answered)} within {waited:.1f} s"
