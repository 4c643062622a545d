"""Real servers on loopback: OpenSSH's sshd and agent, Git over HTTPS, S3 and a two-node Slurm."""

import getpass
import http.client
import http.server
import json
import os
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest
from box import need, wait_for
from forge import new_key
from tools import newest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def system_program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return found or pytest.skip(f"{name} is not installed")


@contextmanager
def running(box, log, *words, env=None):
    with (box.top / log).open("a") as file:
        process = subprocess.Popen(
            words, env=box.env | (env or {}), stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


class Sshd:
    """Its one key may only speak Git, as docs/reference/hub.md advises."""

    def __init__(self, box):
        self._box, self._stack, self.port = box, ExitStack(), free_port()
        self._program = system_program("sshd")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        top, host_key, login = box.top, new_key(box, "sshd-key"), new_key(box, "login-key")
        forced = 'restrict,command="git-shell -c \\"$SSH_ORIGINAL_COMMAND\\""'
        (top / "authorized").write_text(f"{forced} {Path(f'{login}.pub').read_text()}")
        (top / "known").write_text(f"lab {Path(f'{host_key}.pub').read_text()}")
        (top / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {host_key}\nPidFile none\n"
            f"AuthorizedKeysFile {top}/authorized\nStrictModes no\nUsePAM no\nPermitUserRC no\n"
            f"PasswordAuthentication no\nMaxStartups 100\nKexAlgorithms curve25519-sha256\n"
            f"SetEnv HOME={top}/home GIT_CONFIG_NOSYSTEM=1\n"
        )
        (top / "ssh_config").write_text(
            f"Host lab\n HostName 127.0.0.1\n Port {self.port}\n User {getpass.getuser()}\n"
            f" HostKeyAlias lab\n IdentityFile {login}\n IdentitiesOnly yes\n BatchMode yes\n"
            f" UserKnownHostsFile {top}/known\n StrictHostKeyChecking yes\n"
        )
        self.env = {"GIT_SSH_COMMAND": f"ssh -F {top}/ssh_config"}

    def start(self):
        words = [self._program, "-D", "-e", "-f", f"{self._box.top}/sshd_config"]
        self._stack.enter_context(running(self._box, "sshd.log", *words))
        wait_for(lambda: answers(self.port), "sshd to listen")

    def stop(self):
        self._stack.close()


@contextmanager
def ssh_agent(box):
    need("ssh-agent")
    place = box.top / "agent"
    with running(box, "agent.log", "ssh-agent", "-D", "-a", str(place)):
        env = {"SSH_AUTH_SOCK": str(place)}
        # Its socket is there a moment before it listens. Exit 1 means that it holds no key.
        wait_for(lambda: box.sh("ssh-add", "-l", env=env, code=None).returncode == 1, "the agent")
        yield env


@contextmanager
def https(box):
    """Serves the repositories in the box through `git http-backend`. Yields a URL and a CA file."""
    need("openssl")
    certificate, key = box.top / "tls.crt", box.top / "tls.key"
    box.sh(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=hub"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
    )

    class Backend(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            env = box.env | {
                "GIT_PROJECT_ROOT": str(box.top),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": "host",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            }
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            done = subprocess.run(
                ["git", "http-backend"], input=sent, env=env, capture_output=True, check=False
            )
            head, _, body = done.stdout.partition(b"\r\n\r\n")
            status = b"404 Not Found" if b"Status: 404" in head else b"200 OK"
            length = b"Content-Length: %d" % len(body)
            self.wfile.write(b"\r\n".join([b"HTTP/1.0 " + status, head, length, b"", body]))

        do_POST = do_GET

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Backend) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://host:hunter2@127.0.0.1:{server.server_port}", str(certificate)
        finally:
            server.shutdown()


@contextmanager
def slurm(box):
    """Two nodes, n1 and n2, of one CPU each. Yields the environment that reaches them."""
    munged, controller, node = map(system_program, ("munged", "slurmctld", "slurmd"))
    need("sbatch")
    if os.geteuid():
        pytest.skip("Slurm's nodes need root")
    top = box.top / "slurm"
    for name in ("state", "n1", "n2"):
        (top / name).mkdir(parents=True)
    (top / "munge.key").write_bytes(os.urandom(128))
    (top / "munge.key").chmod(0o600)
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmUser": "root",
        "AuthInfo": f"socket={top}/munge",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "MailProg": "/bin/true",
        "StateSaveLocation": f"{top}/state",
        "SlurmdSpoolDir": f"{top}/%n",
        "SlurmctldPidFile": f"{top}/ctld.pid",
        "SlurmdPidFile": f"{top}/%n.pid",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,sched_min_interval=0",
        "ReturnToService": 2,
    }
    lines = [f"{key}={value}" for key, value in settings.items()]
    lines += [
        f"NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={free_port()} CPUs=1"
        for name in ("n1", "n2")
    ]
    lines.append("PartitionName=all Nodes=n1,n2 Default=YES State=UP")
    (top / "slurm.conf").write_text("\n".join(lines) + "\n")
    env = {"SLURM_CONF": str(top / "slurm.conf")}

    def idle():
        said = box.sh("sinfo", "-h", "-N", "-o", "%t", env=env, code=None).stdout
        return said.split() == ["idle", "idle"]

    files = [f"--{kind}-file={top}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with ExitStack() as stack:
        stack.enter_context(
            running(box, "munge.log", munged, "-Ff", f"--socket={top}/munge", *files)
        )
        wait_for((top / "munge").exists, "munge's socket")
        stack.enter_context(running(box, "slurm.log", controller, "-D", env=env))
        wait_for(lambda: answers(settings["SlurmctldPort"]), "the controller to listen")
        for name in ("n1", "n2"):
            stack.enter_context(running(box, "slurm.log", node, "-D", "-N", name, env=env))
        wait_for(idle, "both nodes to be idle")
        try:
            yield env
        finally:
            box.sh("scancel", "--partition=all", env=env)
            wait_for(idle, "the jobs to end")


class S3:
    """SeaweedFS, with the bucket `lab`. One account may do all, and another only read."""

    def __init__(self, top):
        self._top, self._program, self._process = top, newest("weed"), None
        kinds = ("master", "volume", "filer", "s3")
        with ExitStack() as stack:
            probes = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(8))
            ports = [probe.getsockname()[1] for probe in probes]
        names = [f"{kind}.port{grpc}" for kind in kinds for grpc in ("", ".grpc")]
        self._ports = dict(zip(names, ports, strict=True))
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "WRITER7Q2",
            "AWS_SECRET_ACCESS_KEY": "writer-secret-91x",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.reader = {"AWS_ACCESS_KEY_ID": "READER4Z8", "AWS_SECRET_ACCESS_KEY": "reader-secret"}
        accounts = [
            {
                "name": name,
                "actions": actions,
                "credentials": [
                    {"accessKey": e["AWS_ACCESS_KEY_ID"], "secretKey": e["AWS_SECRET_ACCESS_KEY"]}
                ],
            }
            for name, actions, e in [
                ("writer", ["Admin", "Read", "Write", "List"], self.env),
                ("reader", ["Read", "List"], self.reader),
            ]
        ]
        accounts.append({"name": "anonymous", "actions": ["Read:public", "List:public"]})
        (top / "s3.json").write_text(json.dumps({"identities": accounts}))

    def __enter__(self):
        import boto3

        words = [self._program, "server", f"-dir={self._top}", "-s3", "-s3.config=s3.json"]
        words += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
        words += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.raftHashicorp"]
        words += ["-master.electionTimeout=200ms", "-master.heartbeatInterval=100ms"]
        words += ["-master.volumeSizeLimitMB=100", "-volume.max=100", "-volume.minFreeSpace=10MiB"]
        words += [f"-{name}={port}" for name, port in self._ports.items()]
        with (self._top / "log").open("a") as log:
            env = {"HOME": str(self._top)}
            self._process = subprocess.Popen(words, cwd=self._top, env=env, stdout=log, stderr=log)
        try:
            wait_for(lambda: answers(self._ports["s3.port"]), "SeaweedFS to listen")
            keys = (self.env["AWS_ACCESS_KEY_ID"], self.env["AWS_SECRET_ACCESS_KEY"])
            session = boto3.Session(*keys, region_name="us-east-1")
            self.client = session.client("s3", endpoint_url=self.env["AWS_ENDPOINT_URL"])
            for bucket in ("lab", "public"):
                self.client.create_bucket(Bucket=bucket)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        for path in Path("/tmp").glob("seaweedfs-*.sock"):
            if path.stem.rpartition("-")[2] in map(str, self._ports.values()):
                path.unlink(missing_ok=True)

    def objects(self, url):
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {o["Key"].rpartition("/")[2]: o for page in pages for o in page.get("Contents", ())}


@contextmanager
def in_front_of(endpoint):
    """A proxy that lists each request in `seen`, and first sends the statuses in `faults`."""

    class Proxy(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.seen.append(f"{self.command} {self.path}")
            server.headers.append(dict(self.headers))
            if server.forbidden and server.forbidden in self.path:
                server.faults.append((403, "AccessDenied"))
            if server.is_replaced and "If-Match" in self.headers:
                server.faults.append((412, "PreconditionFailed"))
            if server.faults:
                status, code = server.faults.pop(0)
                said = f"<Code>{code}</Code><Message>{self.headers['Authorization']}</Message>"
                body = f"<Error>{said}</Error>".encode()
                headers = [("Content-Length", len(body))]
            else:
                with closing(http.client.HTTPConnection(endpoint.removeprefix("http://"))) as line:
                    line.request(self.command, self.path, sent, dict(self.headers))
                    answer = line.getresponse()
                    status, headers, body = answer.status, answer.getheaders(), answer.read()
                if self.command != "HEAD":
                    framing = ("content-length", "transfer-encoding")
                    headers = [pair for pair in headers if pair[0].lower() not in framing]
                    headers.append(("Content-Length", len(body)))
            self.send_response_only(status)
            for pair in headers:
                self.send_header(*pair)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.headers, server.forbidden, server.is_replaced = [], "", False
        server.seen, server.faults = [], []
        server.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
