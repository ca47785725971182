"""bsfg.exe under Wine, as a client of a Linux gateway. tests/long/windows prepares Wine."""

import json
import os
import re
import signal
import time
import unittest
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE

from harness import PATIENCE, ROOT, Case, Zone, facts, free_port, ids, lines, run, wait_for

NATIVE, EXE, HOLD = (os.environ[f"BSFG_{it}"] for it in ("BINARY", "EXE", "HOLD"))
DRIVE = Path(os.environ["WINEPREFIX"], "drive_c")
# Longer than a file must rest to count as finished.
REST = 5


def on_windows(path):
    return "C:\\" + str(path.relative_to(DRIVE)).replace("/", "\\")


def rows(numbers):
    return "".join(f"T1,2026-03-01 06:00:{number:02},{number}\r\n" for number in numbers)


def table(numbers):
    return "tag,time,n\r\n" + rows(numbers)


class OnWindows(Case):
    def setUp(self):
        super().setUp()
        self.pc = DRIVE / f"Prüf stand {self.folder.name}"
        self.exports = self.pc / "Exports"
        self.exports.mkdir(parents=True)
        self.zone, address = Zone(self, NATIVE, "PlantA"), f"127.0.0.1:{free_port()}"
        with open(self.zone.dir / "bsfg.toml", "a") as config:
            config.write(f"[api]\nlisten = '{address}'\n")
        rights = ("--append", "--consume", "--operate")
        self.zone.run("client", "add", "pc", "--out", self.pc / "pc.pem", *rights)
        self.zone.start()
        self.remote = ("--remote", address, "--credentials", on_windows(self.pc / "pc.pem"))

    def bsfg(self, *words, **options):
        return run("wine", EXE, *self.remote, *words, cwd=self.pc, **options)

    def configure(self, text):
        """As Notepad may save it."""
        path = self.pc / "connectors.toml"
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
        return ("--config", on_windows(path))

    def watch_exports(self, keys=""):
        """The manual's example, with this test's folder."""
        page = (ROOT / "docs/start/windows.md").read_text()
        example = re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]
        example = example.replace(r"D:\Exports", on_windows(self.exports))
        return self.configure(example.replace("Enterprise", "PlantA") + keys)

    def run_connectors(self, config):
        return self.spawn("wine", EXE, *self.remote, "connector", "run", *config, stdin=DEVNULL)

    def numbers(self, count):
        return [fact["object"]["n"] for fact in self.zone.wait_for_facts(count)]

    @contextmanager
    def holding(self, name, how):
        path = on_windows(self.exports / name)
        holder = self.spawn("wine", HOLD, path, how, stdin=PIPE, stdout=PIPE, bufsize=0)
        self.assertEqual(holder.stdout.readline().strip(), b"open")
        yield lambda text: holder.stdin.write(text.encode())
        holder.stdin.close()
        self.assertEqual(holder.wait(PATIENCE), 0)


