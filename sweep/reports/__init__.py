"""Pictures, and the HTML report of docs/concepts/report.md. They are made from sweep directories alone."""
