"""Random clusters and requests. A request is a dict of sbatch's options."""

from dataclasses import dataclass

USERS = ("nobody", "daemon", "games")
CPU_NODES, GPU_NODES = ("cpu1", "cpu2", "cpu3", "cpu4"), ("gpu1", "gpu2")
NODES = {"batch": CPU_NODES, "short": CPU_NODES[:2], "gpu": GPU_NODES, "wide": CPU_NODES + GPU_NODES}
SELECT = (
    *["CR_Core_Memory"] * 4,
    *("CR_CPU_Memory", "CR_CPU_Memory", "CR_Core", "CR_CPU", "CR_Socket_Memory"),
    *("CR_Core_Memory,CR_ONE_TASK_PER_CORE", "CR_Core_Memory,CR_LLN", "CR_Core_Memory,CR_Pack_Nodes"),
)
SITE_RULES = ((), ("DefMemPerGPU=4000",), ("DefCpuPerGPU=2",), ("MaxMemPerCPU=4000",))
QOS = {
    "brief": "MaxWall=45",
    "narrow": "MaxTRESPerJob=cpu=8",
    "rationed": "MaxTRESPerUser=cpu=12,gres/gpu=2",
    "pooled": "GrpTRES=cpu=20",
}


@dataclass
class Cluster:
    conf: str
    options: dict
    shards: bool
    accounting: bool
    labels: bool


def draw_cluster(rng):
    threads, mixed, shards, accounting, labels, bound = (
        rng.random() < odds for odds in (0.45, 0.6, 0.35, 0.35, 0.3, 0.4)
    )
    kept = f" MemSpecLimit={rng.choice((2000, 6000))}" if rng.random() < 0.4 else ""
    sizes, devices = {}, []
    for name in NODES["wide"]:
        if mixed or name.endswith("1"):
            sockets, cores = rng.choice(((1, 8), (2, 4), (2, 6), (1, 16), (2, 8)))
            memory = rng.choice((24000, 32000, 48000, 64000))
        features = ",".join(feature for feature in ("ib", "ssd", "avx") if rng.random() < 0.6) or "plain"
        gres = f" Gres=gpu:{gpu_type(name, mixed)}:4{',shard:16' * shards}" if name in GPU_NODES else ""
        layout = f"Sockets={sockets} CoresPerSocket={cores} ThreadsPerCore={1 + threads}"
        sizes[name] = f"{name} {layout} RealMemory={memory} Features={features}{kept}{gres}"
        # As AutoDetect finds them: half the GPUs on each socket.
        halves = [f"[0-1] Cores=0-{cores - 1}", f"[2-3] Cores={cores}-{2 * cores - 1}"]
        for files in (halves if bound and sockets == 2 else ["[0-3]"]) * (name in GPU_NODES):
            devices.append(f"NodeName={name} Name=gpu Type={gpu_type(name, mixed)} File=DEV/gpu{files}")
    conf = [
        f"SelectTypeParameters={rng.choice(SELECT)}",
        f"PartitionName=wide Nodes={','.join(NODES['wide'])} MaxTime=600"
        + (f" MaxCPUsPerNode={rng.choice((4, 6, 8))}" if rng.random() < 0.5 else "")
        + (" MaxNodes=3" if rng.random() < 0.3 else ""),
        *rng.choices(SITE_RULES, (15, 2, 2, 2))[0],
        *(["GresTypes=gpu,shard"] if shards else []),
        *(["MCSPlugin=mcs/user", "MCSParameters=ondemand,ondemandselect"] if labels else []),
    ]
    options = {
        "SLURM_LAB_CPU": f"cpu {len(CPU_NODES)} 16",
        "SLURM_LAB_NODES": "\n".join(sizes.values()),
        "SLURM_LAB_GRES": "\n".join(devices + ["NodeName=gpu[1-2] Name=shard Count=16"] * shards),
        "SLURM_LAB_DBD": "1" * accounting,
    }
    return Cluster("\n".join(conf), options, shards, accounting, labels)


def gpu_type(node, mixed):
    return "v100" if mixed and node == "gpu2" else "a100"


