"""Finding, starting and reading the Prefect server. Only `attach` and `process` import Prefect."""
