"""Routes for what sets a client apart: its world, the model that it is handed, and the rates of its vehicle's class."""

from collections import defaultdict
from statistics import fmean
from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from fleetgate.aggregate.release import Outcome
from fleetgate.core.errors import InputError
from fleetgate.failures.causes import BLOCKS
from fleetgate.federation import release_text
from fleetgate.federation.personal_report import personal_report
from fleetgate.report.wording import counted
from fleetgate.sim.driving.settings import STEP_SECONDS
from fleetgate.store.contents import own_scenario_clients
from fleetgate.store.records import Row
from fleetgate.store.releases import releases
from fleetgate_dashboard.history import Run
from fleetgate_dashboard.routing import Shape, TheClient, TheRun, table

router = APIRouter(tags=["clients"])
Finding = Literal["held", "open", "worse", "free"]
_RATES = ("sr", "cr", "c_ind")
_LATEST_ROUNDS = 10  # since a client scores as few as two episodes in one


class PersonalRow(Shape):
    client_id: int
    scenario: str | None = Field(description="Null for a site's own")
    outcome: Outcome | Literal["UNTESTED"]
    personal: bool = Field(description="Whether it is handed its personal model, or else the release")
    model_sha256: str = Field(description="Of its personal model")
    handed_sha256: str
    episodes: int | None = Field(None, description="Null, like all the rest, if it was not tested")
    personal_sr: float | None = None
    global_sr: float | None = None
    sr_finding: Finding | None = None
    personal_cr: float | None = None
    global_cr: float | None = None
    cr_finding: Finding | None = None
    personal_c_ind: float | None = None
    global_c_ind: float | None = None
    c_ind_finding: Finding | None = None


class Road(Shape):
    letters: str
    blocks: list[str]


class World(Shape):
    scenario: str
    vehicle: str = Field(description="Its class")
    mass: float = Field(description="In kg")
    power: float = Field(description="In kW, the middle of the range from which each episode draws")
    friction: float = Field(description="Times the usual")
    noise: float = Field(description="On lidar and speed")
    delay: int = Field(description="In steps")
    delay_seconds: float
    roads: list[Road] = Field(description="Empty if each episode's is drawn by the scenario's geometry")
    randomised: float = Field(description="The share of its training episodes that draw other dynamics")


class ClientDetail(Shape):
    client_id: int
    own_scenario: bool = Field(description="Whether its site has trained on a scenario that the server does not know")
    world: World | None = Field(description="Null then, for a pooled learner, and unless the task is driving")
    words: list[str] = Field(description="Which model it is handed, and why. The first can stand alone")
    test: PersonalRow | None = Field(description="Of its personal model, from the run's end on")


class Rated(Shape):
    vehicle: str
    episodes: int
    sr: float
    cr: float
    c_ind: float


class ClassRow(Rated):
    clients: int = Field(description="Those that have rates. Each counts equally")


class WorstClient(Rated):
    client_id: int
    scenario: str
    tied: int = Field(description="How many others do just as badly")


class Vehicles(Shape):
    source: Literal["personal tests", "own scores"]
    words: str = Field(description="What the rates are of")
    classes: list[ClassRow]
    worst: WorstClient | None = Field(description="By SR less C_ind. Null if no client has rates")
    unrated: list[int] = Field(description="The clients that have none")


def _flat(row: Row) -> Row:
    if not (test := row["comparison"]):
        return row
    flat = row | {"episodes": test["episodes"]}
    for rate in _RATES:
        change, finding = test["changes"][rate], release_text.finding(test, rate)
        flat |= {f"personal_{rate}": change["candidate"], f"global_{rate}": change["release"]}
        flat[f"{rate}_finding"] = finding
    return flat


@table(router, "/runs/{run}/personal-models", PersonalRow)
def list_personal_models(run: TheRun) -> list[Row]:
    """Each against the release, on its client's own scenario. Empty before the run's end, and in other arms."""
    return list(map(_flat, personal_report(run.store, run.config) or ()))


def _world(run: Run, client: int) -> World | None:
    if not (task := run.driving()):
        return None
    scenario = task.scenario(task.clients()[client].name)
    car = scenario.shift.car
    return World(
        scenario=scenario.name,
        vehicle=car.vehicle_class,
        mass=car.platform.mass,
        power=car.platform.power,
        friction=car.friction,
        noise=car.observation_noise,
        delay=car.delay,
        delay_seconds=car.delay * STEP_SECONDS,
        roads=[Road(letters=road, blocks=[BLOCKS[block] for block in road]) for road in scenario.shift.roads],
        randomised=run.config.driving.randomise.share,
    )


