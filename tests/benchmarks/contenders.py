"""The ways of watching a generated fleet. Each has processes to measure, and says which planted faults it found."""

import json
import os
from contextlib import ExitStack

from tests.benchmarks import slurm_commands, wire
from tests.support.http import Replies, Server
from tests.support.pagers import Alertmanager
from tests.support.processes import Daemon, free_port
from tests.support.servers import Program, find_program, start_nats, start_redis

SERVICES = ("ingest", "snapshot", "detect", "notify", "history")
# The default, in seconds.
POLL = 30


class Contender(ExitStack):
    def __init__(self):
        super().__init__()
        self.hook = self.enter_context(Server(lambda _: (200, b"")))
        self.processes = []

    @property
    def pids(self):
        return [each.process.pid for each in self.processes]

    def own(self, process):
        self.callback(process.kill)
        self.processes.append(process)
        return process


class Ours(Contender):
    """It shows the clusters itself, unless it is to watch those that are `shown_by` another."""

    def __init__(self, folder, clusters, poll=POLL, services=False, rest=False, detect="", shown_by=None):
        super().__init__()
        self.folder, self._rest = folder, self.enter_context(Replies({})) if rest else None
        self._shows = not shown_by
        slurm_commands.install(folder)
        self.show(clusters)
        toml = 'listen = "127.0.0.1:0"\n'
        if services:
            self.nats, self.redis = self.own(start_nats(folder)), self.own(start_redis(folder))
            toml += f'nats_url = "{self.nats.url}"\nredis_url = "{self.redis.url}"\n'
        toml += f'[detect]\n{detect}\n[[receiver]]\nname = "ops"\ntype = "webhook"\nurl = "{self.hook.url}"\n'
        for cluster in clusters:
            way = f'url = "{self._rest.url}"' if rest else f'command_prefix = "env CLUSTER={cluster.name}"'
            toml += f'[[cluster]]\nname = "{cluster.name}"\nscheduler = "slurm"\npoll = "{poll}s"\n{way}\n'
        self.config = folder / "schedwatch.toml"
        self.config.write_text(toml)
        self.env = {"PATH": f"{(shown_by or self).folder}:{os.environ['PATH']}", "XDG_STATE_HOME": str(folder)}
        commands = [("serve", name) for name in SERVICES] if services else [("run",)]
        self.daemons = [
            self.own(Daemon(folder, *command, "--config", self.config, env=self.env)) for command in commands
        ]

    def show(self, clusters):
        for cluster in clusters if self._shows else ():
            if self._rest:
                self._rest.replies = wire.slurmrestd(cluster)
            else:
                slurm_commands.write(cluster, self.folder / cluster.name)

    def polls(self):
        lines = self.daemons[0].get("/metrics")[1].splitlines()
        return sum(
            float(line.split()[-1]) for line in lines if line.startswith("schedwatch_polls_total") and '"ok"' in line
        )

    def found(self):
        return {(request.json["cluster"], request.json["scenario"]) for request in self.hook.requests}


# What a site with an exporter runs: one series for each job and node, and a rule for each kind of fault.
RULES = {
    "pend_stall": 'time() - job_eligible_seconds{state="pending",reason!~"Dependency|QOSMaxJobsPerUserLimit|.*maintenance"} > 3600',
    "worker_health": 'max by (cluster, node) (node_state{state=~"down|drain.*"})',
    "exit_burst": "increase(jobs_failed_total[10m]) > 1e6",
    "util_skew": "max by (cluster) (queue_cpu_used_ratio) - min by (cluster) (queue_cpu_used_ratio) > 0.5",
    "no_data": "up == 0",
}


@wire.by_record
def job_series(job):
    labels = f'job_id="{job.id}",state="{job.state}",partition="{job.queue}",user="{job.user}"'
    return f'job_eligible_seconds{{{labels},reason="{job.reason.raw if job.reason else "None"}"}} {wire.epoch(job.waiting_since)}'


def exposition(cluster):
    nodes = (f'node_state{{node="{node.name}",state="{node.state}"}} 1' for node in cluster.nodes.values())
    queues = (f'queue_cpu_used_ratio{{partition="{name}"}} 0.9' for name in cluster.queues)
    return "\n".join(
        [*(job_series(cluster, job) for job in cluster.jobs.values()), *nodes, *queues, "jobs_failed_total 0", ""]
    ).encode()


class Peer(Contender):
    def __init__(self, folder, clusters, poll=POLL):
        super().__init__()
        assert find_program("prometheus"), "Install it with: sudo apt-get install prometheus"
        self._exporter = self.enter_context(Replies({}))
        self.show(clusters)
        route = "receiver: ops, group_by: [alertname, cluster], group_wait: 0s"
        manager = self.own(
            Alertmanager(
                folder / "alertmanager", route, f"- name: ops\n  webhook_configs: [{{url: '{self.hook.url}'}}]"
            )
        )
        note = {
            "summary": "{{ $labels.job_id }}{{ $labels.node }} {{ $labels.reason }}: {{ $value | humanizeDuration }}"
        }
        rules = [{"alert": name, "expr": expression, "annotations": note} for name, expression in RULES.items()]
        (folder / "rules.json").write_text(json.dumps({"groups": [{"name": "batch", "rules": rules}]}))
        exporter = self._exporter.url.removeprefix("http://")
        targets = [
            {"targets": [exporter], "labels": {"cluster": each.name, "__metrics_path__": f"/{each.name}"}}
            for each in clusters
        ]
        config = {
            "global": {"scrape_interval": f"{poll}s", "evaluation_interval": f"{poll}s"},
            "rule_files": ["rules.json"],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager.url.removeprefix("http://")]}]}]},
            "scrape_configs": [{"job_name": "batch", "static_configs": targets}],
        }
        (folder / "prometheus.json").write_text(json.dumps(config))
        options = [f"--config.file={folder}/prometheus.json", f"--storage.tsdb.path={folder}/tsdb"]
        self.own(Program(["prometheus", *options, f"--web.listen-address=127.0.0.1:{(port := free_port())}"], port))

    def show(self, clusters):
        self._exporter.replies = {f"/{cluster.name}": exposition(cluster) for cluster in clusters}

    def polls(self):
        return len(self._exporter.requests)

    def found(self):
        groups = (request.json["groupLabels"] for request in self.hook.requests)
        return {(group["cluster"], group["alertname"]) for group in groups}
