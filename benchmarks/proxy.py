"""The proxy's CPU per request beside NeMo Evaluator's and a bare proxy's, then 1,000 streams.

Everything runs on loopback. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

import aiohttp
import psutil
from aiohttp import web

ROUTE = "/v1/chat/completions"
REASONING = "First add the two smaller amounts, and then check the sum.\n" * 55
ANSWER = "The total comes to forty-two, as both methods agree. " * 10
CONCURRENCY, ROUNDS = 32, 3
OUR_REQUESTS, NEMO_REQUESTS = 5000, 600
STREAMS, EVENTS, PACE = 1000, 60, 0.2
PIECE = "and then one more step "

# NeMo's defaults, but for a cache folder that no other run shares.
NEMO = """
import sys
from nemo_evaluator.adapters.adapter_config import AdapterConfig, InterceptorConfig
from nemo_evaluator.adapters.server import AdapterServer
url, folder, port = sys.argv[1:]
reasoning = InterceptorConfig(name="reasoning", config={"cache_dir": folder + "/cache"})
config = AdapterConfig(interceptors=[InterceptorConfig(name="endpoint"), reasoning])
AdapterServer(url, folder, config, int(port)).run()
"""

# The floor: it passes the bytes on, and looks at nothing.
BARE = """
import asyncio, sys, aiohttp
from aiohttp import web
async def main(url, port):
    async def handle(request):
        async with session.post(url, data=await request.read()) as reply:
            return web.Response(body=await reply.read(), content_type="application/json")
    async with aiohttp.ClientSession() as session:
        server = web.Server(handle, access_log=None)
        await asyncio.get_running_loop().create_server(server, "127.0.0.1", int(port))
        await asyncio.Event().wait()
asyncio.run(main(*sys.argv[1:]))
"""


def completion(kind, **choice):
    envelope = {"id": "c", "object": kind, "created": 1, "model": "m"}
    return json.dumps({**envelope, "choices": [{"index": 0, **choice}]}).encode()


def event(text, finish=None):
    chunk = completion("chat.completion.chunk", delta={"content": text}, finish_reason=finish)
    return b"data: " + chunk + b"\n\n"


MESSAGE = {"role": "assistant", "content": f"<think>{REASONING}</think>\n\n{ANSWER}"}
REPLY = completion("chat.completion", message=MESSAGE, finish_reason="stop")


async def upstream(request):
    """The first answer token carries the time at which it was sent."""
    asked = await request.json()
    if not asked.get("stream"):
        return web.Response(body=REPLY, content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(event(asked["opener"]))
    piece = event(PIECE)
    for _ in range(asked["events"]):
        await asyncio.sleep(asked["pace"])
        await response.write(piece)
    await response.write(event("</think>\n\n"))
    await asyncio.sleep(asked["pace"])
    await response.write(event(f"@{time.monotonic()}@"))
    await asyncio.sleep(asked["pace"])
    await response.write(event("", "stop") + b"data: [DONE]\n\n")
    return response


@contextmanager
def server(*command):
    """Run a command that takes a port last. Give its process and its chat route."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = os.environ | {"NEMO_EVALUATOR_TELEMETRY_LEVEL": "0", "ADAPTER_HOST": "127.0.0.1"}
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen([*command, str(port)], env=env, stdout=log, stderr=subprocess.STDOUT)
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(log.read().decode())
                time.sleep(0.05)
            yield process, f"http://127.0.0.1:{port}{ROUTE}"
        finally:
            process.terminate()
            process.wait()


def thinktrace(url, folder):
    return server(
        sys.executable, "-m", "thinktrace", "serve", "--upstream", url, "-o", folder, "--port"
    )


def question(number):
    return {"model": "m", "messages": [{"role": "user", "content": f"What is {number} plus one?"}]}


async def cpu_per_request(process, url, count, expected=ANSWER):
    numbers = iter(range(count))

    async def work(session):
        for number in numbers:
            async with session.post(url, json=question(number)) as response:
                content = (await response.json())["choices"][0]["message"]["content"]
            if content != expected:
                sys.exit(f"{url} gave a wrong answer.")

    before = sum(process.cpu_times()[:4])
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work(session) for _ in range(CONCURRENCY)))
    await asyncio.sleep(0.5)  # the last commit is part of the cost
    return (sum(process.cpu_times()[:4]) - before) / count


