"""A real Slurm of one node, with a network and process ids of its own. It needs root."""

import contextlib
import os
import platform
import shutil
import subprocess
import time

import psutil

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "ip", "unshare", "nsenter")
CARDS = 2
# Slurm signals processes by id. In here it can reach only its own, and all of them end with the first.
ISOLATED = ("unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child")


def available():
    if not all(map(shutil.which, PROGRAMS)) or os.geteuid():
        return False
    return subprocess.run([*ISOLATED, "true"], check=False).returncode == 0


class Slurm:
    """Has the partitions `cpu` (the default) and `gpu`, and cards of the type `fake` that do nothing."""

    def __init__(self, folder):
        self._folder, self._daemons = folder, []
        self.env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{folder}/bin:{os.environ['PATH']}"}

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.callback(self._stop)
            self._start()
            undo.pop_all()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.CalledProcessError):
            self.ask("scancel", "--user=root")
            self._wait(lambda: not self.ask("squeue", "--noheader"), "to end its jobs")
        self._stop()

    def ask(self, *command):
        """Runs a command where it can reach the daemons, and returns its output."""
        return subprocess.check_output([*self.prefix, *command], env=os.environ | self.env, text=True)

    def jobs(self):
        """Every job so far, in order, with the fields that `scontrol` gives."""
        lines = self.ask("scontrol", "--oneliner", "show", "job").splitlines()
        found = [dict(word.split("=", 1) for word in line.split() if "=" in word) for line in lines]
        return sorted(filter(None, found), key=lambda job: int(job["JobId"]))

    def _start(self):
        folder = self._folder
        self._configure()
        holder = subprocess.Popen([*ISOLATED, "bash", "-c", "echo; cat; true"], stdin=-1, stdout=-1)
        self._daemons.append(holder)
        holder.stdout.readline()
        [first] = psutil.Process(holder.pid).children()
        self.prefix = ["nsenter", f"--target={first.pid}", "--net"]
        self._inside = [*self.prefix, "--pid", "--mount"]
        self.ask("ip", "link", "set", "lo", "up")
        # The resolver gives no IPv4 address on a host whose only one is 127.0.0.1.
        self.ask("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        self.ask("mungekey", f"--keyfile={folder}/munge.key")
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        self._daemon("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        self._wait((folder / "munge.socket").exists, "to get its authentication")
        self._daemon("slurmctld", "-D")
        self._daemon("slurmd", "-D")
        self._wait(lambda: "idle" in self.ask("sh", "-c", "sinfo --format=%T 2>&1 || true"), "to start")

    def _configure(self):
        folder, node = self._folder, platform.node().split(".")[0]
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{node}(127.0.0.1)",
            "SlurmUser": "root",
            "AuthInfo": f"socket={folder}/munge.socket",
            **{name: folder / name for name in ("StateSaveLocation", "SlurmdSpoolDir")},
            **{name: folder / name for name in ("SlurmctldPidFile", "SlurmdPidFile")},
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "ReturnToService": 2,
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_Core_Memory",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
            "GresTypes": "gpu",
            "MinJobAge": 3600,
            "NodeName": f"{node} NodeAddr=127.0.0.1 CPUs=8 RealMemory=20000 Gres=gpu:fake:{CARDS}",
        }
        lines = [f"{key}={value}" for key, value in settings.items()]
        lines += [f"PartitionName=cpu Nodes={node} Default=YES", f"PartitionName=gpu Nodes={node}"]
        (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        for name in ("StateSaveLocation", "SlurmdSpoolDir", "bin"):
            (folder / name).mkdir()
        for card in range(CARDS):
            os.mknod(folder / f"card{card}", 0o20600, os.stat("/dev/null").st_rdev)  # noqa: PTH116
        (folder / "gres.conf").write_text(f"Name=gpu Type=fake File={folder}/card[0-{CARDS - 1}]\n")
        # The executor clears Slurm's variables before it calls srun, which must still find the config.
        srun = folder / "bin/srun"
        srun.write_text(
            f'#!/bin/sh\nexport SLURM_CONF={folder}/slurm.conf\nexec {shutil.which("srun")} "$@"\n'
        )
        srun.chmod(0o755)

    def _daemon(self, *command):
        with (self._folder / "daemons.log").open("a") as log:
            process = subprocess.Popen(
                [*self._inside, *command], env=os.environ | self.env, stdout=log, stderr=log
            )
        self._daemons.append(process)

    def _wait(self, done, what):
        deadline = time.monotonic() + 60
        while not done():
            assert time.monotonic() < deadline, (
                f"Slurm failed {what}:\n{(self._folder / 'daemons.log').read_text()}"
            )
            time.sleep(0.2)

    def _stop(self):
        for process in self._daemons:
            process.kill()
            process.communicate()
