"""What is worked out from a sweep's records: the ranking, estimates, the verdict, what the verbs return."""

from sweep.results.estimates import confirmed_quantities, interval
from sweep.results.outcomes import Confirmation, Estimate, Estimates, Run, Status
from sweep.results.sweep_results import Results
from sweep.results.verdict import Verdict, confirmation_of, in_brief, status_of, verdict_of
