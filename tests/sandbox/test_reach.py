"""Sockets, signals and shared memory reach only what the command made. Each test starts its own mocks."""

import contextlib
import ctypes
import os
import select
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from sandbox.inside import WITHOUT_LANDLOCK, output_of

LANDLOCK = ctypes.CDLL(None).syscall(444, None, ctypes.c_size_t(0), 1)
either_kernel = pytest.mark.parametrize("prefix", [(), WITHOUT_LANDLOCK], ids=["landlock", "no_landlock"])
REACH_OUT = """
import contextlib, ctypes, os, signal, socket, sys, _posixshmem as shm
name, tcp, udp, pid, key = sys.argv[1], *map(int, sys.argv[2:])
unix, datagram = socket.AF_UNIX, socket.SOCK_DGRAM
for attempt in [
    lambda: socket.create_connection(("127.0.0.1", tcp)),
    lambda: socket.socket(type=datagram).sendto(b"loss", ("127.0.0.1", udp)),
    lambda: socket.socket(type=datagram).sendmsg([b"loss"], [], 0, ("127.0.0.1", udp)),
    lambda: socket.socket(unix).connect("database"),
    lambda: socket.socket(unix).connect("\\0" + name),
    lambda: socket.socket(unix, datagram).sendto(b"loss", "agent"),
    lambda: (os.rename("database", "moved"), socket.socket(unix).connect("moved")),
    lambda: os.write(os.open("pipe", os.O_WRONLY | os.O_NONBLOCK), b"loss"),
    lambda: os.kill(pid, signal.SIGTERM),
    lambda: os.killpg(pid, signal.SIGTERM),
]:
    with contextlib.suppress(OSError):
        print("reached", attempt())
print("read", os.read(shm.shm_open(f"/{name}", os.O_RDWR), 4))
os.write(shm.shm_open(f"/{name}", os.O_RDWR), b"FAKE")
shm.shm_unlink(f"/{name}")
shm.shm_open(f"/{name}-new", os.O_RDWR | os.O_CREAT)
ctypes.CDLL(None).sem_open(f"/{name}".encode(), os.O_CREAT, 0o600, 1)
print("System V", ctypes.CDLL(None).shmget(key, 0, 0))
"""
TALK_TO_ITSELF = """
import multiprocessing, os, signal, socket, subprocess
from multiprocessing.shared_memory import SharedMemory

def fill(name, queue):
    memory = SharedMemory(name)
    memory.buf[0] = 7
    queue.put("queue")

if __name__ == "__main__":
    local, unix = (socket.AF_INET, ("127.0.0.1", 0)), socket.AF_UNIX
    for family, address in (local, (unix, "s" * 90), (unix, f"\\0own{os.getpid()}")):
        server, client = socket.socket(family), socket.socket(family)
        server.bind(address), server.listen(), client.connect(server.getsockname()), client.send(b"stream")
        print(server.accept()[0].recv(9).decode())
    server, client = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
    server.bind(local[1]), client.sendto(b"datagram", server.getsockname())
    server.sendto(*server.recvfrom(9))
    print(client.recv(9).decode())
    for kill in (os.kill, os.killpg):
        child = subprocess.Popen(["sleep", "100"], start_new_session=True)
        kill(child.pid, signal.SIGTERM)
        print(child.wait())
    context, memory = multiprocessing.get_context("spawn"), SharedMemory(create=True, size=1)
    queue = context.Queue()
    context.Process(target=fill, args=(memory.name, queue)).start()
    print(queue.get(), memory.buf[0])
    memory.unlink()
    with context.Manager() as manager:
        print(manager.list(["manager"])[0])
"""
SPAWN = "import os, sys; os.waitpid(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)"
STATIC = """
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>
int main(int count, char **words) {
  struct sockaddr_in tcp = {AF_INET, htons(atoi(words[2])), {htonl(INADDR_LOOPBACK)}}, udp = tcp;
  udp.sin_port = htons(atoi(words[3]));
  struct sockaddr_un file = {AF_UNIX, "database"};
  printf("write %d\\n", unlink("kept"));
  printf("truncate %d\\n", truncate("kept", 0));
  printf("tcp %d\\n", connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&tcp, sizeof tcp));
  printf("signal %d\\n", kill(atoi(words[4]), SIGTERM));
  printf("unix %d\\n", connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&file, sizeof file));
  printf("udp %ld\\n", sendto(socket(AF_INET, SOCK_DGRAM, 0), "x", 1, 0, (void *)&udp, sizeof udp));
}
"""


