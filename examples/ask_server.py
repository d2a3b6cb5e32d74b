"""Ask a server from several threads: `python examples/ask_server.py [URL]`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import d3_apple

MESSAGES = [
    "My invoice shows the wrong amount. Please refund me.",
    "My parcel never arrived. Please look into it.",
]
QUESTIONS = {"refund": {"type": "noul", "instructions": "Does the customer want a refund?"}}

url = sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8000"
with d3_apple.load(url, timeout=60) as model, ThreadPoolExecutor() as threads:
    for response in threads.map(lambda message: model.system_one(message, QUESTIONS), MESSAGES):
        print(response["answers"]["refund"])
