"""gpukeeper-bench's figures for PyTorch jobs. docs/performance.md has the methods.

Usage: model_figures.py models|training CLI SOCKET GPU quick|whole
"""

import contextlib
import ctypes
import datetime
import http.client
import importlib.util
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

FIGURE, CLI, SOCKET, GPU, EXTENT = sys.argv[1:]
QUICK = EXTENT == "quick"
LENDS = ("--allow", "reclaim,suspend")
PROMPTS = 4
# Between requests, on average, in seconds.
PAUSE = 0.25
PR_SET_PDEATHSIG = 1
children = contextlib.ExitStack()


def row(*fields: str, met: bool = False) -> None:
    print(*fields, *[""] * (5 - len(fields)), "met" if met else "", sep="\t", flush=True)


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.1f} ms"


def ask(*words: str) -> Any:
    return json.loads(subprocess.check_output([CLI, "--server", SOCKET, *words, "--json"]))


def leave_room(size: int) -> None:
    available = int(ask("devices", GPU)["memory"]["availableBytes"])
    ask("lease", "create", "--gpu", GPU, "--ttl", "24h", "--memory", f"{available - size}B")


class Step(NamedTuple):
    end: float
    duration: float


def read_steps() -> list[Step]:
    """The daemon's reclaims, suspensions and restores."""
    events = ask("events", "--kind", "memory-lent,memory-returned").get("events", [])
    return [
        Step(
            datetime.datetime.fromisoformat(event["time"]).timestamp(),
            float(event["loan"]["duration"].removesuffix("s")),
        )
        for event in events
    ]


class Job:
    """One of model_jobs.py. With `run`, it is under `gpukeeper run` with those options."""

    def __init__(self, *words: object, run: tuple[str, ...] = ()) -> None:
        command = [sys.executable, str(Path(__file__).with_name("model_jobs.py")), *map(str, words)]
        if run:
            command = [CLI, "--server", SOCKET, "run", *run, "--", *command]
        variables = {"CUDA_VISIBLE_DEVICES": GPU, "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
        self.process = subprocess.Popen(
            command,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        children.callback(self.stop)
        self.port = 0

    def read(self) -> str:
        line: str = self.process.stdout.readline() if self.process.stdout else ""
        if not line:
            sys.exit(f"A job has ended with {self.process.wait()}.")
        return line

    def begin(self) -> str:
        """Lets it use the GPU once it has imported, and returns its first line from there."""
        self.read()
        print(file=self.process.stdin, flush=True)
        return self.read()

    def listen(self) -> None:
        self.port = int(self.begin())

    def request(self, prompt: int) -> tuple[bytes, float]:
        began = time.perf_counter()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 120)) as link:
            link.request("GET", f"/{prompt}")
            return link.getresponse().read(), time.perf_counter() - began

    def used_bytes(self) -> int:
        return int(ask("processes", str(self.process.pid))["usedBytes"])

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


def time_driver_alone(pid: int) -> float:
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuInit(0)
    began = time.perf_counter()
    for step in ("Lock", "Checkpoint", "Restore", "Unlock"):
        if code := getattr(driver, f"cuCheckpointProcess{step}")(pid, (ctypes.c_int * 16)()):
            sys.exit(f"The driver's {step} gave {code}.")
    return time.perf_counter() - began


class Alone(NamedTuple):
    # By server and prompt.
    answers: list[list[bytes]]
    request_time: float
    used_bytes: int
    cold_start: float
    checkpoint_and_restore: float


def serve_alone(count: int) -> Alone:
    """Without the agent, and with all of the GPU."""
    began = time.perf_counter()
    servers = [Job("serve", 0)]
    servers[0].listen()
    servers[0].request(0)
    cold_start = time.perf_counter() - began
    checkpoint = time_driver_alone(servers[0].process.pid)
    servers += [Job("serve", seed) for seed in range(1, count)]
    for server in servers[1:]:
        server.listen()
    answers = [[server.request(prompt)[0] for prompt in range(PROMPTS)] for server in servers]
    times = []
    for server in servers * 3:
        time.sleep(PAUSE)
        times.append(server.request(0)[1])
    used = sum(server.used_bytes() for server in servers)
    children.close()
    return Alone(answers, median(times), used, cold_start, checkpoint)


