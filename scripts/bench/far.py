"""A store that is far away: as much of S3 as leftoff uses, and git's own server, on loopback."""

from __future__ import annotations

import html
import os
import re
import subprocess
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from machine import Machine

Answer = tuple[int, dict[str, str], bytes]


class Far(ThreadingHTTPServer):
    """Answers each request `delay` seconds late. Making a connection costs nothing."""

    request_queue_size = 1024

    def __init__(self, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.delay, self.url = delay, f"http://127.0.0.1:{self.server_port}"
        self.objects: dict[str, tuple[bytes, datetime]] = {}
        self.counting = threading.Lock()
        # The longest chain of requests in which each began after the one before was answered.
        self.round_trips = self.bytes_sent = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def use_bucket(self, machine: Machine) -> None:
        machine.env |= {
            "LEFTOFF_STORE": "s3://bucket",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def use_git(self, machine: Machine) -> None:
        self.repositories = machine.root.parent
        machine.call("git", "init", "-q", "--bare", self.repositories / "store.git")
        machine.env["LEFTOFF_STORE"] = f"git+{self.url}/store.git"

    def listing(self, prefix: str, delimiter: str | None) -> str:
        entries = {}
        for key, (content, stored) in sorted(self.objects.copy().items()):
            if not key.startswith(prefix):
                continue
            if delimiter and delimiter in key[len(prefix) :]:
                key = key[: key.index(delimiter, len(prefix)) + 1]
                entries[key] = f"<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>"
            else:
                facts = f"<Size>{len(content)}</Size><LastModified>{stored.isoformat()}"
                entries[key] = f"<Contents><Key>{key}</Key>{facts}</LastModified></Contents>"
        return f"<ListBucketResult>{''.join(entries.values())}</ListBucketResult>"


class Handler(BaseHTTPRequestHandler):
    server: Far
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def answer(self) -> None:
        far, url = self.server, urlsplit(self.path)
        before = far.round_trips
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        time.sleep(far.delay)
        serve = self.git if url.path.startswith("/store.git/") else self.s3
        status, headers, content = serve(unquote(url.path), url.query, body)
        sent = b"" if self.command == "HEAD" else content
        with far.counting:
            far.round_trips = max(far.round_trips, before + 1)
            far.bytes_sent += len(sent)
        self.send_response(status)
        for header in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(sent)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def s3(self, path: str, query: str, body: bytes) -> Answer:
        objects, key = self.server.objects, path.removeprefix("/bucket/")
        asked, tag = dict(parse_qsl(query)), {"ETag": '"1"'}
        if "list-type" in asked:
            listing = self.server.listing(asked.get("prefix", ""), asked.get("delimiter"))
            return 200, {}, listing.encode()
        if self.command == "PUT":
            objects[key] = body, datetime.now(UTC)
            return 200, tag, b""
        if self.command == "POST":
            keys = re.findall("<Key>(.*?)</Key>", body.decode())
            for key in keys:
                objects.pop(html.unescape(key), None)
            deleted = "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys)
            return 200, {}, f"<DeleteResult>{deleted}</DeleteResult>".encode()
        if self.command == "DELETE":
            objects.pop(key, None)
            return 204, {}, b""
        if key not in objects:
            return 404, {}, b"<Error><Code>NoSuchKey</Code></Error>"
        content, stored = objects[key]
        return 200, tag | {"Last-Modified": self.date_time_string(stored.timestamp())}, content

    def git(self, path: str, query: str, body: bytes) -> Answer:
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "dev",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("content-encoding", ""),
            "GIT_PROTOCOL": self.headers.get("git-protocol", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], env=env, input=body)
        head, content = output.split(b"\r\n\r\n", 1)
        return 200, dict(line.split(": ", 1) for line in head.decode().splitlines()), content
