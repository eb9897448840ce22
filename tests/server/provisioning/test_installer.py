"""Installs into a scratch root. Its users exist only in that root's passwd file."""

import os
import re
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from omuaa.config import load_config
from omuaa.errors import OmuaaError
from server.provisioning import machine
from server.provisioning.wheel import pack
from tests.support.fleet import Fleet, run_fleet, snapshot, write_blobs
from tests.support.processes import need_mosquitto

SERVICES = ("broker", "channel", "server", "agent")


@pytest.fixture
def root():
    """Unlike tmp_path, other users can reach it."""
    for program in ("systemd-sysusers", "systemctl", "systemd-analyze"):
        shutil.which(program) or pytest.skip(f"needs {program}")
    if os.geteuid():
        pytest.skip("needs root")
    need_mosquitto()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def fleet(processes):
    test = write_blobs(processes.folder / "test.npz", seed=1)
    made = Fleet(processes, "--rounds", 20, "--set", f"data.test={test}", devices=["pi-1"])
    for path in (made.bundle("pi-1") / "agent.toml", made.path / "agent-template.toml"):
        path.write_text(re.sub("state_dir.*\n", "", path.read_text()))
    return made


def install(root, bundle, *options):
    return run_fleet("install", bundle, "--root", root, *options)


def account(root, service):
    lines = (root / "etc/passwd").read_text().splitlines()
    [fields] = [line.split(":") for line in lines if line.startswith(f"omuaa-{service}:")]
    return int(fields[2]), int(fields[3])


def unit_path(root, service):
    return root / f"etc/systemd/system/omuaa-{service}.service"


def analyze(*arguments):
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_units_verify_and_each_key_has_its_own_user(root, fleet):
    install(root, fleet.path / "server")
    install(root, fleet.bundle("pi-1"), "--data", "sample")
    units = [unit_path(root, service) for service in SERVICES]
    assert analyze("verify", *units) == (0, "")
    # systemd scores exposure from 0 to 100.
    assert analyze("security", "--offline=true", "--threshold=25", *units)[0] == 0
    for service in SERVICES:
        key = (root / f"etc/omuaa/{service}.key").stat()
        assert (key.st_uid, stat.S_IMODE(key.st_mode)) == (account(root, service)[0], 0o600)
        wants = root / "etc/systemd/system/multi-user.target.wants"
        assert (wants / unit_path(root, service).name).is_symlink()
    assert len({account(root, service)[0] for service in SERVICES} - {0}) == 4
    assert not list(root.glob("etc/**/ca.key"))
    assert "[server]" not in (root / "etc/omuaa/agent.toml").read_text()


def test_installing_again_takes_the_bundles_changes_and_keeps_local_ones(root, fleet):
    install(root, fleet.path / "server", "--set", "run.seed=7")
    config, state = root / "etc/omuaa/server.toml", root / "var/lib/omuaa-server/kept"
    config.write_text(config.read_text().replace('name = "run"', 'name = "second"  # ours'))
    state.write_text("a run")
    key = (root / "etc/omuaa/server.key").read_bytes()

    run_fleet("add", fleet.path, "pi-2")
    install(root, fleet.path / "server")
    settings = load_config(config)
    assert (settings.run.name, settings.run.seed, settings.fleet.devices) == ("second", 7, 2)
    assert "# ours" in config.read_text()
    assert "user pi-2" in (root / "etc/omuaa/broker.acl").read_text()
    assert (state.read_text(), (root / "etc/omuaa/server.key").read_bytes()) == ("a run", key)


def test_an_old_bundle_cannot_undo_a_revocation(root, fleet, tmp_path):
    old = shutil.copytree(fleet.path / "server", tmp_path / "old")
    run_fleet("revoke", fleet.path, "pi-1")
    install(root, fleet.path / "server")
    with pytest.raises(OmuaaError, match="A newer bundle is installed"):
        install(root, old)
    assert "pi-1" not in (root / "etc/omuaa/broker.acl").read_text()


def test_a_refused_install_changes_nothing(root, fleet, processes):
    own = fleet.bundle("pi-1")
    with pytest.raises(OmuaaError, match="Say where this device's data is"):
        install(root, own)
    install(root, own, "--copy-data", fleet.data)
    install(root, own, "--copy-data", fleet.data)  # the same command again is no fault
    other = Fleet(processes, name="other")
    write_blobs(fleet.data, seed=2)
    run_fleet("add", fleet.path, "pi-2")
    (root / "tmp").mkdir()
    before = snapshot(root / "etc")
    for bundle, options, cause in (
        (fleet.bundle("pi-2"), [], "This machine is pi-1"),
        (other.bundle("pi-1"), [], "another fleet"),
        (own, ["--data", fleet.data], "cannot read"),
        (own, ["--data", write_blobs(root / "tmp/blobs.npz")], "cannot read"),
        (own, ["--data", root / "missing.csv"], "missing.csv"),
        (own, ["--copy-data", fleet.data], "never overwritten"),
        (own, ["--set", "agent.id=pi-2"], "Leave agent.id"),
        (own, ["--set", "agent.state_dir=/srv/state"], "can write only in"),
        (own, ["--set", "agent.max_power=3"], "Did you mean"),
    ):
        with pytest.raises(OmuaaError, match=cause):
            install(root, bundle, *options)
        assert snapshot(root / "etc") == before
    install(root, fleet.bundle("pi-2"), "--replace", "--data", write_blobs(root / "blobs.npz"))
    assert load_config(root / "etc/omuaa/agent.toml").agent.id == "pi-2"


