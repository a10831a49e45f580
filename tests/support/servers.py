"""Throwaway Postgres, Redis, PgBouncer and nginx servers on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from scripts.programs import find_program

NGINX_SITE = Path(__file__).parents[2] / "deploy" / "nginx.conf"
# Postgres and PgBouncer refuse to run as root.
USER = "nobody" if os.geteuid() == 0 else None


def program(name):
    if not (found := find_program(name)):
        raise RuntimeError(f"{name} is not installed. `python3 scripts/check.py` installs what the tests need.")
    return found


_PORTS_GIVEN = set()


def free_port():
    """Never the same one twice: its server may not be listening yet, or may be stopped for a while."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _PORTS_GIVEN:
            _PORTS_GIVEN.add(port)
            return port


def wait_for_port(port, process, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        try:
            return socket.create_connection(("127.0.0.1", port), 1).close()
        except OSError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{process.args[0]} did not start") from None
            time.sleep(0.02)


def family(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


@contextmanager
def frozen(pid):
    """The process and its children keep their connections open, and answer nothing."""
    psutil.Process(pid).suspend()
    members = family(pid)
    try:
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.suspend()
        yield
    finally:
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.resume()


class _Server:
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="longtalk-"))
        if USER:
            shutil.chown(self.folder, USER)
        self.port = free_port()
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    @property
    def pid(self):
        return self.process.pid

    def launch(self, name, *arguments, **options):
        command = [program(name), *arguments]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL, **options)
        wait_for_port(self.port, self.process)

    def stop(self):
        self.process.kill()
        self.process.wait()


class Postgres(_Server):
    def __init__(self, *, durable=False):
        self.durable = durable

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    @property
    def pid(self):
        return int((self.folder / "data" / "postmaster.pid").read_text().split()[0])

    def prepare(self):
        self.run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -N 200 {'' if self.durable else '-F'}"
        self.run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self, mode="immediate"):
        """By default as a crash does, without a checkpoint."""
        if (self.folder / "data" / "postmaster.pid").exists():
            self.run("pg_ctl", "stop", "-w", "-D", "data", "-m", mode)

    def execute(self, statement, database="postgres"):
        return self.run("psql", "-XAt", "-v", "ON_ERROR_STOP=1", self.url(database), "-c", statement)

    def run(self, name, *arguments):
        command = [program(name), *arguments]
        return subprocess.check_output(command, cwd=self.folder, user=USER, text=True).strip()


class PgBouncer(_Server):
    """In transaction mode, with few server connections, so that its clients really share them."""

    def __init__(self, postgres, pool_size=4):
        self.postgres, self.pool_size = postgres, pool_size

    url = Postgres.url

    def prepare(self):
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {self.pool_size}\nserver_round_robin = 1\n"
            "server_login_retry = 1\nlogfile = log\n"
        )

    def start(self):
        self.launch("pgbouncer", "-q", "pgbouncer.ini", user=USER)


class Redis(_Server):
    def __init__(self, *options):
        self.options = options

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def start(self):
        self.launch("redis-server", "--port", str(self.port), "--bind", "127.0.0.1", "--save", "", *self.options)

    def execute(self, *command):
        return subprocess.check_output([program("redis-cli"), "-p", str(self.port), *command], text=True).strip()


class RedisCluster(ExitStack):
    """Three primaries, each with a third of the slots."""

    def __enter__(self):
        self.nodes = [
            self.enter_context(Redis("--cluster-enabled", "yes", "--cluster-port", str(free_port()))) for _ in range(3)
        ]
        self.url = f"redis+cluster://127.0.0.1:{self.nodes[0].port}"
        for place, node in enumerate(self.nodes):
            node.execute("cluster", "addslotsrange", str(16384 * place // 3), str(16384 * (place + 1) // 3 - 1))
        for node in self.nodes[1:]:
            self.nodes[0].execute("cluster", "meet", "127.0.0.1", str(node.port), node.options[-1])
        while not all("cluster_state:ok" in node.execute("cluster", "info") for node in self.nodes):
            time.sleep(0.1)
        return self


class Nginx(_Server):
    """The shipped `deploy/nginx.conf`, with nothing changed but its addresses."""

    def __init__(self, first_port, second_port):
        self.replicas = first_port, second_port

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def prepare(self):
        site = NGINX_SITE.read_text().replace("listen 8080", f"listen 127.0.0.1:{self.port}")
        for shipped, port in zip((8001, 8002), self.replicas, strict=True):
            site = site.replace(f":{shipped} ", f":{port} ")
        scratch = "".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (self.folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {scratch}\n{site} }}"
        )

    def start(self):
        self.launch("nginx", "-p", str(self.folder), "-c", "nginx.conf", "-e", "log")
