"""What is worked out from a sweep's records. Nothing here trains, and nothing writes a file.

- One sweep: `trials` → `objective`, which ranks them → `history` → `sweep_results`.
- Runs on fresh seeds: `comparison/` has all the statistics. `confirmed`, `sensitivity` and `compared` hand it
  the rows of `confirm`, `confirm --vary` and `compare`.
- In words: `verdict` and `who_wins`, `explanations`, and the tables with their `captions`.
- What the verbs return: `outcomes`.
"""

from sweep.results.comparison import Estimate, Verdict, interval
from sweep.results.confirmed import confirmed_quantities
from sweep.results.outcomes import Confirmation, Estimates, Run, Status
from sweep.results.sweep_results import Results
from sweep.results.verdict import confirmation_of, in_brief, status_of, verdict_of
