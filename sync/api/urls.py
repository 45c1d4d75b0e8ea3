from django.urls import re_path

from sync.api import data, evm, proofs, status
from sync.api.consumer import Subscription

_STREAM = "(?P<db_type>[^/]+)/(?P<chain>[^/]+)/(?P<network>[^/]+)"
_EVM = "(?P<db_type>evm)/(?P<chain>[^/]+)/(?P<network>[^/]+)"
_ROUTES = {
    f"snapshot/{_EVM}": evm.Pages,
    f"snapshot/{_EVM}/since/(?P<height>[^/]+)": evm.Pages,
    "notes/{}/(?P<kind>[^/]+)": evm.Notes,
    "status": status.Status,
    "status/{}": status.Status,
    "catalog": status.Catalog,
    "validator-heartbeat/{}": status.Heartbeat,
    "validator-status": status.ValidatorStatus,
    "validator-status/{}": status.ValidatorStatus,
    "halt/clear/{}": status.ClearHalt,
    "schema/{}": data.Schema,
    "snapshot/{}": data.Full,
    "snapshot/{}/since/(?P<height>[^/]+)": data.Since,
    "snapshot-rows/{}/(?P<table>[^/]+)": data.Rows,
    "snapshot-dispensers/{}": data.Dispensers,
    "marks/{}": data.Marks,
    "digests/{}": data.Digests,
    "buckets/{}": data.Buckets,
    "transparency/{}/roots": proofs.Roots,
    "transparency/{}/proof/(?P<height>[^/]+)": proofs.Proof,
    "transparency/{}/root/latest": proofs.LatestRoot,
    "checkpoint/{}/(?P<which>[^/]+)": proofs.Checkpoint,
}

urlpatterns = [re_path(f"^{route.format(_STREAM)}/?$", view.as_view()) for route, view in _ROUTES.items()]
sockets = [re_path(f"^subscribe/{_STREAM}/?$", Subscription.as_asgi())]
