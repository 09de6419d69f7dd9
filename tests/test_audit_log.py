"""Rotation, retention, a full disk and standard output."""

import json
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from gistline.proxy.reporting.logs import Reader, files_of, rotated_files
from tests.support.servers import GISTLINE, free_port, one_route, wait_for
from tests.test_relay import CHAT, HELLO

SMALL = {"path": "audit.jsonl", "rotate_megabytes": 0.002}


def logged_ids(proxy):
    text = b"".join(file.read_bytes() for file in files_of(proxy.folder / "audit.jsonl"))
    return sorted(json.loads(line)["request_id"] for line in text.split(b"\n")[:-1])


def send(proxy):
    return proxy.http.post(CHAT, json=HELLO, headers={"connection": "close"}).headers["x-gistline-request-id"]


def test_workers_rotate_one_log_and_lose_no_line(start, provider):
    proxy = start(one_route(provider, audit={**SMALL, "console": False}), "--workers", "2", process=True)
    wait_for(lambda: proxy.log.read_text().count("is serving") == 2)
    with ThreadPoolExecutor(8) as pool:
        sent = sorted(pool.map(send, [proxy] * 120))
    proxy.close()
    assert logged_ids(proxy) == sent and "turn 1" not in proxy.log.read_text()
    sizes = [file.stat().st_size for file in rotated_files(proxy.folder / "audit.jsonl")]
    assert len(sizes) > 20 and all(2097 <= size < 3000 for size in sizes)


@pytest.mark.parametrize("retention", [{"keep_files": 1}, {"keep_days": 7}], ids=str)
def test_retention_deletes_only_old_rotated_files(start, provider, retention):
    proxy = start(one_route(provider, audit={**SMALL, **retention}))
    names = "20200101T000000.000000Z", "20200102T000000.000000Z", "backup"
    old, newer, foreign = files = [proxy.folder / f"audit.jsonl.{name}" for name in names]
    for file in files:
        file.touch()
        os.utime(file, None if file is newer else (0, 0))
    send(proxy)
    wait_for(lambda: not old.exists())
    assert newer.exists() and foreign.exists()


def test_the_dashboard_follows_rotation_and_deletion(proxy):
    def requests():
        return proxy.http.get("/dashboard/data").json()["real"]["totals"]["requests"]

    log, rotated = proxy.folder / "audit.jsonl", proxy.folder / "audit.jsonl.20200101T000000.000000Z"
    for count in (1, 2):
        send(proxy)
        proxy.audit(count)
        assert requests() == count
    log.rename(rotated)
    send(proxy)
    wait_for(lambda: requests() == 3)
    line = log.read_bytes()
    with log.open("ab", buffering=0) as file:
        for part, count in ((line[:200], 3), (line[200:], 4)):
            file.write(part)
            assert requests() == count
    rotated.unlink()
    assert requests() == 2


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_fails_no_request_and_spoils_no_later_line(start, provider, tmp_path):
    (tmp_path / "proxy").mkdir()
    (log := tmp_path / "proxy" / "audit.jsonl").write_bytes(b"\n" * 2**20)
    proxy = start(one_route(provider, "passthrough"), process=True)
    for limit in (2**20 + 100, resource.RLIM_INFINITY):
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        assert [proxy.http.post(CHAT, json=HELLO).status_code for _ in range(2)] == [200, 200]
        wait_for(lambda: proxy.log.read_text().count("Cannot write to the audit log") == 2)
    proxy.close()
    torn, *whole = log.read_bytes().lstrip().splitlines()
    assert len(torn) == 100 and len(Reader().decode(b"\n".join(whole))) == len(whole) == 2


def test_a_dash_leaves_standard_output_to_the_audit(provider, proxy):
    config, port = proxy.folder / "container.yaml", free_port()
    config.write_text(json.dumps(one_route(provider, state="state.db", audit="-")))
    command = [*GISTLINE, "serve", "-c", config, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert "listening" in server.stderr.readline()
            proxy.http.post(f"http://127.0.0.1:{port}{CHAT}", json=HELLO)
            assert "audit.path" in proxy.http.get(f"http://127.0.0.1:{port}/dashboard/data").json()["problem"]
        finally:
            server.terminate()
        audit, console = server.communicate()
    assert json.loads(audit)["status"] == 200 and "200  research" in console
