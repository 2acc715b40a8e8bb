"""The one way in which runs on fresh seeds are compared. It knows no sweep, no file and no command.

Rows of runs that share seeds go in, and estimates, differences and a verdict come out. Read in this order:

1. `estimates`: a mean over seeds, with its 95% interval.
2. `rows`: one configuration's runs, and its estimates.
3. `image_noise`: how far a difference would move on other test images.
4. `differences`: one row minus another, with the noise of both the seeds and the images.
5. `ranking`: the best row against each other one, and which rows win.
6. `verdict`: what a ranking shows, and the reasons to doubt it.
7. `notation`: estimates as text.

The commands differ only in their rows, and in the sentence that they begin with:

| command                     | rows                                     | put into words by |
|-----------------------------|------------------------------------------|-------------------|
| `confirm`                   | the winner, and the search's first trial | `confirm_verdict` |
| `compare`                   | each method's winner in one setting      | `who_wins`        |
| `report` on several sweeps  | each sweep's confirmed winner            | `who_wins`        |
"""

from sweep.results.comparison.differences import Difference, difference
from sweep.results.comparison.estimates import Estimate, estimate
from sweep.results.comparison.notation import Spread, column, interval, spread_words
from sweep.results.comparison.ranking import Ranking
from sweep.results.comparison.rows import IGNORED_SEED, Row, measured_once
from sweep.results.comparison.verdict import Finding, Verdict, finding_of, too_few_seeds, with_doubts
