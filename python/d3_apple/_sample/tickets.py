"""Made-up customer messages: a problem, a feeling and a wish, in any order."""

import random
import re
from dataclasses import dataclass

from . import Labels

# "{a|b}" stands for either word.
_ITEM = "{order|parcel|package|delivery|shipment|box}"
_PRODUCT = "{app|website|site|software|dashboard|login page|server}"
_BILL = "{invoice|bill|receipt|statement|payment}"
_PROBLEMS = {
    "billing": (
        "{I was|We were|I got|I have been|My card was|My credit card was} {charged|billed} "
        "{twice|two times|too much|again}{| this month| for my subscription| for my order}.",
        "You {charged|billed|overcharged} {me|us|my card}{| twice| again| last week}.",
        f"{{My|The|Your}} {_BILL} {{is wrong|shows the wrong amount|is too high|is incorrect}}.",
        f"There is {{an extra|a double|an unknown|a duplicate}} {{fee|charge}} on my {_BILL}.",
        f"I have a {{question about|problem with}} {{my|the|this}} {_BILL}.",
        "The {price|cost} of my {plan|subscription} {went up|has doubled|is wrong}.",
        "My {payment|card} {failed|was declined|did not go through}.",
    ),
    "shipping": (
        f"{{My|The|Our}} {_ITEM} {{never arrived|has not arrived|hasn't arrived|is late|is lost"
        "|is missing|is delayed|still has not shipped|never came}.",
        f"{{My|The|Our}} {_ITEM} {{arrived|came|was delivered}} {{damaged|broken|late|empty}}.",
        f"The {{courier|driver|carrier}} {{lost|dropped|did not deliver}} {{my|our|the}} {_ITEM}.",
        f"{{My|The}} {_ITEM} {{went|was sent|was shipped}} to the wrong {{address|house|city}}.",
        f"{{Where is|When will you ship|When will you deliver|How do I track}} my {_ITEM}?",
        "The tracking {number|link} {shows nothing|has not changed in a week|is wrong}.",
    ),
    "technical": (
        f"{{The|Your|My}} {_PRODUCT} {{crashes|keeps crashing|freezes|is down|will not load"
        "|won't start|is broken|does not work|shows an error}"
        "{| on my phone| when I log in| again}.",
        "{I cannot|I can't|We cannot|I am unable to} {log in|sign in|reset my password"
        "|install the update|connect to the server|open the app}.",
        f"{{There is|I found|I keep getting}} {{a bug|an error|a blank screen}} in the {_PRODUCT}.",
        f"I have a {{question about|problem with}} {{your|the}} {_PRODUCT}.",
        "My {password|login|screen|account} {stopped working|does not work|is frozen}.",
    ),
}
_FEELINGS = {
    "calm": (
        "",
        "",
        "{Thanks|Thank you|Many thanks}{| for your help| in advance| so much}{.|!}",
        "{No rush|No hurry|No worries|It is not urgent|It is no big deal}.",
        "Have a {nice|good|lovely} {day|week}{.|!}",
    ),
    "annoyed": (
        "{This is|It is|That is|It's} {|a bit |rather |quite |getting |really }"
        "{annoying|frustrating|disappointing|irritating|inconvenient}{.|!}",
        "{I am|I'm|We are} {|a bit |rather |quite |getting }"
        "{annoyed|frustrated|disappointed|unhappy|not happy|tired of this}.",
        "I expected better{| from you}.",
    ),
    "furious": (
        "{This is|It is|That is|It's} {|absolutely |completely |totally }"
        "{outrageous|unacceptable|a disgrace|a scam|ridiculous|appalling}{!|!!!|.}",
        "{I am|I'm|We are} {|absolutely |so |really }{furious|livid|outraged|angry}{!|!!!|.}",
        "{Worst|The worst|Terrible} {service|company|support}{| ever}{!|!!!|.}",
        "I will {call my lawyer|sue you|never buy from you again}{!|.}",
    ),
}
_WISHES = {
    True: (
        "{I want|I would like|I'd like|I need|I demand|We want|Please give me|Give me} "
        "{a refund|a full refund|my money back}{| now| today}{.|!}",
        "{Please refund|Refund|Please reimburse} {me|it|my money|the full amount}{| now}{.|!}",
        "{Can|Could|May} I {get|have} {a refund|my money back}{|, please}?",
    ),
    False: (
        "",
        "",
        "{Please|Just} {fix it|look into it|sort it out|call me|let me know}{| now| today}{.|!}",
        "{Can|Could} you {help|help me|check|fix this|explain}{|, please}?",
        "{I want|I would like|I need} {an answer|an explanation|some help|it fixed}{| today}.",
        "{I do not|I don't} {want|need} {a refund|my money back}.",
    ),
}
_GREETINGS = ("", "", "", "{Hello|Hi|Hi there|Good morning|Dear support}{.|,}")
_ALTERNATIVES = re.compile(r"\{(.*?)\}")


@dataclass(frozen=True)
class Ticket:
    text: str
    labels: Labels


def ticket(seed: int) -> Ticket:
    rng = random.Random(seed)
    team, mood = rng.choice(list(_PROBLEMS)), rng.choice(list(_FEELINGS))
    refund = rng.random() < 0.5
    parts = [_PROBLEMS[team], _FEELINGS[mood], _WISHES[refund]]
    if rng.random() < 0.5:
        rng.shuffle(parts)
    template = " ".join(filter(None, map(rng.choice, [_GREETINGS, *parts])))
    text = _ALTERNATIVES.sub(lambda found: rng.choice(found[1].split("|")), template)
    return Ticket(text, {"team": team, "refund": refund, "mood": mood})
