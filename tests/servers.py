"""Real servers for the tests, all on the loopback address."""

import http.client
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BIN = Path(sys.executable).parent
SECRET = "not-a-real-secret-7c1f"
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "not-a-real-key",
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def process(*command, env=None, cwd="/"):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = os.environ | (env or {})
    child = subprocess.Popen(list(map(str, command)), env=environment, cwd=cwd, **quiet)
    try:
        yield child
    finally:
        child.kill()
        child.wait()


def wait_for_port(port):
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@contextmanager
def scheduler_process(*options, env=None):
    port = free_port()
    with process(BIN / "dask", "scheduler", "--port", port, *LOOPBACK, *options, env=env):
        wait_for_port(port)
        yield f"tcp://127.0.0.1:{port}"


def worker_process(address, *options, env=None):
    single = "--nthreads", 1, "--no-nanny"
    return process(BIN / "dask", "worker", address, *LOOPBACK, *single, *options, env=env)


@contextmanager
def s3_process(folder, weed=None):
    """The port of moto's server or, given the path of its program, of SeaweedFS."""
    port = free_port()
    command = BIN / "moto_server", "-H", "127.0.0.1", "-p", port
    if weed:
        ports = [
            f"-{part}.port{kind}={free_port()}"
            for part in ("master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        command = (
            *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *ports),
            *("-s3", f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=50"),
            *(f"-filer.localSocket={folder}/f.sock", f"-s3.localSocket={folder}/s.sock"),
        )
    with process(*command, env=CREDENTIALS, cwd=folder):
        wait_for_port(port)
        yield port


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if refusal := self.server.interfere(self.command):
            status = refusal[0]
            content = f"<Error><Code>{refusal[1]}</Code></Error>".encode()
            headers = [("Content-Length", len(content))]
        else:
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
            upstream.request(
                self.command,
                self.path,
                body,
                {k: v for k, v in self.headers.items() if k != "Expect"},
            )
            response = upstream.getresponse()
            status, content = response.status, response.read()
            upstream.close()
            dropped = (
                "connection",
                "transfer-encoding",
                *["content-length"] * (self.command != "HEAD"),
            )
            headers = [(k, v) for k, v in response.getheaders() if k.lower() not in dropped]
            headers += [("Content-Length", len(content))] * (self.command != "HEAD")
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def handle(self):
        with suppress(ConnectionError):  # Tests kill the clients.
            super().handle()


@contextmanager
def gateway(port):
    """Stands before the S3 server. ``interfere(method)`` may give a status and an error code."""
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forwarder) as server:
        server.upstream = port
        server.interfere = lambda method: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
