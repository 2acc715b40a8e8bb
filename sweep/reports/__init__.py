"""Pictures, and the HTML report of docs/report.md. They are made from sweep directories alone."""