class Folders(OnWindows):
    def test_exports_arrive_once_despite_a_kill_and_an_outage(self):
        config = self.watch_exports()
        (self.exports / "Früh.CSV").write_bytes(table([1, 2]).encode("utf-16"))
        connector = self.run_connectors(config)
        self.assertEqual(self.numbers(2), [1, 2])
        self.assertEqual(self.zone.tail()[0]["produced_at_unix_ms"], 1772341201000)
        connector.kill()

        self.zone.stop()
        (self.exports / "late.csv").write_bytes(table([3, 4]).encode())
        self.run_connectors(config)
        self.zone.start()
        self.assertEqual(self.numbers(4), [1, 2, 3, 4])

    def test_a_file_that_a_logger_has_open_is_followed_and_moved_only_once_it_is_closed(self):
        self.run_connectors(self.watch_exports(r"move_to = 'Exports\done'"))
        with self.holding("log.csv", "shared") as write:
            write(table([1, 2]) + rows([34])[:-3])
            self.assertEqual(self.numbers(2), [1, 2])
            time.sleep(REST)
            self.assertEqual(self.numbers(2), [1, 2])
            write("4")
        self.assertEqual(self.numbers(3), [1, 2, 34])
        wait_for("the move", (self.exports / "done/log.csv").exists)

    def test_a_file_that_is_held_alone_stops_no_other_and_is_named_after_a_while(self):
        def alerts():
            return [
                (it["code"], "held.csv" in it["message"]) for it in self.zone.status()["alerts"]
            ]

        self.run_connectors(self.watch_exports("delete = true"))
        with self.holding("held.csv", "alone") as write:
            write(table([2]))
            (self.exports / "free.csv").write_bytes(table([1]).encode())
            self.assertEqual(self.numbers(1), [1])
            time.sleep(REST)
            self.assertEqual(alerts(), [])
            self.assertEqual(wait_for("the alert", alerts), [("unread_file", True)])
        self.assertEqual(self.numbers(2), [1, 2])
        wait_for("the end", lambda: not alerts() and not any(self.exports.iterdir()))

    def test_a_path_in_double_quotes_is_explained(self):
        for path in (r"C:\Exports", r"C:\temp"):
            text = f"[[outputs]]\nname = 'a'\nkind = 'folder'\npath = \"{path}\""
            said = self.bsfg("connector", "run", *self.configure(text), status=1).stderr
            self.assertIn("single quotes", said)

    def test_an_output_finishes_a_torn_line_and_saves_an_artifact(self):
        (self.folder / "aux.pdf").write_text("report")
        attach = ("--attach", self.folder / "aux.pdf")
        self.zone.run("append", "--to", "PlantA", *attach, input=facts(["a"]))
        day = time.gmtime(self.zone.tail()[0]["committed_at_unix_ms"] / 1000)
        archive = self.exports / time.strftime("out-%F.jsonl", day)
        archive.write_text('{"message_id":"old"}\n{"mess')
        text = "[[outputs]]\nname = 'out'\nkind = 'folder'\npath = 'Exports'"
        self.run_connectors(self.configure(text))
        wait_for("the line", lambda: archive.read_text().count("\n") == 2)
        self.assertEqual(ids(archive.read_text()), ["old", "a"])
        self.assertEqual((self.exports / "files/_aux.pdf").read_text(), "report")


class Service(OnWindows):
    def test_it_feeds_the_gateway_until_it_is_removed(self):
        self.bsfg("connector", "service", "install", *self.watch_exports())
        self.addCleanup(self.bsfg, "connector", "service", "remove", status=None)
        (self.exports / "a.csv").write_bytes(table([1, 2]).encode())
        run("wine", "sc.exe", "start", "bsfg")
        self.assertEqual(self.numbers(2), [1, 2])
        self.assertIn("pc/exports", self.bsfg("connector", "list").stdout)

        self.bsfg("connector", "service", "remove")
        self.assertRegex((self.pc / "bsfg.log").read_text(), r"(?s)^\S+Z started.*Z stopped\n$")
        self.bsfg("connector", "service", "remove", status=1)

    def test_a_mistake_is_refused_at_installation_and_logged_later(self):
        install = ("connector", "service", "install", "--name", "second")
        self.assertIn("needs", self.bsfg(*install, *self.configure("[[inputs]]"), status=1).stderr)
        self.bsfg(*install, *self.watch_exports())
        # It is left installed, since Wine does not notice that a service has failed.
        self.configure("[[inputs]]")
        run("wine", "sc.exe", "start", "second", status=None)
        log = self.pc / "second.log"
        wait_for("the cause", lambda: log.exists() and "needs `name`" in log.read_text())

    def test_another_programs_service_is_not_removed(self):
        said = self.bsfg("connector", "service", "remove", "--name", "Spooler", status=1).stderr
        self.assertIn("another program's", said)


