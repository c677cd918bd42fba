"""Measures the service's throughput and latency, its recovery from faults, and a run's throughput on Kafka.

    python benchmarks/service.py                      # throughput and latency
    python benchmarks/service.py latency --data FILE  # on a CSV with a `target` column, not generated sales
    python benchmarks/service.py kills
    python benchmarks/service.py kafka
    unshare -Urm sh -c 'mount -t tmpfs -o size=48m none /mnt
        python benchmarks/service.py disk --directory /mnt'

`kills` and `disk` fail if a row is lost, is learned twice, or is scored against another prediction.
The ratios by CPU time hold on a busy machine too, but leave out the waits for the disk and the network.
"""

import argparse
import asyncio
import gc
import http.client
import itertools
import json
import random
import socket
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import uvloop

from sail_strategies import SAILAutoPipeline, drifting_stream

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from forks import FORKS
from serving.server import REQUEST_HEAD, Server, run_command
from serving.traffic import CHEAP_RUN_FILE, Traffic, generate_labelled_rows

ROUND_COUNT = 3
CLIENT_COUNT = 16
MEMORY_HEADROOM_BYTES = 150 * 2**20
"""What the memory limit allows beyond the server's present use."""


@contextmanager
def run_server(*options, parent_directory=None):
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        server = Server(directory, *options)
        try:
            yield server
        finally:
            server.stop()


def open_connection(port):
    return closing(http.client.HTTPConnection("127.0.0.1", port))


def post_body(connection, path, body):
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    content = response.read()
    assert response.status == 200, content


def get_cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def encode_body(**fields):
    return json.dumps(fields).encode()


def measure_batches(row_count=20_000, round_size=2000, batch_size=100):
    """Predict and label each batch. The library and the service alternate, so other load slows both."""
    X, y = drifting_stream(row_count, drifts=2).frame()
    rows = X.to_dict("records")
    labels = y.tolist()
    model = SAILAutoPipeline(random_state=0).train(rows[:round_size], labels[:round_size])
    library_seconds = service_seconds = library_cpu_seconds = 0.0
    with run_server() as server, open_connection(server.port) as connection:
        server.post("/train", rows=rows[:round_size], labels=labels[:round_size])
        service_cpu_start = get_cpu_seconds(server.process)
        for first_row in range(round_size, row_count, round_size):
            starts = range(first_row, first_row + round_size, batch_size)
            slices = [slice(start, start + batch_size) for start in starts]
            batches = [(rows[part], list(range(part.start, part.stop)), labels[part]) for part in slices]
            bodies = [(encode_body(rows=X, ids=ids), encode_body(ids=ids, labels=y)) for X, ids, y in batches]

            start_time = time.perf_counter()
            cpu_start = time.process_time()
            for X, ids, y in batches:
                model.observe(X, ids)
                model.label(ids, y)
            library_cpu_seconds += time.process_time() - cpu_start
            library_seconds += time.perf_counter() - start_time

            start_time = time.perf_counter()
            for predict_body, label_body in bodies:
                post_body(connection, "/predict", predict_body)
                post_body(connection, "/label", label_body)
            service_seconds += time.perf_counter() - start_time
        service_cpu_seconds = get_cpu_seconds(server.process) - service_cpu_start
    timed_row_count = row_count - round_size
    print(
        f"Batches of {batch_size}: {timed_row_count / service_seconds:,.0f} rows/s served, "
        f"{timed_row_count / library_seconds:,.0f} in process: {library_seconds / service_seconds:.0%} "
        f"(by CPU time {library_cpu_seconds / service_cpu_seconds:.0%}, of {service_cpu_seconds:.1f} s)"
    )


def run_empty_server(listener):
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()

    @app.post("/predict")
    async def return_nothing():
        return {}

    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


