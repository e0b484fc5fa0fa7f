"""Timing a case against its peers, and the peak memory of Spark's Python workers."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

SLOW_SECONDS = 15  # anything slower runs once: its noise is small beside its time


# Each of these has a column.
PEERS = "Spark's sketch", "exact SQL", "DuckDB", "Sail", "Comet"
BUILT_IN, EXACT, DUCKDB, SAIL, COMET = PEERS


class Timed(float):
    """The result of work that has timed itself, in seconds."""


@dataclass
class Peer:
    name: str
    work: Callable[[], object]
    scale: float = 1  # for a peer that does only a share of the work


@dataclass
class Case:
    name: str
    work: Callable[[], object]
    peers: list[Peer] = field(default_factory=list)
    check: Callable[[object], None] | None = None
    before: Callable[[], object] = lambda: None  # not timed
    error: Callable[[object], float] | None = None  # of our result, or a peer's
    # Checks our result against the last peer's, and returns more facts for the report.
    compare: Callable[[object, object], dict] | None = None


def workers():
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "pyspark.daemon" in process.cmdline():
                yield process


def end_workers():
    """So that no earlier case adds to a peak. Their parent, Spark's daemon, forks new ones."""
    forked = [w for w in workers() if w.parent() in set(workers())]
    for worker in forked:
        worker.terminate()
    psutil.wait_procs(forked, timeout=2)


def peak_megabytes():
    """The highest resident size of any worker. It needs Linux."""
    peaks = [0]
    for worker in workers():
        with suppress(OSError):
            peaks.append(
                int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1])
            )
    return max(peaks) * 1024 // 10**6


def timed(work):
    start = time.perf_counter()
    result = work()
    return result if isinstance(result, Timed) else time.perf_counter() - start, result


def times(work, before=lambda: None):
    """A first call and then warm ones for 4 seconds: at least one, at most seven."""
    seconds = []
    while len(seconds) < 8 and sum(seconds[1:]) < 4:
        before()
        took, result = timed(work)
        seconds.append(took)
        if min(seconds) > SLOW_SECONDS:
            break
    return seconds, result


def measure(case, known):
    """`known` keeps each peer's times and result, for cases that share one."""
    end_workers()
    seconds, result = times(case.work, case.before)
    megabytes = peak_megabytes()
    if case.check:
        case.check(result)
    peers = []
    for peer in case.peers:
        if peer.work not in known:
            known[peer.work] = times(peer.work)
        theirs, answer = known[peer.work]
        took = min(theirs) * peer.scale
        error = case.error and case.error(answer)
        peers.append(
            {"name": peer.name, "seconds": took, "ratio": took / min(seconds), "error": error}
        )
    facts = {"first": seconds[0], "seconds": min(seconds), "megabytes": megabytes}
    facts |= case.compare(result, answer) if case.compare else {}
    return {"name": case.name, **facts, "error": case.error and case.error(result), "peers": peers}


def markdown(results):
    """A table, with a column for each kind of peer that it has."""
    rows = []
    for result in results:
        row = {
            "work": result["name"],
            "warm, s": f"{result['seconds']:.2f}",
            "first, s": f"{result['first']:.1f}",
            "worker, MB": str(result["megabytes"]),
        }
        if "route" in result:
            row["route"] = result["route"]
        if result["error"] is not None:
            row["error"] = f"{result['error']:.2%}"
        for peer in result["peers"]:
            decimals = (peer["ratio"] < 2) + (peer["ratio"] < 20)
            ratio = f"{peer['ratio']:.{decimals}f}×"
            if peer["error"] is not None:
                ratio += f" ({peer['error']:.2%})"
            if peer["name"] in PEERS:
                row[peer["name"]] = ratio
            else:
                row["other"] = ", ".join(
                    filter(None, [row.get("other"), f"{ratio} {peer['name']}"])
                )
        rows.append(row)
    _, *numbers = [
        c
        for c in (*list(rows[0])[:4], "route", "error", *PEERS, "other")
        if any(c in r for r in rows)
    ]
    lines = [["work", *numbers], ["---", *["---" if c == "other" else "--:" for c in numbers]]]
    lines += [[row.get(column, "") for column in lines[0]] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