def _handed_words(run: Run, client: int, rows: list[Row] | None) -> list[str]:
    round_ = releases(run.store, run.summaries())[-1].round
    model = release_text.model_name({"round": round_})
    if rows:
        own = release_text.personal_words(rows[client], run.config.generic_cost)
        return [*own, f"The global model that is handed out is {model}."]
    if rows is not None:
        return [f"For now it is handed {model}.", "Its personal model is tested at the run's end."]
    if run.config.find_arm().merge.per_client and round_ is not None:
        return [f"It is handed its own model of round {round_}.", "This arm has no common model."]
    return [f"It is handed {model}, as every client is."]


@router.get("/runs/{run}/clients/{client}")
def get_client(run: TheRun, client: TheClient) -> ClientDetail:
    """Its world, and the model that `export --client` hands it."""
    rows, private = personal_report(run.store, run.config), client in own_scenario_clients(run.store)
    return ClientDetail(
        client_id=client,
        own_scenario=private,
        world=None if private else _world(run, client),
        words=_handed_words(run, client, rows),
        test=PersonalRow(**_flat(rows[client])) if rows else None,
    )


def _tested_rates(run: Run) -> dict[int, Row]:
    """Empty while a decision by hand hands out a model that those tests did not drive."""
    rows = personal_report(run.store, run.config)
    if not rows or run.summaries()[-1]["release_sha256"] != releases(run.store, run.summaries())[-1].model_sha256:
        return {}
    return {
        row["client_id"]: {"episodes": test["episodes"]}
        | {rate: test["changes"][rate]["candidate" if row["personal"] else "release"] for rate in _RATES}
        for row in rows
        if (test := row["comparison"])
    }


def _scored_rates(run: Run, rounds: range) -> dict[int, Row]:
    scores, columns = defaultdict(list), ("client_id", "own_scenario", "n_episodes", "sr", "cr", "v")
    for row in (row for record in run.store.rounds(rounds.start, rounds.stop, columns) for row in record.clients):
        if row.get("sr") is not None and not row["own_scenario"]:
            scores[row["client_id"]].append(row | {"episodes": row["n_episodes"], "c_ind": row["cr"] + row["v"]})
    return {client: _pooled(own) for client, own in sorted(scores.items())}


def _pooled(rows: list[Row]) -> Row:
    means = {rate: fmean(row[rate] for row in rows) for rate in _RATES}
    return {"episodes": sum(row["episodes"] for row in rows)} | means


def _rates(run: Run) -> tuple[dict[int, Row], Row]:
    """By client, and what they are of."""
    if rates := _tested_rates(run):
        words = "From the personal tests: the model that each client is handed, on its own scenario."
        return rates, {"source": "personal tests", "words": f"{words} The same episodes chose that model."}
    rounds = range(run.store.rounds_done())[-_LATEST_ROUNDS:]
    words = (
        f"From the clients' own scores in the latest {counted(len(rounds), 'round')}. "
        "A client scores the model that it has just trained, which need not be the one that it is handed."
    )
    return _scored_rates(run, rounds), {"source": "own scores", "words": words}


@router.get("/runs/{run}/vehicles")
def get_vehicles(run: TheRun) -> Vehicles:
    """Stored rates for each class of vehicle, and the worst client. 404 unless each client drives its own."""
    if not (task := run.driving()):
        raise InputError("the run has no rates by vehicle: its task is not driving, or one learner drives them all")
    rates, source = _rates(run)
    if not rates:
        return Vehicles(**source, classes=[], worst=None, unrated=list(range(run.config.client_count)))
    vehicles, by_class = run.vehicles(), defaultdict(list)
    for client, own in rates.items():
        by_class[vehicles[client]].append(own)
    # As in `evaluate`, so that neither standing still nor rushing can hide.
    merit = {client: round(own["sr"] - own["c_ind"], 9) for client, own in rates.items()}
    worst = min(merit, key=merit.__getitem__)
    about: Row = {"client_id": worst, "scenario": task.clients()[worst].name, "vehicle": vehicles[worst]}
    return Vehicles(
        **source,
        classes=[ClassRow(vehicle=name, clients=len(own), **_pooled(own)) for name, own in by_class.items()],
        worst=WorstClient(**about | rates[worst], tied=list(merit.values()).count(merit[worst]) - 1),
        unrated=[client for client in range(len(vehicles)) if client not in rates],
    )


@table(router, "/runs/{run}/vehicles/classes", ClassRow)
def list_vehicle_classes(run: TheRun) -> list[Row]:
    """The classes of the above, as a table."""
    return [row.model_dump() for row in get_vehicles(run).classes]