def test_a_new_release_restarts_every_service_and_only_the_last_one_is_kept(root, monkeypatch):
    """systemctl is a mock here: no test starts a unit."""
    calls, releases = [], root / "opt/omuaa/releases"
    monkeypatch.setattr(machine, "_run", lambda *command, **_: calls.append(command[1:]))
    here = machine.Machine(root)
    here.is_live = True
    for release, services in (("a", ["broker"]), ("b", ["agent"]), ("c", ["agent"])):
        (releases / release).mkdir(parents=True)
        monkeypatch.setattr(sys, "prefix", str(releases / release))
        here.start(services)
    assert calls[-3:] == [
        ("daemon-reload",),
        ("restart", "omuaa-agent.service"),
        ("try-restart", "omuaa-broker.service"),
    ]
    assert sorted(path.name for path in releases.iterdir()) == ["b", "c"]
    assert (root / "opt/omuaa/current").resolve().name == "c"


def pack_dependencies(name, extras, folder):
    """Wheels of what is installed here, so that the test needs no network."""
    for requirement in map(Requirement, distribution(name).requires or ()):
        marker = requirement.marker
        if marker and not any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            continue
        installed = distribution(requirement.name)
        files = {
            file.as_posix(): file.read_binary()
            for file in installed.files
            if file.parts[0] != ".." and file.suffix != ".pyc"
        }
        [record] = [path for path in files if re.fullmatch(r"[^/]+\.dist-info/RECORD", path)]
        del files[record]
        tag = re.search(r"^Tag: (?!py2)(\S+)", installed.read_text("WHEEL"), re.M)[1]
        wheel = folder / f"{record.removesuffix('.dist-info/RECORD')}-{tag}.whl"
        if not wheel.exists():
            wheel.write_bytes(pack(files, record))
        pack_dependencies(requirement.name, requirement.extras, folder)


def start_as_systemd_would(root, service, processes):
    """Its command and its user, and the wait for READY. The sandbox is not applied."""
    text = unit_path(root, service).read_text()
    uid, gid = account(root, service)
    address = root / f"{service}.notify"
    address.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(str(address))
        address.chmod(0o666)
        notices.settimeout(120)
        process = processes.start(
            [
                *("env", "-i", "-C", "/", f"NOTIFY_SOCKET={address}", "setpriv", "--clear-groups"),
                *(f"--reuid={uid}", f"--regid={gid}", "--no-new-privs"),
                *shlex.split(re.search("^ExecStart=(.*)", text, re.M)[1]),
            ]
        )
        assert b"READY=1" in notices.recv(100)
    return process


@pytest.mark.heavy
def test_one_command_installs_offline_trains_and_upgrades_in_place(
    root, fleet, processes, tmp_path
):
    # The service's user must be able to read the interpreter, so it is the system's.
    python = shutil.which("python{}.{}".format(*sys.version_info), path="/usr/bin:/usr/local/bin")
    python or pytest.skip("needs this version of Python, with venv, in /usr/bin")
    wheels = tmp_path / "the wheels"
    wheels.mkdir()
    pack_dependencies("omuaa", (), wheels)

    def run(*command):
        bare = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "PIP_CONFIG_FILE": os.devnull}
        done = subprocess.run(command, env=bare, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def script(bundle, *options, wheels=wheels):
        own = "--root", root, "--wheels", wheels, f"--python={python}"
        return run("sh", bundle / "install.sh", *own, *options)

    for bundle, *options in (
        [fleet.path / "server"],
        [fleet.bundle("pi-1"), "--copy-data", fleet.data],
    ):
        status, output = script(bundle, *options)
        assert status == 0, output
    assert "Installing the software" not in output  # the second bundle has the same
    assert analyze("verify", *(unit_path(root, service) for service in SERVICES)) == (0, "")
    running = {service: start_as_systemd_would(root, service, processes) for service in SERVICES}
    fleet.wait_until_said(running["server"], "finished")
    command, settings = root / "usr/local/bin/omuaa", root / "etc/omuaa"
    status, output = run(command, "doctor", settings / "agent.toml", "--timeout", "60")
    assert (status, "pi-1 is online" in output) == (0, True), output
    status, output = run(command, "status", settings / "server.toml")
    assert (status, "finished" in output) == (0, True), output
    running["agent"].terminate()
    running["agent"].wait()
    kept = snapshot(settings), snapshot(root / "var/lib/omuaa-agent")
    assert Path("pi-1.json") in kept[1]

    # The next release is made as a user makes it: by `fleet update` from a changed installation.
    first = (root / "opt/omuaa/current").resolve()
    [version_file] = first.glob("lib/*/site-packages/omuaa/__init__.py")
    original = version_file.read_text()
    version_file.write_text(original + '__version__ += "+next"\n')
    assert run(command, "fleet", "update", fleet.path)[0] == 0
    version_file.write_text(original)
    status, output = script(fleet.bundle("pi-1"), wheels=root / "etc")
    assert (status, "nothing has changed" in output) == (1, True), output
    assert "+next" not in run(command, "--version")[1]
    status, output = script(fleet.bundle("pi-1"))
    assert status == 0, output
    assert "+next" in run(command, "--version")[1]
    after = snapshot(settings)
    assert {path for path in after if after[path] != kept[0][path]} == {Path("shipped/agent.json")}
    assert snapshot(root / "var/lib/omuaa-agent") == kept[1]
    fleet.wait_until_said(start_as_systemd_would(root, "agent", processes), "is connected")


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--dta", "x"], "Unknown option --dta"), (["--data"], "needs a value"), (["x"], "Unknown")],
)
def test_the_script_refuses_a_bad_option(fleet, tmp_path, options, cause):
    script = fleet.bundle("pi-1") / "install.sh"
    command = ["sh", script, "--root", tmp_path / "root", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, cause in done.stderr) == (1, True)
    assert not (tmp_path / "root").exists()
