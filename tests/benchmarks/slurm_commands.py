"""Stand-ins for Slurm's commands, which print a generated cluster in the forms of 24.11. Their own cost is not counted."""

import re

from schedwatch.model.hostlist import fold
from schedwatch.schedulers.slurm import text
from tests.benchmarks.churn import LIMITED_USER, associations
from tests.benchmarks.wire import by_record, epoch, memory_size, tres

_SCRIPT = """#!/bin/sh
cd "{folder}/${{CLUSTER:-.}}" || exit
# The last argument of a listing is its layout, which ends with the record separator that the reader has chosen.
for last; do :; done
case "{name} $*" in
    *--version) echo "slurm 24.11.5";;
    squeue*|sinfo*) exec awk -v end="${{last##*:}}" '{{ print $0 end }}' {name}.txt;;
    *"show job") exec cat job.txt;;
    *"show job "*) exec grep -m1 "^JobId=$last " job.txt;;
    *assoc_mgr*) exec cat assoc_mgr.txt;;
    scontrol*) exec cat "$last.txt";;
    *) exec cat {name}.txt;;
esac
"""
_UNSET = {
    **dict.fromkeys(("Threads", "Sockets", "Cores"), "*"),
    **dict.fromkeys(("RestartCnt", "Contiguous", "ReqSwitch", "MinTmpDisk"), "0"),
    **dict.fromkeys(("Exclusive", "ReqNodes", "ExcNodes"), ""),
    **dict.fromkeys(("MCSLabel", "Reservation", "Licenses", "Feature"), "(null)"),
    **{"MinTime": "0:00", "OverSubscribe": "OK"},
}
_CONFIGURATION = {
    "AccountingStorageEnforce": "associations,limits,qos",
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "MaxDBDMsgs": "60000",
    "MaxMemPerNode": "UNLIMITED",
    "MessageTimeout": "10 sec",
    "PrivateData": "none",
    "SchedulerParameters": "(null)",
    "SchedulerType": "sched/backfill",
    "SelectTypeParameters": "CR_CORE_MEMORY",
    # Stand-ins for the settings that are not read.
    **{f"Setting{number}": "(null)" for number in range(210)},
}


def install(folder):
    for name in ("squeue", "sinfo", "scontrol", "sdiag", "sprio", "sacct", "sacctmgr"):
        (folder / name).write_text(_SCRIPT.format(folder=folder, name=name))
        (folder / name).chmod(0o755)


def _duration(seconds):
    days, hours, minutes = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60
    return f"{days}-{hours:02}:{minutes:02}:00" if days else f"{hours}:{minutes:02}:00" if hours else f"{minutes}:00"


def _in_largest_unit(memory):
    gibibytes, rest = divmod(int(memory[1]), 1024)
    return memory[0] if rest else f"mem={gibibytes}G"


def _spell(job):
    """With the fields that move left open."""
    needs, cpus, waits = job.needs, job.request["cpu"], job.state == "pending"
    each, end = cpus // needs.ranks, job.ended_at or job.ends_by
    fields = _UNSET | {
        **{"JobID": job.alias or job.id, "ArrayJobID": job.array or job.id, "State": job.state.upper()},
        **{"ArrayTaskID": job.id.partition("_")[2] or "N/A", "Partition": job.queue, "UserName": job.user},
        **{"SubmitTime": epoch(job.submitted_at), "EligibleTime": epoch(job.eligible_at)},
        **{"PriorityLong": "{0}" if waits else "10000", "SchedNodes": "{3}" if waits else "(null)"},
        **{"StartTime": "{1}" if waits else epoch(job.started_at), "EndTime": "{2}" if waits else epoch(end)},
        **{
            "TimeLimit": _duration(job.time_limit_seconds),
            "tres-alloc": re.sub(r"mem=(\d+)M", _in_largest_unit, tres(job)),
            "MinMemory": f"{memory_size(job)}M",
        },
        **{"NodeList": fold(job.placement), "exit_code": f"{job.exit_code or 0}:0"},
        **{"Dependency": ",".join(f"afterany:{each.job}(unfulfilled)" for each in job.dependencies) or "(null)"},
        **{"Reason": job.reason.raw if job.reason else "NonZeroExitCode" if job.exit_code else "None"},
        **{"NumNodes": needs.nodes, "MaxNodes": needs.nodes, "NumCPUs": cpus, "NumTasks": needs.ranks},
        **{"NTPerNode": needs.ranks_per_node, "MinCPUs": needs.ranks_per_node or each},
        **{"tres-per-node": f"gres/gpu:{needs.per_node['gpu']}" if needs.per_node else "N/A"},
        **{"tres-per-task": f"cpu={each}" if each > 1 else "N/A"},
        **{"QOS": job.qos, "Account": job.account, "Name": job.name},
    }
    return text.FIELD_END.join(str(fields.get(field, "N/A")) for field in text.JOB_FIELDS)


