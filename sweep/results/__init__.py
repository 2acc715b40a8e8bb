"""What is worked out from a sweep's records: the ranking, estimates, the verdict, what the verbs return."""

from sweep.results.estimates import interval
from sweep.results.outcomes import Confirmation, Estimate, Estimates, Run, Status, status_of
from sweep.results.sweep_results import Results
from sweep.results.verdict import Verdict, confirmation_of, confirmed_quantities, in_brief, verdict_of
