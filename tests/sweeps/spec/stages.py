"""What a method gets, at each stage through which a trial's values pass."""

from pathlib import Path

from instaparam_core.params import validated_params
from instaparam_core.training.loading import load_method
from sweep.process.child import in_this_process
from sweep.spec import dump_spec, load_spec, trial_params


def received(spec, suggested=None):
    """A trial's Params. The stored sweep, and `train` and `sweep` on an export, must give the same."""
    params = trial_params(spec, suggested)
    with in_this_process():  # a child for each reading would take most of the tests' time
        return _the_same_at_each_stage(spec, params, suggested)


def _the_same_at_each_stage(spec, params, suggested):
    def reread(spec, searching):
        Path("stored.yaml").write_text(dump_spec(spec), encoding="utf-8")
        return load_spec("stored.yaml", searching=searching)

    assert {name: params[name] for name in suggested or {}} == (suggested or {})
    assert reread(spec, searching=True) == spec
    exported = spec.changed(params=params)
    later = [reread(exported, searching=False).params, trial_params(reread(exported, searching=True), None)]
    model = load_method(spec.method, spec.project).Params
    first, *others = (validated_params(model, values) for values in (params, *later))
    assert [dict(other) for other in others] == [dict(first)] * 2
    return first