class Sources(OnWindows):
    def test_opc_ua_over_an_encrypted_connection(self):
        port, tools = free_port(), ROOT / "target/tools/equipment"
        keys = f"endpoint = 'opc.tcp://127.0.0.1:{port}'\nnodes = 'nsu=urn:plant;s=Counter'\n"
        keys += "username = 'bsfg'\npassword_file = 'password'\nserver_cert = 'plc.der'\n"
        config = self.configure(f"[[inputs]]\nname = 'plc'\nkind = 'opcua'\nto = 'PlantA'\n{keys}")
        (self.pc / "password").write_bytes(b"secret\r\n")
        cert, key = self.pc / "plc.der", self.folder / "plc.key"
        names = "subjectAltName=URI:urn:open62541.server.application,IP:127.0.0.1"
        request = ("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=plc")
        run("openssl", *request, "-addext", names, "-keyout", key, "-outform", "der", "-out", cert)
        run("openssl", "rsa", "-in", key, "-outform", "der", "-out", key)

        def serve(trusted):
            settings = {"CERT": cert, "KEY": key, "TRUST": trusted}
            command = (tools / "open62541-server", "127.0.0.1", port)
            server = self.spawn(*command, env=settings, stdin=PIPE, stdout=PIPE, bufsize=0)
            self.assertEqual(server.stdout.readline(), b"ok\n")
            return server

        # The first attempt makes the input's certificate, which the server has yet to trust.
        server = serve(cert)
        self.bsfg("connector", "browse", "plc", *config, status=1)
        server.kill()
        server.wait()
        server = serve(self.pc / "opcua-plc.der")
        self.run_connectors(config)
        self.zone.wait_for_facts(1)
        server.stdin.write(b"run 50\n")
        values = [fact["object"]["value"] for fact in self.zone.wait_for_facts(20)]
        self.assertEqual(values, list(range(len(values))))

    def test_sql(self):
        port, data = free_port(), self.folder / "postgres"
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        # It refuses to run as root.
        user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
        self.folder.chmod(0o777)
        run(programs / "initdb", "--no-sync", "-A", "trust", "-U", "lab", data, **user)
        place = ("-h", "127.0.0.1", "-p", port)
        server = self.spawn(
            programs / "postgres", "-D", data, "-k", "", *place, stderr=DEVNULL, **user
        )
        self.addCleanup(lambda: (server.send_signal(signal.SIGQUIT), server.wait()))
        url = f"postgres://lab@127.0.0.1:{port}/postgres"
        create = "CREATE TABLE results AS SELECT generate_series(1, 3) n"
        wait_for("the table", lambda: not run("psql", url, "-c", create, status=None).returncode)
        keys = f"url = '{url}'\nquery = 'SELECT n FROM results'\nmark = 'n'\nid = 'r-{{n}}'\n"
        keys += "to = 'PlantA'\nsubject = 'lab'\npredicate = 'tested'"
        self.run_connectors(self.configure(f"[[inputs]]\nname = 'lab'\nkind = 'sql'\n{keys}"))
        self.assertEqual(self.numbers(3), [1, 2, 3])

    def test_programs_give_and_take_facts_and_end_with_their_connector(self):
        (self.pc / "facts.jsonl").write_text(facts(["a", "b"]))
        port = free_port()
        endless = [EXE, *self.remote, "console", "--port", str(port)]
        text = f"""
            [[inputs]]
            name = 'in'
            kind = 'exec'
            to = 'PlantA'
            command = ['cmd', '/c', 'type', 'facts.jsonl']
            [[outputs]]
            name = 'out'
            kind = 'exec'
            command = ['{HOLD}', 'Exports\\out', 'shared']
            [[inputs]]
            name = 'endless'
            kind = 'exec'
            to = 'PlantA'
            command = {json.dumps(endless)}
            fresh_id = true
            subject = 's'
            predicate = 'p'
            stream = 'documents'
        """
        connector, out = self.run_connectors(self.configure(text)), self.exports / "out"
        wait_for("the page", lambda: out.exists() and out.read_text().count("\n") == 2)
        self.assertEqual(ids(out.read_text()), ["a", "b"])
        wait_for("the program", lambda: run("ss", "-Hlt", f"sport = {port}").stdout)
        connector.kill()
        wait_for("its end", lambda: not run("ss", "-Hlt", f"sport = {port}").stdout)