_squeue_template = by_record(_spell)


def squeue_line(job):
    """Of a job that has no plan."""
    return _spell(job).format(1, "N/A", "N/A", "(null)")


def _squeue(cluster):
    for job in cluster.jobs.values():
        line = _squeue_template(cluster, job)
        if job.state == "pending":
            at, nodes = cluster.plans.get(job.id, (None, "(null)"))
            times = (at, at + job.time_limit_seconds) if at else ("N/A", "N/A")
            line = line.format(cluster.priority[job.id], *times, nodes)
        yield line


def _sinfo(cluster):
    for node in cluster.nodes.values():
        cpus, used, gpus = node.capacity["cpu"], node.allocated.get("cpu", 0), node.allocated.get("gpu", 0)
        state = "allocated" if used == cpus else ("mixed" if used else "idle") + "+planned" * node.planned
        indexes = f"0-{gpus - 1}" if gpus > 1 else "0" if gpus else "N/A"
        has_gpus = "gpu" in node.capacity
        fields = {
            **{"Partition": node.queues[0], "NodeList": node.name, "Available": "up", "Time": "4-00:00:00"},
            **{"StateComplete": state + "+drain" * bool(node.reason), "CPUsState": f"{used}/{cpus - used}/0/{cpus}"},
            **{"Memory": node.capacity["memory"] >> 20, "AllocMem": node.allocated.get("memory", 0) >> 20},
            **{"CPUsLoad": f"{cluster.load[node.name]:.2f}", "Gres": "gpu:a100:8" if has_gpus else "(null)"},
            **{"GresUsed": f"gpu:a100:{gpus}(IDX:{indexes})" if has_gpus else "(null)"},
            **{"Sockets": 2, "Cores": cpus // 2, "Threads": 1, "Features": "(null)", "Reason": node.reason or "none"},
            **{"User": "root(0)" if node.reason else "Unknown", "TimeStamp": epoch(node.reason_at, "Unknown")},
        }
        yield text.FIELD_END.join([str(fields[field]) for field in text.NODE_FIELDS])


@by_record
def _shown_job(job):
    array = f"ArrayJobId={job.array} ArrayTaskId={job.id.partition('_')[2]} " if job.array else ""
    return (
        f"JobId={job.alias or job.id} {array}JobName={job.name} UserId={job.user}(1000) {'Field=(null) ' * 42}"
        f"NumNodes={job.needs.nodes} NumCPUs={job.request['cpu']} {'Field=(null) ' * 14}"
        f"MinMemory{'CPU' if job.needs.memory_per == 'cpu' else 'Node'}={memory_size(job)}M {'Field=(null) ' * 16}"
    )


def _shown_nodes(cluster):
    for name, node in cluster.nodes.items():
        cpus = f"CPUEfctv={node.capacity['cpu']} CPUTot={node.capacity['cpu']} CPULoad={cluster.load[name]}"
        yield f"NodeName={name} Arch=x86_64 CPUAlloc={node.allocated.get('cpu', 0)} {cpus} {'Field=(null) ' * 48}"


def _use(jobs):
    """Of each kind of resource that Slurm tracks, with no limit."""
    amounts = {"cpu": 12 * jobs, "mem": 30_000 * jobs, "energy": 0, "node": jobs, "billing": 12 * jobs}
    amounts |= dict.fromkeys(("fs/disk", "vmem", "pages", "gres/gpu", "gres/gpumem", "gres/gpuutil"), 0)
    return ",".join(f"{name}=N({amount})" for name, amount in amounts.items())


def _group_limits(cluster, jobs, most="N"):
    minutes = jobs * (600 + cluster.polls)
    return (
        f"GrpJobs={most}({jobs}) GrpJobsAccrue=N({jobs}) GrpSubmitJobs=N({2 * jobs}) GrpWall=N({minutes}.00) "
        f"GrpTRES={_use(jobs)} GrpTRESMins={_use(minutes)} GrpTRESRunMins={_use(minutes // 2)}"
    )


def _share(kind, jobs, most="N"):
    return (
        f"{{MaxJobs{kind}={most}({jobs}) MaxJobsAccrue{kind}=N({jobs}) MaxSubmitJobs{kind}=N({2 * jobs}) "
        f"MaxTRES{kind}={_use(jobs)} MaxTRESRunMins{kind}={_use(300 * jobs)}}}"
    )


def _assoc_mgr(cluster):
    running, most, accounts = cluster.running_of, cluster.most_running, associations()
    per_job = "MaxWallPJ= MaxTRESPJ= MaxTRESPN= MaxTRESMinsPJ= MinPrioThresh="

    def association(account, user, parent, jobs, most="N"):
        return (
            f"ClusterName={cluster.name} Account={account} UserName={user} Partition= Priority=0 ID=1 "
            f"SharesRaw/Norm/Level/Factor=1/0.50/2/1.00 UsageRaw/Norm/Efctv={jobs * cluster.polls}.00/0.00/0.00 "
            f"ParentAccount={parent} Lineage=/{account}/ DefAssoc=Yes {_group_limits(cluster, jobs, most)} "
            f"MaxJobs= MaxJobsAccrue= MaxSubmitJobs= {per_job} Comment=(null)"
        )

    total = running.total() // 2
    yield from ("Current Association Manager state", "Association Records", association("root", "", "", total))
    for account, users in accounts.items():
        yield association(account, "", "root(1)", running[account], most.get(account, "N"))
        yield from (association(account, f"{user}({1000 + int(user[4:])})", "", running[user]) for user in users)
    by_account = (f"{account}={_share('PA', running[account])}" for account in accounts if running[account])
    users = (user for users in accounts.values() for user in users if running[user])
    by_user = (f"{user}({1000 + int(user[4:])})={_share('PU', running[user], most[LIMITED_USER])}" for user in users)
    yield "QOS Records"
    yield (
        f"QOS=normal(1) UsageRaw=0.000000 {_group_limits(cluster, total)} {per_job}  MinTRESPJ= PreemptMode=OFF "
        f"Priority=0 Account Limits= {' '.join(by_account)} User Limits= {' '.join(by_user)}"
    )


def _sdiag(cluster):
    now, polls = int(cluster.at.timestamp()), cluster.polls
    yield from (f"sdiag output at Sat Jan 02 12:00:38 2027 ({now})", "Data since      Sat Jan 02 2027 (1798848000)")
    yield from ("Server thread count:  3", "Agent queue size:     0", "DBD Agent queue size: 0", "")
    yield from (f"Jobs {what}: {3 * polls}" for what in ("submitted", "started", "completed"))
    yield from (f"Jobs pending:   {len(cluster.priority)}", f"Jobs running:   {cluster.running_of.total() // 2}", "")
    for part in ("Main schedule statistics (microseconds):", "Backfilling stats"):
        yield from (part, f"\tTotal cycles: {100 + polls}", f"\tLast cycle when: Sat Jan 02 2027 ({now - 9})")
        yield from (f"\tLast cycle: {1300 + polls}", "\tMean cycle: 1490", *["\tAnother figure: 4"] * 12, "")
    requests = f"( 2009) count:{37 * polls:<6} ave_time:33     total_time:1246"
    yield "Remote Procedure Call statistics by message type"
    yield from (f"\tREQUEST_{number:<32}{requests}" for number in range(30))
    yield "Remote Procedure Call statistics by user"
    yield from (f"\t{user:16}{requests}" for users in associations().values() for user in users[:2])


def _sprio(cluster):
    for key, priority in cluster.priority.items():
        if not (job := cluster.jobs[key]).dependencies:
            age = priority // 10
            yield f"{job.alias or key},{job.queue},{priority},{age},0,{priority - age},0,0,0,0,0,"


def _partitions(cluster):
    for name in cluster.queues:
        yield (
            f"PartitionName={name} AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL AllocNodes=ALL QoS=N/A Hidden=NO "
            f"MaxNodes=UNLIMITED MaxTime=4-00:00:00 MinNodes=0 MaxCPUsPerNode=UNLIMITED PriorityTier=1 "
            f"OverSubscribe=NO State=UP {'Field=(null) ' * 22}"
        )


def _reservations(cluster):
    held = cluster.maintenance
    yield (
        f"ReservationName={held.name} StartTime={epoch(held.starts_at)} EndTime={epoch(held.ends_at)} "
        f"Nodes={held.nodes} Flags=MAINT,IGNORE_JOBS,SPEC_NODES,ALL_NODES Users=root Accounts=(null) State=INACTIVE"
    )


def write(cluster, folder):
    """What the stand-ins print from now on."""
    folder.mkdir(exist_ok=True)
    outputs = {"squeue": _squeue(cluster), "sinfo": _sinfo(cluster), "sdiag": _sdiag(cluster)}
    # These are read seldom, and have new figures each time.
    if cluster.polls % 5 == 0 or not (folder / "sprio.txt").exists():
        outputs |= {
            **{"partition": _partitions(cluster), "reservation": _reservations(cluster), "sprio": _sprio(cluster)},
            **{"config": (f"{key:23} = {value}" for key, value in _CONFIGURATION.items()), "sacct": ()},
            **{"node": _shown_nodes(cluster), "assoc_mgr": _assoc_mgr(cluster)},
            "sacctmgr": [f"normal||1.000000||{cluster.most_running[LIMITED_USER]}|||||"],
        }
    outputs["job"] = (_shown_job(cluster, job) for job in cluster.jobs.values())
    for name, lines in outputs.items():
        (folder / "next").write_text("\n".join([*lines, ""]))
        (folder / "next").replace(folder / f"{name}.txt")
