"""Replays of real runs: exact on both engines, true to the geometry, and plain about what cannot be shown."""

import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image, ImageColor
from typer.testing import CliRunner

from fleetgate.cli import app
from fleetgate.core.environment import Machine
from fleetgate.core.errors import InputError
from fleetgate.federation.config_file import load_config
from fleetgate.federation.machines import MachineLog
from fleetgate.replay import jobs, painting
from fleetgate.replay.gif import schedule
from fleetgate.replay.stored import Comparison
from fleetgate.replay.trace import BOX, Replay, placed
from fleetgate.store.contents import server_episodes
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.prune import prune
from fleetgate.store.records import encode
from support.federation import create, jump_config, play
from support.processes import fleetgate

SMALL = ["clients=2", "rounds=1", "iterations=1", "scoring.episodes=2", "driving.maps_per_stratum=1"]
SMALL += ["release.max_episodes=6"]
# So that the round publishes a new model.
LENIENT = ["acceptance.reward_margin=100", "acceptance.eps_c=1", "acceptance.hard_factor=10"]


def played(folder, config, pool):
    return play(create(folder, config), config, pool)


@pytest.fixture(scope="module")
def store(tmp_path_factory, pool):
    config = load_config(None, "quick", ["arm=E6", *SMALL, *LENIENT, "acceptance.n_eval=48"])
    return played(tmp_path_factory.mktemp("twin"), config, pool)


@pytest.fixture(scope="module")
def replays(store):
    """Two each of those that end in a collision, off the road, and at the goal."""
    comparison = Comparison(store, 0, "agg")
    pairs = comparison.pairs()
    chosen = [[p for p in pairs if p.prev.outcome == ending][:2] for ending in ("collision", "offroad", "success")]
    assert all(chosen)
    return [jobs.replay(comparison.plan(pair.episode)) for some in chosen for pair in some]


@pytest.fixture
def copy(store, tmp_path):
    return EmbeddedStore(shutil.copytree(store.folder, tmp_path / "copy"))


def command(*arguments):
    return CliRunner().invoke(app, ["replay", *map(str, arguments)], catch_exceptions=False)


def recorded(store, purpose, episode):
    return [row for row in server_episodes(store, store.rounds()[0]) if row["purpose"] == purpose][episode]


def outline(track, frame):
    pose = track.pose(frame) or track.poses[-1]
    if track.kind == "pedestrian":
        return shapely.Point(pose[:2]).buffer(track.width / 2)
    return shapely.Polygon(placed(BOX, pose, track.length, track.width))


def check_against_the_record(store, replay):
    """The track too, by the length of path that the run measured, and not only the result."""
    paved = shapely.Polygon(replay.road.surface[0], replay.road.islands)
    for side in replay.sides:
        row, drive = recorded(store, side.model, replay.episode), side.drive
        assert (side.exact, side.note, replay.seed) == (True, None, row["seed"])
        assert [getattr(drive.result, name) for name in ("outcome", "steps", "proximity", "reward")] == [
            row[name] for name in ("outcome", "steps", "proximity", "reward")
        ]
        path = shapely.LineString([drive.actors[0].pose(frame)[:2] for frame in range(row["steps"] + 1)])
        assert path.length == pytest.approx(row["measures"]["path_length"], rel=0.01, abs=0.1)
        assert np.trapezoid(drive.speed, dx=replay.step_seconds) == pytest.approx(path.length, rel=0.05, abs=0.5)
        assert paved.contains(path)
        assert all(paved.distance(shapely.Point(t.poses[0][:2])) < 0.1 for t in drive.actors if t.kind == "vehicle")
        assert bool(drive.moments) == side.recorded.unsafe


def test_a_twin_replay_is_the_recorded_episode(store, replays):
    for replay in replays:
        assert (replay.engine, [side.model for side in replay.sides]) == ("twin", ["agg", "prev"])
        check_against_the_record(store, replay)
    drives = [side.drive for replay in replays for side in replay.sides]
    assert {track.kind for drive in drives for track in drive.actors} == {"car", "vehicle", "pedestrian", "cyclist"}
    shocks = [span for drive in drives for span in drive.shocks if span[1] < drive.result.steps]
    assert shocks
    assert all((last - first + 1) % 5 == 0 for first, last in shocks)