def draw_request(rng, cluster, *, small=False):
    def sometimes(odds):
        return rng.random() < odds

    queue = rng.choices(("batch", "gpu", "wide", "short", "batch,wide"), (9, 7, 3, 1, 1))[0]
    nodes = NODES[queue.rpartition(",")[2]]
    request = {"partition": queue, "time": rng.choice((10, 20, 30) if small or queue == "short" else (5, 20, 60, 900))}
    request |= draw_tasks(rng, len(nodes), small)
    if queue == "gpu" or (queue == "wide" and sometimes(0.3)):
        request |= draw_gpus(rng, cluster, request)
    request |= draw_memory(rng, request, small)
    if sometimes(0.15):
        request["constraint"] = rng.choice(("ib", "ssd", "ib&ssd", "ib|avx", "ssd,avx", "[ib|ssd]", "(ib&ssd)|avx"))
    if sometimes(0.12):
        request["nodelist"] = ",".join(rng.sample(nodes, rng.choice((1, 1, 2))))
    elif sometimes(0.12):
        request["exclude"] = ",".join(rng.sample(nodes, rng.choice((1, 1, 2))))
    if sometimes(0.1 if small else 0.2):
        request["exclusive"] = rng.choice((None, None, "user", "user", "mcs", "topo"))
    if sometimes(0.06):
        request |= rng.choice(({"hint": "nomultithread"}, {"ntasks-per-core": 1}, {"mincpus": 4}))
    if cluster.accounting and sometimes(0.4):
        request["qos"] = rng.choice(list(QOS))
    return request


def draw_tasks(rng, most_nodes, small):
    tasks = rng.choice((1, 2, 3, 4, 6) if small else (2, 3, 4, 6, 8, 12, 16, 24, 40))
    cpus = rng.choice((1, 2, 3) if small else (2, 3, 4, 6, 8, 12))
    nodes, each = rng.randint(1, min(most_nodes, 3)), rng.choice((1, 2, 3) if small else (1, 2, 3, 4, 6, 8))
    span = f"{nodes}-{nodes + rng.randint(1, 2)}"
    return rng.choice(
        (
            {"cpus-per-task": cpus},
            {"cpus-per-task": cpus, "ntasks": min(tasks, 4)},
            {"ntasks": tasks},
            {"ntasks": tasks},
            {"nodes": nodes},
            {"nodes": 1, "ntasks": tasks},
            {"nodes": nodes, "ntasks": max(tasks, nodes)},
            {"nodes": nodes, "cpus-per-task": cpus},
            {"nodes": nodes, "ntasks-per-node": each},
            {"nodes": nodes, "ntasks-per-node": min(each, 3), "cpus-per-task": min(cpus, 4)},
            {"ntasks": tasks, "ntasks-per-node": each},
            {"nodes": span, "ntasks": max(tasks, nodes)},
            {"nodes": span, "ntasks-per-node": each},
            {"nodes": span, "cpus-per-task": cpus},
        )
    )


def draw_gpus(rng, cluster, request):
    count = rng.choice((1, 1, 2, 2, 3, 4))
    if cluster.shards and rng.random() < 0.35:
        return {"gres": f"shard:{count}"}
    kind = rng.choice(("", "", "", "a100:", "v100:"))
    gpus = rng.choice(
        (
            {"gres": f"gpu:{kind}{count}"},
            {"gres": f"gpu:{kind}{count}"},
            {"gpus-per-node": f"{kind}{count}"},
            {"gpus": f"{kind}{count + rng.choice((0, 0, 2))}"},
            {"gpus": f"{kind}{count + rng.choice((0, 0, 2))}"},
            {"gpus-per-task": f"{kind}{min(count, 2)}", "ntasks": request.get("ntasks", 2)},
            {"gpus-per-socket": f"{kind}{min(count, 2)}", "sockets-per-node": 1},
        )
    )
    if "cpus-per-task" not in request and rng.random() < 0.25:
        gpus["cpus-per-gpu"] = rng.choice((2, 3, 4, 6))
    return gpus


def draw_memory(rng, request, small):
    forms = [
        {},
        {},
        {"mem": rng.choice((2000, 6000, 12000) if small else (4000, 9000, 16000, 22000, 30000, 45000))},
        {"mem": rng.randint(1000, 14000 if small else 40000)},
        {"mem-per-cpu": rng.choice((500, 1500, 2500) if small else (500, 1500, 2000, 3000, 5000, 9000))},
    ]
    if any("gpu" in str(part) for option in request.items() if option[0] != "partition" for part in option):
        forms.append({"mem-per-gpu": rng.choice((2000, 5000, 9000, 15000))})
    return {"mem": 0} if not small and rng.random() < 0.04 else rng.choice(forms)


def options_of(request):
    return [f"--{name}" if value is None else f"--{name}={value}" for name, value in request.items()]