async def measure_request_rates(process, port, bodies, seconds):
    """Return the requests for each second, and for each CPU second of `process`."""

    async def run_client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        count = 0
        while time.perf_counter() < start_time + seconds:
            body = next(bodies)
            writer.write(REQUEST_HEAD % (b"/predict", len(body)) + body)
            headers = await reader.readuntil(b"\r\n\r\n")
            assert headers.startswith(b"HTTP/1.1 200"), headers
            await reader.readexactly(int(headers.partition(b"content-length: ")[2].partition(b"\r")[0]))
            count += 1
        writer.close()
        return count

    start_time = time.perf_counter()
    cpu_start = get_cpu_seconds(process)
    count = sum(await asyncio.gather(*(run_client() for _ in range(CLIENT_COUNT))))
    return count / (time.perf_counter() - start_time), count / (get_cpu_seconds(process) - cpu_start)


def measure_single_rows():
    X, y = drifting_stream(10_000, drifts=0).frame()
    rows = X.to_dict("records")
    bodies = [encode_body(rows=[row]) for row in rows[5000:]]
    bodies_with_ids = (
        body[:-1] + b', "ids": [%d]}' % row_id for row_id, body in enumerate(itertools.cycle(bodies))
    )
    with run_server() as server, socket.create_server(("127.0.0.1", 0)) as listener:
        empty_server = FORKS.Process(target=run_empty_server, args=(listener,), daemon=True)
        empty_server.start()
        server.post("/train", rows=rows[:5000], labels=y[:5000].tolist())
        cases = {
            "empty": (empty_server, listener.getsockname()[1], itertools.cycle(bodies)),
            "without ids": (server.process, server.port, itertools.cycle(bodies)),
            "with ids": (server.process, server.port, bodies_with_ids),
        }
        rounds = [
            {name: uvloop.run(measure_request_rates(*case, seconds=1.5)) for name, case in cases.items()}
            for _ in range(ROUND_COUNT)
        ]
        empty_server.kill()
    rates = {name: np.median([result[name] for result in rounds], axis=0) for name in cases}
    for name in ("without ids", "with ids"):
        clock_ratio, cpu_ratio = rates[name] / rates["empty"]
        print(
            f"Single rows from {CLIENT_COUNT} clients, {name}: {rates[name][0]:,.0f} requests/s, against "
            f"{rates['empty'][0]:,.0f} of an empty endpoint: {clock_ratio:.0%} (by CPU time {cpu_ratio:.0%})"
        )


def generate_sales(day_count=200, shop_count=1000):
    rng = np.random.default_rng(0)
    day, shop = np.divmod(np.arange(day_count * shop_count), shop_count)
    price = rng.uniform(1, 3, len(day)).round(2)
    level = rng.lognormal(4, 1, shop_count)[shop] * np.where(day % 7 > 4, 1.3, 1)
    sales = level / price * rng.lognormal(0, 0.1, len(day))
    dates = pd.date_range("2024-01-01", periods=day_count).strftime("%Y-%m-%d")[day]
    return pd.DataFrame(
        {"day": dates, "shop": [f"s{index}" for index in shop], "price": price, "target": sales}
    )


def measure_latency(data_path):
    """Time single predictions while the model learns, after a long history: over HTTP, and in Python."""
    table = pd.read_csv(data_path).drop(columns="step", errors="ignore") if data_path else generate_sales()
    labels = table.pop("target").tolist()
    rows = json.loads(table.to_json(orient="records"))
    history_size = int(0.4 * len(table))
    task = "regression" if len(set(labels)) > 10 else "classification"
    slices = [
        slice(history_size),
        *(slice(start, start + 1000) for start in range(history_size, len(rows), 1000)),
    ]
    bodies = [encode_body(rows=rows[part], labels=labels[part]) for part in slices]
    gc.freeze()  # Otherwise the collector's passes over these rows would be timed.
    print(f"After a history of {history_size:,} rows:")
    with (
        run_server("--task", task, "--max-body-mb", 128) as server,
        open_connection(server.port) as trainer,
        open_connection(server.port) as client,
    ):
        time_predictions(
            "/predict",
            [partial(post_body, trainer, "/train", body) for body in bodies],
            lambda index: post_body(client, "/predict", encode_body(rows=[rows[-1 - index]], ids=[index])),
        )
    model = SAILAutoPipeline(task=task, background=True, random_state=0)
    time_predictions(
        "observe with background=True",
        [partial(model.train, rows[part], labels[part]) for part in slices],
        lambda index: model.observe([rows[-1 - index]], [index]),
    )