def test_a_run_tested_in_metadrive_is_replayed_there(tmp_path, pool):
    apart = ["accept_engine=metadrive", "acceptance.n_eval=6", "driving.horizon=25"]
    store = played(tmp_path, load_config(None, "quick", ["arm=E6", *SMALL, *apart]), pool)
    plan = Comparison(store).plan(5)
    replay = pool.submit(jobs.replay, plan).result()
    assert replay.engine == "metadrive"
    check_against_the_record(store, replay)
    on_the_twin = jobs.replay(plan._replace(engine="twin"))
    assert (on_the_twin.road, on_the_twin.sides[1].exact) == (replay.road, False)


def test_each_moment_is_where_the_drawn_shapes_say(replays):
    kinds = set()
    for replay in replays:
        barriers = shapely.MultiLineString(replay.road.solid + replay.road.kerbs)
        for drive in (side.drive for side in replay.sides):
            if drive.result.outcome == "success":
                assert outline(drive.actors[0], drive.result.steps).distance(shapely.LineString(replay.road.goal)) < 5
            for moment in drive.moments:
                kinds.add(moment.kind)
                car = outline(drive.actors[0], moment.frame)
                assert car.distance(shapely.Point(moment.place)) < 0.3
                if moment.kind == "proximity":
                    check_proximity(drive, moment)
                    continue
                assert (moment.kind, moment.frame) == (drive.result.outcome, drive.result.steps)
                hit = barriers if moment.kind == "offroad" else outline(drive.actors[moment.other], moment.frame)
                assert max(hit.distance(car), hit.distance(shapely.Point(moment.place))) < 0.5
    assert kinds == {"proximity", "collision", "offroad"}


def check_proximity(drive, moment):
    car, other, frame = drive.actors[0], drive.actors[moment.other], moment.frame
    assert frame in dict(drive.proximity)
    assert moment.text.endswith(other.kind)
    figure, unit = moment.text.split()[2:4]
    apart = outline(car, frame).distance(outline(other, frame))
    if unit == "m":
        assert apart == pytest.approx(float(figure), abs=0.04)
    else:
        closing = drive.speed[frame] + 10 * math.dist(other.pose(frame)[:2], other.pose(frame - 1)[:2])
        assert apart <= (float(figure) + 0.01) * (closing + 1)
        assert float(figure) < 2


def test_a_replay_that_departs_from_the_record_says_how_and_why(copy):
    record = copy.rounds()[0]
    rows = server_episodes(copy, record)
    row = next(row for row in rows if row["purpose"] == "prev")
    true_reward, row["reward"] = row["reward"], math.nextafter(row["reward"], math.inf)
    with copy.lease() as lease:
        lease.keep_rounds(0)
        lease.commit_round(replace(record, episodes_sha256=copy.put_blob(encode({"episodes": rows}))))
    for round_, cpu in enumerate(("Z80", "6502")):
        MachineLog(copy).note(round_, evaluators={0: Machine(cpu, None, "", ())})
    candidate, prev = jobs.replay(Comparison(copy).plan(0)).sides
    assert (candidate.exact, prev.exact) == (True, False)
    assert f"reward {true_reward} (recorded {row['reward']})" in prev.note
    assert "CPU was Z80" in prev.note
    # A run with no record of its evaluators has only its own machine to go by.
    copy.delete_document("machines-from-round-0.json")
    copy.put_document("environment.json", encode({"cpu": "8086", "versions": {}}))
    assert Comparison(copy).plan(0).environment["cpu"] == "8086"


def pixels_of(frame, colour):
    return (np.asarray(frame.convert("RGB")) == ImageColor.getrgb(colour)).all(axis=2)


