"""Semantic search with a real model, which must be downloaded. Run by `make test-embeddings`.

The records and their paraphrases are model-labelled.
"""

import os
import re
from pathlib import Path

import pytest

from tests.support.clients.http import expect, http
from tests.support.clients.surfaces import entity, field, store
from tests.support.outside import python_environment
from tests.support.processes import Process, free_port, is_listening

MODEL = "Xenova/all-MiniLM-L6-v2"
PACKAGES = "onnxruntime==1.32.0", "tokenizers==1.0.1", "huggingface-hub==2.9.0"
PARAPHRASES = {
    "Reset a forgotten password": "cannot remember my login credentials",
    "Request a refund for an order": "I want my money back",
    "Track the delivery of a parcel": "where is my package now",
    "Cancel a monthly subscription": "stop my recurring membership",
    "The laptop battery drains quickly": "notebook loses charge too fast",
    "Book a flight to Paris": "plane tickets for France",
    "Report a stolen credit card": "someone took my Visa",
    "Apply for parental leave": "time off after having baby",
    "The printer has a paper jam": "sheets stuck inside copier",
    "Wireless network keeps dropping": "wifi disconnects constantly",
    "Schedule a dentist appointment": "get my teeth checked",
    "Vegetarian options in the canteen": "meat-free lunch dishes",
    "Where to park a car at the office": "spaces for employee vehicles",
    "Close an account permanently": "delete my profile forever",
    "The heating is broken in the building": "radiators are cold",
    "Salary is paid on the last Friday": "when do wages arrive",
    "Dogs are welcome in the hotel": "can I bring my puppy",
    "Fire evacuation procedure": "how to escape during an emergency blaze",
    "Shoes are too small and need exchanging": "swap sneakers for bigger size",
    "Suspicious email asking for bank details": "phishing scam message",
}
OTHERS = """Change the shipping address; Download an invoice; Set up two-factor authentication;
Upgrade to the premium plan; The monitor flickers; Install the mobile app; Rent a bicycle;
Reserve a meeting room; Submit travel expenses; Renew a passport; Order business cards;
The keyboard types the wrong letters; Connect to the VPN; Join the pension scheme; Gym hours;
Redeem a gift voucher; Lost luggage at the airport; Export data to a spreadsheet; Dress code;
Public holidays this year; Recycle old electronics; The elevator is out of service; Sick leave;
Annual performance review; Coffee machine cleaning; Update the billing currency; Warranty terms;
Invite a teammate; Turn on dark mode; Student discounts; Train timetable; Visitor badges;
Back up photos; The phone screen is cracked; Water the plants; Late checkout fees;
Language courses for staff; Noise complaints; Refer a friend; First aid kit locations"""


@pytest.fixture
def endpoint():
    programs = python_environment("embeddings", *PACKAGES)
    port, script = free_port(), Path(__file__).with_name("embedding_service.py")
    with Process([programs / "python", "-P", script, port, MODEL], env=os.environ) as process:
        process.wait_until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}/v1"


def words(text):
    return set(re.findall(r"\w+", text.lower()))


@pytest.mark.timeout(900)
def test_a_paraphrase_with_no_shared_word_finds_its_record(
    endpoint, start_server, surface_env, surface_on, records
):
    assert not [text for text, query in PARAPHRASES.items() if words(text) & words(query)]
    texts = [*PARAPHRASES, *map(str.strip, OTHERS.split(";"))]
    reply = expect(http.post(f"{endpoint}/embeddings", json={"model": MODEL, "input": texts}), 200)
    for number, (text, each) in enumerate(zip(texts, reply["data"], strict=True)):
        store(records, {f"faq:{number}": {"id": text, "topic": text, "sense": each["embedding"]}})
    index = {"type": "vector", "vector_dim": 384, "source_field": "topic", "embedding_model": MODEL}
    faq = entity(
        "Faq", "faq:{id}", field("topic", "str", "text"), field("sense", "list[float]", index)
    )
    env = {"CONTEXTGW_EMBEDDING_ENDPOINT": endpoint, "CONTEXTGW_EMBEDDING_MODEL": MODEL}
    surface = surface_on(start_server(env=surface_env | env, jobs=True), faq).wait(records=60)

    for how in ("semantic", "hybrid"):
        tool = f"search_faq_by_sense_{how}"
        hits = sum(text in surface.ids(tool, query=q, k=3) for text, q in PARAPHRASES.items())
        print(f"{how}: {hits} of {len(PARAPHRASES)} in the top three of {len(texts)} records")
        assert hits >= 16