def time_predictions(name, training_steps, predict_row, seconds=15):
    """Predict a row every 5 ms, while a thread runs the `training_steps` after the first one."""
    predictions = []
    trainings = []

    def run_training():
        deadline = time.perf_counter() + seconds
        for step in itertools.takewhile(lambda _: time.perf_counter() < deadline, training_steps[1:]):
            start_time = time.perf_counter()
            step()
            trainings.append((start_time, time.perf_counter()))

    training_steps[0]()
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(run_training)
        while not training.done():
            start_time = time.perf_counter()
            predict_row(len(predictions))
            predictions.append((start_time, time.perf_counter() - start_time))
            time.sleep(0.005)
        training.result()
    start_times, latencies = np.array(predictions).T
    durations = [end - start for start, end in trainings]
    median_duration = np.median(durations)
    refits = [(start, end) for start, end in trainings if end - start > 3 * median_duration]
    is_during_refit = np.array(
        [any(start <= moment <= end for start, end in refits) for moment in start_times]
    )
    samples = {
        f"during {len(trainings)} batches of 1,000 ({median_duration:.2f} s at the median)": latencies,
        f"during the {len(refits)} with a refit (up to {max(durations):.1f} s)": latencies[is_during_refit],
    }
    for period, sample in samples.items():
        if len(sample):
            p50, p99, maximum = np.percentile(sample, [50, 99, 100]) * 1000
            print(
                f"{name}, {period}: {len(sample):,} rows, p50 {p50:.1f} ms, p99 {p99:.1f}, max {maximum:.0f}"
            )


@contextmanager
def run_traffic(server, uses_train):
    """Run four retrying clients, and then verify the service against their account."""
    with Traffic(server, client_count=4, uses_train=uses_train) as traffic:
        yield traffic
    server.restart()
    traffic.assert_service_agrees()
    journal_bytes = sum(path.stat().st_size for path in server.directory.glob("journal*"))
    print(
        f"{traffic.row_count:,} rows were learned once each and scored as served, "
        f"with {traffic.retry_count:,} retries. The journal has {journal_bytes / 2**20:.1f} MB."
    )


def damage_file(path, rng):
    """Truncate the file at `path`, or overwrite some of its bytes."""
    content = path.read_bytes()
    position = rng.randrange(len(content))
    tail = rng.choice([b"", rng.randbytes(64) + content[position + 64 :]])
    path.write_bytes(content[:position] + tail)


def get_newest_version_path(server):
    return max(server.directory.glob("versions/*.sail"), key=lambda path: int(path.stem))


def exceed_memory_limit(server, body):
    """Send the large `body`, and kill the server when it exceeds its limit, as a container's runtime does."""
    process = psutil.Process(server.process.pid)
    limit_bytes = process.memory_info().rss + MEMORY_HEADROOM_BYTES
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(server.send, "/train", body)
        while process.memory_info().rss < limit_bytes:
            assert not request.done(), "The large request stayed within the memory limit."
            time.sleep(0.002)
        server.stop()


def run_kills(kill_count):
    """Kill a service with the default model under load. Half of the kills come with another fault."""
    rng = random.Random(0)
    rows, labels = generate_labelled_rows(200_000, rng)
    large_body = encode_body(rows=rows, labels=labels)
    faults = ["none"] * 4 + [
        "at start",
        "checkpoint",
        "checkpoint and copy",
        "description",
        "torn journal",
        "memory",
    ]
    fault_counts = Counter()
    quarantined_count = 0
    options = "--task", "regression", "--checkpoint-seconds", 0
    with run_server(*options) as server, run_traffic(server, uses_train=True) as traffic:
        for fault in itertools.islice(itertools.cycle(faults), kill_count):
            fault_counts[fault] += 1
            if fault != "at start":
                traffic.wait_for_progress()
                time.sleep(rng.uniform(0, 0.2))
            if fault == "memory":
                exceed_memory_limit(server, large_body)
            server.stop()
            if fault.startswith("checkpoint"):
                damage_file(server.directory / "model.sail", rng)
            if fault == "checkpoint and copy":
                damage_file(get_newest_version_path(server), rng)
            if fault == "description":
                get_newest_version_path(server).with_suffix(".json").write_text('{"vers')
            if fault == "torn journal":
                with (server.directory / "journal.sqlite-wal").open("ab") as log:
                    log.write(rng.randbytes(3000))
            server.start()
            notes = server.get("/status")["recovery"]
            quarantined_count += sum(f"{len(large_body):,} bytes" in note for note in notes)
    print(f"The server was killed {kill_count} times, with these faults: {dict(fault_counts)}.")
    print(f"{quarantined_count} of the requests that exceeded the memory limit had reached the journal.")


