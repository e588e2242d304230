"""On PYTHONPATH, this has a run renew its slot every 0.3 s, not every 225 s, and retry without a wait."""

import os

if "PREFECT__FLOW_RUN_ID" in os.environ:
    from prefect.concurrency import _leases

    assert _leases._RENEWAL_FRACTION and _leases._RENEWAL_RETRY_BASE_DELAY
    _leases._RENEWAL_FRACTION = _leases._RENEWAL_RETRY_BASE_DELAY = 0.001