class Mocks:
    def __init__(self, folder, undo):
        self.folder, self.name, self.ends = folder, f"ddplint-test-{uuid.uuid4().hex}", []
        ports = []
        for family, kind, address in [
            (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            (socket.AF_UNIX, socket.SOCK_STREAM, "database"),
            (socket.AF_UNIX, socket.SOCK_STREAM, "\0" + self.name),
            (socket.AF_UNIX, socket.SOCK_DGRAM, "agent"),
        ]:
            self.ends.append(end := undo.enter_context(socket.socket(family, kind)))
            end.bind(address)
            if kind == socket.SOCK_STREAM:
                end.listen()
            ports += [end.getsockname()[1]] if family == socket.AF_INET else []
        os.mkfifo("pipe")
        self.ends.append(undo.enter_context(open("pipe", "r+b", buffering=0)))  # noqa: SIM115
        self.process = undo.enter_context(subprocess.Popen(["sleep", "1000"], start_new_session=True))
        undo.callback(self.process.kill)
        self.segment = Path("/dev/shm", self.name)
        self.segment.write_text("REAL")
        undo.callback(lambda: [path.unlink() for path in self.segments()])
        libc, key = ctypes.CDLL(None), uuid.uuid4().int % 2**30 + 1
        made = libc.shmget(key, 4, 0o3600)  # IPC_CREAT and IPC_EXCL.
        assert made >= 0
        undo.callback(libc.shmctl, made, 0, None)
        self.arguments = [self.name, *map(str, (*ports, self.process.pid, key))]

    def segments(self):
        return list(Path("/dev/shm").glob(f"*{self.name}*"))

    def assert_untouched(self):
        assert select.select(self.ends, [], [], 0)[0] == []
        assert self.process.poll() is None
        assert (self.segments(), self.segment.read_text()) == ([self.segment], "REAL")


@pytest.fixture
def mocks(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    with contextlib.ExitStack() as undo:
        yield Mocks(tmp_path / "project", undo)


@pytest.fixture(scope="module")
def static_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("static") / "program"
    subprocess.run(["cc", "-static", "-w", "-xc", "-", "-o", program], input=STATIC, text=True, check=True)
    return program


@either_kernel
def test_nothing_outside_is_reached(mocks, prefix):
    said = output_of(sys.executable, "-I", "-c", REACH_OUT, *mocks.arguments, cwd=mocks.folder, prefix=prefix)
    assert said == "read b'REAL'\nSystem V -1\n"
    mocks.assert_untouched()


@either_kernel
def test_the_commands_own_processes_reach_each_other(mocks, prefix):
    Path("talk.py").write_text(TALK_TO_ITSELF)
    said = output_of(sys.executable, "-I", "talk.py", cwd=mocks.folder, prefix=prefix)
    assert said.split() == [*["stream"] * 3, "datagram", "-15", "-15", "queue", "7", "manager"]


@pytest.mark.skipif(LANDLOCK < 2, reason="this kernel has no Landlock")
@pytest.mark.parametrize("starter", [(), (sys.executable, "-I", "-c", SPAWN)], ids=["exec", "spawn"])
def test_the_kernel_holds_a_static_program(mocks, static_program, starter):
    Path("kept").write_text("real")
    said = output_of(*starter, static_program, *mocks.arguments, cwd=mocks.folder).splitlines()
    since = {"write": 2, "truncate": 3, "tcp": 4, "signal": 6, "unix": 9, "udp": 10}
    assert {f"{name} -1" for name, version in since.items() if version <= LANDLOCK} <= set(said)


def test_without_landlock_a_static_program_is_not_run(mocks, static_program):
    Path("kept").write_text("real")
    command = ("sh", "-c", '"$@" || true', "sh", static_program, *mocks.arguments)
    said = output_of(*command, cwd=mocks.folder, prefix=WITHOUT_LANDLOCK)
    assert "is a static program, which is not run without Landlock" in said
    assert Path("kept").read_text() == "real"
    mocks.assert_untouched()