def fill_disk(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while file.write(bytes(4096)) and file.tell() < 2**30:
            pass
        raise SystemExit(f"{path.parent} has over 1 GB free. Give a small file system.")


def run_full_disks(directory):
    """Fill the file system of `directory` three times under load. Once, the server is killed too."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as run_file:
        run_file.write(CHEAP_RUN_FILE)
        run_file.flush()
        options = "--config", run_file.name, "--checkpoint-seconds", 0
        # Every client uses ids, since a prediction without them is not journalled on a full disk.
        with (
            run_server(*options, parent_directory=directory) as server,
            run_traffic(server, uses_train=False) as traffic,
        ):
            filler_path = server.directory / "filler"
            for turn in range(3):
                traffic.wait_for_progress()
                rejected_count = traffic.status_counts[507]
                while traffic.status_counts[507] < rejected_count + 50:
                    fill_disk(filler_path)
                    time.sleep(0.01)
                if turn == 1:
                    server.restart()
                server.post("/predict", rows=[{"a": 1, "b": 2}])
                filler_path.unlink()
            traffic.wait_for_progress()
    print(f"The disk was full 3 times, and {traffic.status_counts[507]} requests got status 507.")


def measure_kafka(row_count=30_000):
    """Run the default model on the same rows from a JSON Lines file, and from a topic of a mock cluster."""
    from serving.kafka_cluster import MockCluster

    X, y = drifting_stream(row_count, drifts=2).frame()
    lines = X.assign(y=y).to_json(orient="records", lines=True).encode().splitlines()
    with tempfile.TemporaryDirectory() as directory, closing(MockCluster()) as cluster:
        Path(directory, "rows.jsonl").write_bytes(b"\n".join(lines))
        Path(directory, "warm-up.jsonl").write_bytes(b"\n".join(lines[:2000]))
        cluster.write_messages("rows", lines, range(1, row_count + 1))
        sources = {
            "warm-up": [Path(directory, "warm-up.jsonl")],
            "file": [Path(directory, "rows.jsonl")],
            "Kafka": [cluster.get_url("rows"), "--stop-at-end"],
            "Kafka with an output topic": [cluster.get_url("rows"), "--stop-at-end", "--output-topic", "out"],
        }
        timings = {}
        for name, source in sources.items():
            start = np.array([time.perf_counter(), time.process_time()])
            run_command("run", *source, "--target", "y", "--no-report", "--out", Path(directory, name))
            timings[name] = np.array([time.perf_counter(), time.process_time()]) - start
            summary = json.loads(Path(directory, name, "summary.json").read_text())
            assert name == "warm-up" or summary["rows"] == row_count
    for name in list(sources)[2:]:
        clock_ratio, cpu_ratio = timings["file"] / timings[name]
        print(
            f"{name}: {row_count / timings[name][0]:,.0f} rows/s, which is {clock_ratio:.0%} of the rate "
            f"from a file (by CPU time {cpu_ratio:.0%})"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["batches", "single", "latency"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--directory", type=Path)
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    if "disk" in arguments.parts and not arguments.directory:
        parser.error("disk needs --directory, on a small file system of its own.")
    parts = {
        "batches": measure_batches,
        "single": measure_single_rows,
        "latency": partial(measure_latency, arguments.data),
        "kills": partial(run_kills, arguments.kills),
        "disk": partial(run_full_disks, arguments.directory),
        "kafka": measure_kafka,
    }
    for name in arguments.parts:
        parts[name]()


if __name__ == "__main__":
    main()
