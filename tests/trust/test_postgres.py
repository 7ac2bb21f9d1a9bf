"""What only a database server can do to us."""

import os
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import turnlog
from tests.conftest import needs
from tests.provider import says
from tests.talk import small_talk, sql, texts
from tests.trust.test_erasure import Copies


@pytest.fixture
def own_server():
    """Its URL, and a function that restarts it as after a crash."""
    programs = needs("TURNLOG_TEST_POSTGRES_BIN", "the folder of PostgreSQL's programs")
    as_user = {"user": "postgres"} if os.geteuid() == 0 else {}

    def run(program, *arguments):
        command = [f"{programs}/{program}", "-D", f"{folder}/data", *arguments]
        subprocess.run(command, check=True, cwd="/", stdout=subprocess.DEVNULL, **as_user)

    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as free:
        os.chmod(folder, 0o777)
        port = free.getsockname()[1]
        free.close()
        run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync")
        options = ("-l", f"{folder}/log", "-o", f"-p {port} -k {folder} -h 127.0.0.1")
        run("pg_ctl", *options, "start")
        yield (
            f"postgresql://postgres:hunter2@127.0.0.1:{port}/postgres",
            lambda: run("pg_ctl", *options, "-m", "immediate", "restart"),
        )
        run("pg_ctl", "-m", "immediate", "stop")


def test_writers_and_readers_ride_out_a_restart_and_write_each_message_once(own_server):
    url, restart = own_server
    stop, writing = threading.Event(), threading.Barrier(4)

    def write(name):
        chat, count = log.conversation(name), 0
        while not stop.is_set():
            chat.add("user", str(count))
            count += 1
            log.sessions(1), log.search("1", 1)
            if count == 1:
                writing.wait()
        return count

    with turnlog.open(url) as log, ThreadPoolExecutor(3) as pool:
        counts = pool.map(write, "abc")
        writing.wait(30)
        try:
            restart()
            restart()
        finally:
            stop.set()
        for name, count in zip("abc", counts, strict=True):
            assert texts(log.find(name).history()) == list(map(str, range(count)))
        assert log.verify().ok
    with pytest.raises(turnlog.StoreError, match="does not exist") as raised:
        turnlog.open(url + "x")
    assert "hunter2" not in str(raised.value)


def test_no_reader_skips_a_slow_commit(opened, postgres_url):
    slow, quick = opened(postgres_url), opened(postgres_url)
    quick.catch_up()
    with ThreadPoolExecutor(2) as pool:
        import psycopg

        server, _, schema = postgres_url.rpartition("schema=")
        with psycopg.connect(server[:-1]) as holder:
            # Stalls the slow writer after it has taken its position in the log.
            holder.execute(f"INSERT INTO {schema}.names VALUES ('slow', 1, 'held')")
            writes = [pool.submit(slow.conversation("slow").add, "user", "Hi")]
            waiting = "SELECT COUNT(*) FROM pg_stat_activity WHERE ? = ANY(pg_blocking_pids(pid))"
            while not sql(postgres_url, waiting, holder.info.backend_pid)[0][0]:
                pass
            writes.append(pool.submit(quick.conversation("quick").add, "user", "Hi"))
            assert quick.sessions() == []
            holder.rollback()
        assert all(write.result() for write in writes)
    assert [session.id for session in quick.sessions()] == ["quick", "slow"]


def test_a_background_summary_runs_once_across_servers(opened, store, provider):
    policy = turnlog.Policy(idle_summary=True, idle_minutes=0, idle_min_messages=4)
    first, second = (opened(store, model=provider.model(), policy=policy) for _ in range(2))
    first.conversation("a").extend(small_talk(6))
    provider.summaries.append(says(release := threading.Event(), "Once"))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(first.upkeep)
        assert provider.hanging.wait(30)
        assert second.upkeep().summarized == []
        release.set()
        assert running.result().summarized == ["a"]
    assert len(provider.received) == 1


def test_a_url_that_cannot_be_read_does_not_show_its_password():
    pytest.importorskip("psycopg")
    with pytest.raises(turnlog.InvalidInput) as raised:
        turnlog.open("postgresql://ann:hunter%zz2@127.0.0.1/db")
    assert "hunter" not in str(raised.value)


@pytest.fixture
def pooler(postgres_url):
    """The test's schema through PgBouncer, in transaction mode and with its default settings."""
    from psycopg.conninfo import conninfo_to_dict

    program, server = needs("TURNLOG_TEST_PGBOUNCER", "PgBouncer"), postgres_url.rpartition("?")
    target = " ".join(f"{name}={value}" for name, value in conninfo_to_dict(server[0]).items())
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as free:
        os.chmod(folder, 0o755)
        port = free.getsockname()[1]
        free.close()
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\npooled = {target}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
            "default_pool_size = 8\nserver_round_robin = 1\nlog_connections = 0\n"
            "log_disconnections = 0\n"
        )
        as_user = {"user": "postgres"} if os.geteuid() == 0 else {}
        command = [program, f"{folder}/pgbouncer.ini"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **as_user) as process:
            assert any("process up" in line for line in process.stderr)
            yield f"postgresql://postgres@127.0.0.1:{port}/pooled?{server[2]}"
            process.terminate()


def test_everything_works_through_pgbouncer_in_transaction_mode(pooler, postgres_url, provider):
    together = threading.Barrier(4)

    def work(n):
        together.wait()
        with turnlog.open(pooler, model=provider.model()) as log:
            chat = log.conversation(f"c{n}")
            for _ in range(8):  # past the count at which psycopg would prepare a statement
                chat.ask("The garden?")
                assert log.sessions() and log.search("garden")
            chat.fork().add("user", "Forked")
            log.purge(chat.id, message=chat.history()[0].seq)
            return len(log.query(Copies(), "SELECT * FROM copies"))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    with turnlog.open(pooler) as pooled, turnlog.open(postgres_url) as direct:
        assert pooled.verify().ok and len(direct.sessions()) == 8
    assert sql(postgres_url, "SELECT * FROM pg_tables WHERE schemaname = 'public'") == []
    idle = "JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND state = 'idle'"
    assert sql(postgres_url, f"SELECT * FROM pg_locks {idle}") == []


def test_appends_and_vacuum_do_not_wait_for_each_other(opened, postgres_url):
    import psycopg

    chat = opened(postgres_url).conversation("a")
    chat.add("user", "First")
    server, _, schema = postgres_url.rpartition("schema=")
    with ThreadPoolExecutor(1) as pool, psycopg.connect(server[:-1]) as vacuum:
        # The lock that VACUUM holds. Autovacuum is cancelled by whoever waits for it.
        vacuum.execute(f"LOCK TABLE {schema}.events IN SHARE UPDATE EXCLUSIVE MODE")
        assert pool.submit(chat.add, "user", "Second").result(30).seq == 3
