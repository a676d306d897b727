"""What a backend does when a user signs up: python signup.py USER GOAL ZONE"""

import json
import os
import sys
from urllib.request import Request, urlopen


def post(path: str, user: str, body: dict) -> dict:
    headers = {
        "Authorization": f"Bearer {os.environ['ROTA_TOKEN']}",
        "Content-Type": "application/json",
        "X-Rota-User": user,
    }
    request = Request(os.environ["ROTA_URL"] + path, json.dumps(body).encode(), headers)
    with urlopen(request, timeout=30) as reply:
        return json.load(reply)


def sign_up(user: str, goal: str, zone: str) -> dict:
    """Safe to repeat: ids are the user's own, and the same body again changes nothing."""
    post("/agents", user, {"id": "scout", "goal": goal})
    # Jitter spreads the users of one zone over ten minutes.
    schedule = {"cron": "0 8 * * *", "timezone": zone, "jitter": "10m"}
    task = {"scheduledType": "digest", "schedule": schedule}
    return post("/actions", user, {"id": "morning-digest", "agentId": "scout", "taskConfig": task})


if __name__ == "__main__":
    print(sign_up(*sys.argv[1:])["scheduleText"])
