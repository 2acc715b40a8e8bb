"""The search: which trial comes next, which is cut short, and the Optuna study that holds them."""

import optuna

optuna.logging.set_verbosity(optuna.logging.WARNING)