class Commands(OnWindows):
    def test_facts_and_artifacts_go_both_ways(self):
        content = bytes(range(256)) * 20_000
        (self.pc / "scan.bin").write_bytes(content)
        (self.pc / "a.jsonl").write_text(facts(["a"]).strip())
        self.bsfg("append", "a.jsonl", "--to", "PlantA", "--attach", r".\scan.bin")
        self.bsfg("append", "--to", "PlantA", input=facts(["b", "ü"]))
        stored = lines(self.bsfg("tail").stdout)
        self.assertEqual([it["message_id"] for it in stored], ["a", "b", "ü"])
        for _ in ("new", "replaced"):
            self.bsfg("object", "get", "--digest", stored[0]["artifacts"][0], "--out", "got.bin")
            self.assertEqual((self.pc / "got.bin").read_bytes(), content)

        fetch = ("fetch", "--consumer", "mes")
        self.bsfg(*fetch, "--exec", "--", "cmd", "/c", "exit", status=1)
        self.bsfg(*fetch, "--exec", "--", HOLD, "taken", "alone")
        self.assertEqual(ids((self.pc / "taken").read_text()), ["a", "b", "ü"])
        self.assertEqual(self.bsfg(*fetch).stdout, "")
        self.bsfg("append", "--to", "PlantA", input=facts(["c"]))
        # A pipe or a file that Linux has opened is no Windows one.
        confirm = (EXE, *self.remote, *fetch, "--confirm", ">", "fetched")
        run("wine", "cmd", "/c", "call", *confirm, cwd=self.pc)
        self.assertEqual(ids((self.pc / "fetched").read_text()), ["c"])
        self.assertEqual(self.bsfg(*fetch).stdout, "")

    def test_an_operator_sees_what_a_linux_client_does(self):
        self.bsfg("append", "--to", "PlantA", input=facts(["a"]))
        self.bsfg("consumer", "add", "mes")
        self.bsfg("confirm", "--consumer", "mes", "1")
        remote = (*self.remote[:3], self.pc / "pc.pem")
        lists = (f"{it} list" for it in ("consumer", "hold", "object", "quarantine", "connector"))
        for words in (*lists, "trace a", "unanswered", "reload", "status --ready"):
            expected = run(NATIVE, *remote, *words.split()).stdout
            self.assertEqual(self.bsfg(*words.split()).stdout, expected, words)
        self.assertIn("PlantA", self.bsfg("ping", "PlantA").stdout)

        console = self.spawn("wine", EXE, *self.remote, "console", stdout=PIPE, stderr=DEVNULL)
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with browser.open(console.stdout.readline().decode().strip(), timeout=PATIENCE) as page:
            self.assertIn(b"<title>", page.read())

    def test_evidence_is_exported_and_checked_and_a_change_is_caught(self):
        address = f"127.0.0.1:{free_port()}"
        line = Zone(self, NATIVE, "Line", "--listen", address)
        line.run("peer", "add", "PlantA", "--cert", self.zone.cert)
        self.zone.run("peer", "add", "Line", "--cert", line.cert, "--dial", address)
        line.start()
        line.run("evidence", "sign", "--for", "PlantA")
        trust = ("evidence", "trust", "Line", "--cert", line.cert)
        wait_for("the manifest", lambda: self.zone.run(*trust, status=None).returncode == 0)
        line.run("append", "--to", "PlantA", input=facts(["a"], object="ten"))
        self.zone.wait_for_facts(1)

        self.bsfg("evidence", "export", "--subject", "batch:B1", "--out", "B1")
        check = ("wine", EXE, "evidence", "check", "B1", "--cert", line.cert, "--html", "B1.html")
        self.assertIn("PROVEN", run(*check, cwd=self.pc).stdout)
        (self.pc / "B1").write_bytes((self.pc / "B1").read_bytes().replace(b"ten", b"six"))
        run(*check, cwd=self.pc, status=1)

    def test_the_gateway_refuses_by_name(self):
        for command, rest in [("run", ""), ("init", "a --zone A"), ("evidence sign", "--for A")]:
            said = run("wine", EXE, *f"{command} {rest}".split(), cwd=self.pc, status=1).stderr
            self.assertIn(f"`bsfg {command}` needs a zone's folder", said)
        self.assertIn("--remote", run("wine", EXE, "status", status=1).stderr)


if __name__ == "__main__":
    unittest.main(verbosity=2)