async def streams(url, count, events, pace, at_once):
    """The delay of each first answer token, and the most streams that were open together.

    Every other stream has no opener, so the proxy has to hold its text until the closer.
    """
    delays, open_now, most = [], 0, 0

    async def one(session, number):
        nonlocal open_now, most
        await asyncio.sleep(number / 500 if at_once else 0)
        script = {
            "stream": True,
            "opener": "<think>" * (number % 2),
            "events": events,
            "pace": pace,
        }
        async with session.post(url, json=question(number) | script) as response:
            open_now += 1
            most = max(most, open_now)
            async for line in response.content:
                if b"@" in line:
                    delays.append(time.monotonic() - float(line.split(b"@")[1]))
        open_now -= 1

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0 if at_once else 1)
    ) as session:
        await asyncio.gather(*(one(session, number) for number in range(count)))
    return delays, most


def compare_cpu(url, folder, nemo_python):
    with (
        thinktrace(url, f"{folder}/cpu") as ours,
        server(nemo_python, "-c", NEMO, url, f"{folder}/nemo") as nemo,
        server(sys.executable, "-c", BARE, url) as bare,
    ):
        unsplit = (*bare, OUR_REQUESTS, MESSAGE["content"])
        loads = ((*ours, OUR_REQUESTS), (*nemo, NEMO_REQUESTS), unsplit)
        for process, address, _, *expected in loads:
            asyncio.run(cpu_per_request(process, address, 100, *expected))
        rounds = [[asyncio.run(cpu_per_request(*load)) for load in loads] for _ in range(ROUNDS)]
    our_cost, their_cost, floor = map(median, zip(*rounds, strict=True))
    print(f"CPU per request ({len(REPLY):,}-byte reply, {CONCURRENCY} at once, median of {ROUNDS})")
    print(f"  thinktrace  {our_cost * 1000:.2f} ms\n  NeMo        {their_cost * 1000:.2f} ms")
    print(f"  ratio       1/{their_cost / our_cost:.1f} (target: 1/10)")
    print(f"  bare proxy  {floor * 1000:.2f} ms (ours: {our_cost / floor:.1f}x)")
    return our_cost * 10 <= their_cost


def growth(url, folder):
    """A proxy of its own for each size."""
    for count in (OUR_REQUESTS // 2, 5 * OUR_REQUESTS):
        with thinktrace(url, f"{folder}/{count}") as (process, proxy):
            cost = asyncio.run(cpu_per_request(process, proxy, count))
            peak = peak_megabytes(process)
        print(f"{count:>6,} requests: {cost * 1000:.2f} ms of CPU each, {peak:.0f} MB")


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def report_delay(label, direct, proxied):
    (a, b), (c, d) = (
        (1000 * median(x), 1000 * quantiles(x, n=100, method="inclusive")[-1])
        for x in (direct, proxied)
    )
    print(
        f"  {label}: {c - a:.2f} ms at the median "
        f"(median and p99: {a:.2f} and {b:.1f} direct, {c:.2f} and {d:.1f} proxied)"
    )


def many_streams(url, folder):
    few, many = (100, 3, 0.002, False), (STREAMS, EVENTS, PACE, True)
    with thinktrace(url, f"{folder}/streams") as (process, proxy):
        alone = [asyncio.run(streams(address, *few))[0] for address in (url, proxy)]
        direct, _ = asyncio.run(streams(url, *many))
        proxied, most = asyncio.run(streams(proxy, *many))
        peak = peak_megabytes(process)
    metrics = json.loads(Path(folder, "streams", "eval_factory_metrics.json").read_text())[
        "reasoning"
    ]
    counted = [metrics[n] for n in ("total_responses", "total_reasoning_words", "vr")]
    sent = [few[0] + STREAMS, (few[0] * few[1] + STREAMS * EVENTS) * len(PIECE.split()), 1.0]
    print(f"{most:,} streams at once, {1 / PACE:g} events a second each")
    print(f"  peak memory  {peak:.0f} MB (target: under 200)")
    print(f"  responses, words and VR: sent {sent}, counted {counted}")
    print("Time added to the first answer token")
    report_delay("one stream", *alone)
    report_delay(f"{STREAMS:,} streams", direct, proxied)
    return most == len(proxied) == STREAMS and counted == sent and peak < 200


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    nemo = str(Path(__file__).parent.parent / ".venv-nemo/bin/python")
    parser.add_argument("--nemo", default=nemo, help="a Python that has nemo-evaluator 0.2.8")
    parser.add_argument("--be-upstream", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    if arguments.be_upstream:
        app = web.Application()
        app.router.add_post(ROUTE, upstream)
        web.run_app(
            app, host="127.0.0.1", port=arguments.be_upstream, backlog=4096, access_log=None
        )
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        server(sys.executable, __file__, "--be-upstream") as (_, url),
    ):
        met = [compare_cpu(url, folder, arguments.nemo), many_streams(url, folder)]
        growth(url, folder)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
