"""Plants a history: observations go through the pipeline and the keeper, on their own time."""

import asyncio

from msgspec.structs import replace

from schedwatch.archive.keeper import Keeper
from schedwatch.config.loading import load_config
from schedwatch.replay.pipeline import Pipeline
from schedwatch.runtime.connections import open_archive
from schedwatch.state.history import as_judged
from tests.support.histories import Simulation


class Planter:
    def __init__(self, config, poll_seconds=60):
        self.config, self._fresh, self._loop = config, 3 * poll_seconds + 1, asyncio.new_event_loop()
        self.pipeline, self.notices = Pipeline(config.rules_of, tally=True), []
        config.state_dir.mkdir(exist_ok=True)
        self.restart()

    def restart(self):
        """As after kill -9: nothing is closed."""
        self.keeper = Keeper(open_archive(self.config, None), self.config.history, len(self.config.clusters))

    def take(self, *events):
        async def take_all():
            for event in events:
                await self.keeper.take(event)
            return await self.keeper.tidy(events[-1].at)

        return self._loop.run_until_complete(take_all())

    def poll(self, observation):
        """Returns the observation as ingest would publish it."""
        step = self.pipeline.step(replace(observation, fresh_seconds=self._fresh))
        record, rules = self.pipeline.records[observation.cluster], self.config.rules_of(observation.cluster)
        self.notices += step.judgement.notices
        self.status = self.take(
            *step.judgement.notices, as_judged(step.snapshot, record, rules.digest), step.observation
        )
        return step.observation

    def close(self):
        self._loop.run_until_complete(self._loop.shutdown_default_executor())
        self._loop.close()


def configure_in(folder, history="", clusters=("alpha",), rest=""):
    feeds = "".join(f'[[cluster]]\nname = "{name}"\nscheduler = "feed"\npath = "none"\n' for name in clusters)
    (folder / "schedwatch.toml").write_text(f'state_dir = "state"\n[history]\n{history}\n{feeds}{rest}')
    return load_config(folder / "schedwatch.toml")


def files_of(config, pattern="*"):
    return sorted(config.state_dir.glob(f"*.history/*/{pattern}"))


class Untidy(Simulation):
    """A busy cluster whose nodes fail and come back, and which cannot always be read. It keeps what it showed."""

    def __init__(self, seed, on_poll, name="alpha"):
        super().__init__(seed)
        self.name, self._on_poll, self.load = name, on_poll, {"batch": 0.85, "gpu": 0.95}

    def run(self, minutes=1, every=1):
        rng = self.rng
        if rng.random() < 0.12:
            node, state = rng.choice(["c00", "c01", "c02", "g00", "g01"]), rng.choice(["down", "drained"])
            if self.nodes[node].state == "up":
                self.drain(node, state=state, reason=rng.choice(["bad DIMM", "Xid 79"]))
                self.evict([node])
            else:
                self.repair(node)
        self._on_poll(self.observation())
        self.now += minutes
