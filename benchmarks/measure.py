"""Timing a case against its peers, and the peak memory of Spark's Python workers."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

SLOW_SECONDS = 15  # anything slower runs once: its noise is small beside its time


@dataclass
class Peer:
    name: str
    work: Callable[[], object]
    target: float | None = None  # the least ratio of its time to ours that we aim for
    scale: float = 1  # for a peer that does only a share of the work


@dataclass
class Case:
    name: str
    work: Callable[[], object]
    peers: list[Peer] = field(default_factory=list)
    check: Callable[[object], None] | None = None
    before: Callable[[], object] = lambda: None  # not timed


def workers():
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "pyspark.daemon" in process.cmdline():
                yield Path(f"/proc/{process.pid}")


def reset_peaks():
    for folder in workers():
        with suppress(OSError):
            (folder / "clear_refs").write_text("5")


def peak_megabytes():
    """The highest resident size of any worker since `reset_peaks`. It needs Linux."""
    peaks = [0]
    for folder in workers():
        with suppress(OSError):
            peaks.append(int(re.search(r"VmHWM:\s+(\d+)", (folder / "status").read_text())[1]))
    return max(peaks) * 1024 // 10**6


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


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
    """`known` keeps each peer's time, for cases that share one."""
    reset_peaks()
    seconds, result = times(case.work, case.before)
    megabytes = peak_megabytes()
    if case.check:
        case.check(result)
    peers = []
    for peer in case.peers:
        if peer.work not in known:
            known[peer.work] = min(times(peer.work)[0])
        took = known[peer.work] * peer.scale
        ratio = took / min(seconds)
        peers.append({"name": peer.name, "seconds": took, "ratio": ratio, "target": peer.target})
    facts = {"first": seconds[0], "seconds": min(seconds), "megabytes": megabytes}
    return {"name": case.name, **facts, "peers": peers}


def markdown(result):
    def described(peer):
        text = f"{peer['name']} {peer['seconds']:.2f} s: **{peer['ratio']:.2f}×**"
        if peer["target"] is None:
            return text
        return f"{text} (aim {peer['target']:.3g}{', missed' * (peer['ratio'] < peer['target'])})"

    ours = f"{result['seconds']:.2f} | {result['first']:.2f} | {result['megabytes']}"
    return f"| {result['name']} | {ours} | {'; '.join(map(described, result['peers']))} |"


HEADER = "| work | warm, s | first call, s | worker, MB | peers |\n|---|--:|--:|--:|---|"
