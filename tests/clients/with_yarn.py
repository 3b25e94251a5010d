"""yarn-api-client, unchanged: with_yarn.py URL TOKEN."""

import sys
import time
from typing import Any

from requests import PreparedRequest
from yarn_api_client import ResourceManager


def bearer(request: PreparedRequest) -> PreparedRequest:
    request.headers["Authorization"] = f"Bearer {sys.argv[2]}"
    return request


def definition(containers: int) -> dict[str, Any]:
    now = int(time.time() * 1000)
    stage = {"capability": {"memory": 64, "vCores": 1}, "num-containers": containers, "duration": "60000"}
    requests = {"reservation-request-interpreter": 0, "reservation-request": stage}
    return {"arrival": now, "deadline": now + 3_600_000, "reservation-requests": requests}


def reserved(reservation: str) -> list[int]:
    found = yarn.cluster_reservations(queue="default", reservation_id=reservation).data["reservations"]
    return [
        stage["num-containers"]
        for each in found
        for stage in each["reservation-definition"]["reservation-requests"]["reservation-request"]
    ]


yarn = ResourceManager([sys.argv[1]], auth=bearer)
assert yarn.cluster_metrics().data["clusterMetrics"]["totalVirtualCores"] == 4
assert [node["state"] for node in yarn.cluster_nodes().data["nodes"]["node"]] == ["RUNNING"]
assert yarn.cluster_scheduler_queue("lab")["capacity"] == 75

app = yarn.cluster_new_application().data["application-id"]
yarn.cluster_submit_application({"application-id": app, "am-container-spec": {"commands": {"command": "sleep 600"}}})
while yarn.cluster_application_state(app).data["state"] != "RUNNING":
    time.sleep(0.1)
assert [each["id"] for each in yarn.cluster_applications(states=["RUNNING"]).data["apps"]["app"]] == [app]
while yarn.cluster_application_kill(app).data["state"] != "KILLED":
    time.sleep(0.1)

booking = yarn.cluster_new_reservation().data["reservation-id"]
submission = {"queue": "default", "reservation-id": booking, "reservation-definition": definition(2)}
yarn.cluster_submit_reservation(submission)
assert reserved(booking) == [2]
yarn.cluster_update_reservation({"reservation-id": booking, "reservation-definition": definition(3)})
assert reserved(booking) == [3]
yarn.cluster_delete_reservation(booking)
assert reserved(booking) == []