def measure_models() -> None:
    count, requests = (4, 20) if QUICK else (10, 200)
    alone = serve_alone(count)
    leave_room(alone.used_bytes // 2)
    servers = [Job("serve", seed, run=LENDS) for seed in range(count)]
    for server in servers:
        server.listen()
        server.request(0)

    choices = random.Random(1)
    spans, right = [], 0
    for number in choices.choices(range(count), [1 / (n + 1) for n in range(count)], k=requests):
        prompt = choices.randrange(PROMPTS)
        time.sleep(choices.uniform(0, 2 * PAUSE))
        began = time.time()
        answer, took = servers[number].request(prompt)
        right += answer == alone.answers[number][prompt]
        spans.append((began, took))

    steps = read_steps()
    moves = [sum(s.duration for s in steps if 0 < s.end - began < took) for began, took in spans]
    awake = median(took for (_, took), move in zip(spans, moves, strict=True) if not move)
    woken = [(took, move) for (_, took), move in zip(spans, moves, strict=True) if move]
    excess = sorted(took - move - alone.request_time for took, move in woken)
    wake = median(took for took, _ in woken)
    room = f"{count} servers of {alone.used_bytes / 2**30:.0f} GiB in half of that"
    row(f"{room}: answers as alone", str(right), str(requests), "", "all", met=right == requests)
    ratio = awake / alone.request_time
    figure = f"A request to one that is awake / alone, median of {requests - len(woken)}"
    fields = (seconds(awake), seconds(alone.request_time), f"{ratio:.2f} x", "<= 1.05 x")
    row(figure, *fields, met=ratio <= 1.05)
    figure = f"One that needs room / its steps and the request, median of {len(woken)}"
    fields = (
        seconds(wake),
        seconds(wake - median(excess)),
        f"+{seconds(median(excess))}",
        "<= +100 ms",
    )
    row(figure, *fields, met=median(excess) <= 0.1)
    over = sum(each > 0.1 for each in excess)
    figure = f"  The slowest, with {over} above the target"
    row(figure, "", "", f"+{seconds(excess[-1])}", "<= +100 ms", met=over == 0)
    for name, other in (
        ("the driver's checkpoint and restore alone", alone.checkpoint_and_restore),
        ("a cold start", alone.cold_start),
    ):
        row(f"  The same / {name}", seconds(wake), seconds(other), f"{other / wake:.1f} x faster")


def measure_training() -> None:
    steps = 60 if QUICK else 400
    solo = Job("train", 1, steps)
    busy, *pair = (Job("train", 1, steps, run=LENDS) for _ in range(3))
    solo.begin()
    size = solo.used_bytes()
    expected = solo.read()
    solo.process.wait()
    leave_room(size * 100 // 60)

    pair[0].begin()
    began = time.time()
    pair[1].begin()
    right = sum(job.read() == expected for job in pair)
    took, moves = time.time() - began, read_steps()
    for job in pair:
        job.process.wait()
    figure = f"Two training jobs of {size / 2**30:.1f} GiB, each 60% of the room: as alone"
    row(figure, str(right), "2", "", "all", met=right == 2)
    moving = sum(step.duration for step in moves)
    fields = (seconds(moving), seconds(took), f"{moving / took:.0%}", "<= 10%")
    row(f"Their {len(moves)} suspensions and restores / all", *fields, met=moving <= took / 10)

    busy.begin()
    urgent = Job("train", 2, 5, run=("--memory", f"{size + 2**28}B", "--priority", "5"))
    urgent.begin()
    was_displaced = ask("processes", str(busy.process.pid)).get("suspension", {}).get("asleep")
    urgent.read()
    right = int(bool(was_displaced) and busy.read() == expected)
    row(
        "A busy job that an urgent one displaces: as alone",
        str(right),
        "1",
        "",
        "all",
        met=right == 1,
    )


def main() -> None:
    if all(map(importlib.util.find_spec, ("torch", "transformers"))):
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        with children:
            measure_models() if FIGURE == "models" else measure_training()
    else:
        row(FIGURE, "skipped: python3 lacks torch or transformers")
    print(flush=True)


if __name__ == "__main__":
    main()
