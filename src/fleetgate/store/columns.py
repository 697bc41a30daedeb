"""The fixed columns of each table, in order. A value that does not apply is null."""

CANDIDATES = ("agg", "avg", "ft")
CONDITIONS = ("reward", "cost", "hard_cost")

# In place of `collisions`, in a task whose cost has no split.
COST_EPISODES = "cost_episodes"

CLIENT_DECISION_COLUMNS = (
    *("run_id", "arm", "seed", "round", "client_id", "p", "n_episodes", "successes", "collisions", "violations"),
    *("sr", "cr", "v", "sr_lower", "cr_upper", "v_upper", "d", "expected_sr", "expected_cr", "expected_v"),
    *("e_s", "e_c", "e_v", "ema_s", "ema_c", "ema_v", "c_max", "margin", "ema_margin", "gate", "lambda", "mu"),
    *("beta_sched", "beta_work", "score", "log_p", "log_gate", "beta_score", "log_z", "weight"),
)
CLIENT_CONTEXT_COLUMNS = (
    *("ema_sr_lower", "ema_cr_upper", "ema_v_upper", "scenario", "engine", "attempts", "multiplier_reset"),
    "own_scenario",
)
# Only a run that uses the defences, or masks, has these.
CLIENT_DEFENCE_COLUMNS = (
    *("update_norm", "size_ratio", "clip_factor", "drift_ratio", "drift_factor", "haste", "haste_factor"),
    *("frozen_changed", "d_claimed"),
    *("check_successes", "check_unsafe", "check_steps", "misreported", "misreported_allowed"),
    *("uncapped_weight", "weight_cap", "in_sum"),
)
CLIENT_COLUMNS = (
    *CLIENT_DECISION_COLUMNS,
    *("d_dist", "d_traf", "d_geo", "d_sem", "d_kin", "d_perc", "d6", "lambda_local", "train_steps", "score_steps"),
    *CLIENT_CONTEXT_COLUMNS,
)

ROUND_COLUMNS = (
    *("run_id", "arm", "seed", "round", "refit", "label", "flags", "entropy", "k_eff", "model_sha256"),
    *("engine", "accept_engine"),
    *("beta_sched", "beta_work", "gate_entropy", "score_entropy", "q", "c_hard", "c_max", "r_scale"),
    *("r2_s", "r2_c", "r2_v", "clients_sr", "clients_cr", "clients_v", "sr", "cr", "c_ind", "reward"),
    *(f"{name}_{what}" for name in ("prev", *CANDIDATES) for what in ("sha256", "sr", "cr", "c_ind", "reward")),
    *(f"{name}_{what}" for name in CANDIDATES for what in ("passed", "failed")),
    *(f"{name}_{test}_{what}" for name in CANDIDATES for test in CONDITIONS for what in ("mean", "se", "bound")),
    *(f"{test}_{what}" for test in CONDITIONS for what in ("margin", "episodes")),
    *("fit_episodes", "fit_steps", "serverops_episodes", "serverops_steps", "attempts", "seconds"),
    *("absent", "unscheduled", "distill_episodes", "distill_steps", "distill_kl_before", "distill_kl_after"),
    *("release_outcome", "release_round", "release_sha256", "release_episodes", "release_steps"),
)

EPISODE_COLUMNS = (
    "run_id",
    "engine",
    "round",
    "purpose",
    "scenario",
    "seed",
    "outcome",
    "proximity",
    "reward",
    "steps",
)
