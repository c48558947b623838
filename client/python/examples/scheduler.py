"""Runs a list of jobs on this node, each as soon as its GPU memory is free.

Each line of the list has a size, a priority and a command, as in: 8GiB 0 python train.py
"""

import argparse
import asyncio
import os
import shlex
import sys

import gpukeeper
from gpukeeper import aio


async def run_job(client: aio.Client, line: str) -> bool:
    def say(text: str) -> None:
        print(f"{line}: {text}", flush=True)

    try:
        memory, priority, *command = shlex.split(line, comments=True)
        async with client.lease(
            memory,
            priority=int(priority),
            wait="1d",
            on_wait=lambda place: say(f"is number {place.position} in the queue"),
        ) as lease:
            say(f"starts on {lease.gpus[0]}")
            # `gpukeeper run` adds the agent, which takes the memory over and keeps the limit.
            job = await asyncio.create_subprocess_exec(
                "gpukeeper", "run", "--", *command, env=os.environ | lease.variables
            )
            try:
                await job.wait()
            finally:
                # Also after Ctrl-C, which the job gets too.
                code = await job.wait()
    except (gpukeeper.Error, ValueError) as error:
        say(f"cannot run: {error}")
        return False
    say(f"has ended with {code}")
    return code == 0


async def main(text: str) -> bool:
    lines = [line.strip() for line in text.splitlines()]
    async with aio.Client() as client:
        jobs = [run_job(client, line) for line in lines if line and not line.startswith("#")]
        return all(await asyncio.gather(*jobs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=argparse.FileType(encoding="utf-8-sig"))
    sys.exit(0 if asyncio.run(main(parser.parse_args().list.read())) else 1)