def test_the_command_writes_a_gif_that_pauses_on_the_accident(store, replays, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = replays[0]
    options = ["--candidate", "agg", "--episode", expected.episode]
    assert Replay.model_validate_json(command(store.folder, *options, "--json").stdout) == expected
    path, times = tmp_path / f"round-0-agg-episode-{expected.episode}.gif", schedule(expected)
    crash = expected.sides[1].drive.result.steps
    with Image.open(path) as gif:
        assert (gif.n_frames, gif.info["loop"]) == (len(times), 0)
        # The panel of prev, which is the right one, less its border.
        panel = np.s_[90:410, gif.width // 2 + 15 : -20]
        assert pixels_of(gif, painting.CAR)[panel].sum() > 100
        assert not pixels_of(gif, painting.UNSAFE)[panel].any()
        gif.seek(list(times).index(crash))
        assert gif.info["duration"] >= 1000
        assert pixels_of(gif, painting.UNSAFE)[panel][130:190, 170:230].sum() > 30
    assert path.stat().st_size < 3 * 2**20


def test_the_command_starts_from_the_head_of_its_list_and_shows_the_side_that_pruning_left(copy, tmp_path):
    assert prune(copy).models
    record = copy.rounds()[0]
    first = json.loads(command(copy.folder, "--list", "--json").stdout)[0]
    gone = next(name for name in ("agg", "avg") if record.models[name] != record.models["published"])
    assert Comparison(copy).pruned() == []
    assert Comparison(copy).plan().pair.episode == first["episode"]

    done = command(copy.folder, "--candidate", gone, "--whole-route", "--out", tmp_path / "a.gif")
    assert (done.exit_code, (tmp_path / "a.gif").exists()) == (0, True)
    assert f"The model {gone} of round 0 was pruned" in done.stderr
    assert ("(from the record)" in done.stdout, done.stdout.count("(as recorded)")) == (True, 1)

    copy.delete_blob(record.models["prev"])
    assert len(Comparison(copy, 0, gone).pairs()) == 48
    with pytest.raises(InputError, match=f"{gone} and prev of round 0 were both pruned"):
        Comparison(copy, 0, gone).plan()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ((1, None, 0), "no round 1: the run has finished 1"),
        ((-1, None, 0), "no round -1"),
        ((0, "prev", 0), "no candidate 'prev'; it has agg, avg, ft"),
        ((0, None, 48), "no episode 48: round 0 has 48"),
        ((0, None, -1), "no episode -1"),
    ],
)
def test_what_a_run_lacks_is_named(store, asked, message):
    with pytest.raises(InputError, match=message):
        Comparison(store, *asked[:2]).plan(asked[2])


def test_runs_with_nothing_to_replay_say_why(tmp_path, pool):
    with pytest.raises(InputError, match="finished no round"):
        Comparison(create(tmp_path / "new", jump_config()))
    with pytest.raises(InputError, match="E2 has no ServerOps"):
        Comparison(played(tmp_path / "untested", jump_config("arm=E2", "rounds=1", "release.enabled=false"), pool))
    fedavg = played(tmp_path / "jump", jump_config("arm=E2p", "rounds=1"), pool)
    with pytest.raises(InputError, match="no candidate 'agg'; it has avg, ft"):
        Comparison(fedavg, 0, "agg")
    done = fleetgate("replay", fedavg.folder, cwd=tmp_path)
    assert (done.returncode, "nothing to draw from above" in done.stderr) == (2, True)
    assert "avg beside prev: 24 episodes" in command(fedavg.folder, "--list", "--candidate=avg").stdout
    with pytest.raises(InputError, match=r"must end in \.gif"):
        command(fedavg.folder, "--out", "a.png")


def test_evaluate_draws_the_two_models_that_it_compares(tmp_path):
    keys = ["--engine=twin", "--episodes=1", "--workers=1", "--set=driving.maps_per_stratum=1", "--suite=ft", "--json"]
    done = fleetgate("evaluate", "pretrained", "--against=theta_0", "--gif=a.gif", *keys, cwd=tmp_path)
    card = json.loads(done.stdout)
    assert card["seconds_to_goal"] == (pytest.approx(card["steps"] / 10) if card["sr"] else None)
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames > 10
    for wrong, words in (
        (["--gif=b.gif"], "needs an episode to draw"),
        (["--against=theta_0", "--gif=b"], "must end in .gif"),
    ):
        assert words in fleetgate("evaluate", "pretrained", *wrong, *keys, cwd=tmp_path).stderr
