"""Words that mean the same: spellings of one level, and the words for an event and its absence."""

import re
import unicodedata

_SYNONYMS = {
    **dict.fromkeys(("pos", "positve", "postive", "+", "+ve", "positiv", "positif", "positivo"), "positive"),
    **dict.fromkeys(("neg", "negtive", "-", "-ve", "negativ", "négatif", "negatif", "negativo"), "negative"),
    **dict.fromkeys(("y", "true", "ja", "oui", "sí", "checked"), "yes"),
    **dict.fromkeys(("n", "false", "nein", "non", "unchecked"), "no"),
}
_EVENT = re.compile(
    r"yes|positive|dead|died|death|deceased|expired|event|recur(red|rence)?|relapsed?|progress(ed|ion)|metastasis"
    r"|recurred/progressed|deadwithtumou?r|pcr|r|responder|response"
)
_NO_EVENT = re.compile(
    rf"no|negative|alive|living|censored|ned|nr|rd|residual(disease)?|aliveordeadtumou?rfree"
    rf"|(no|non|not)[-_]?({_EVENT.pattern})|(disease|event|tumou?r|recurrence|relapse|progression)[-_]?free"
)


def level_key(level: str) -> str:
    """What is left of a level without its case, spacing and closing full stop."""
    key = "".join(unicodedata.normalize("NFKC", level).casefold().split()).replace("−", "-")
    key = re.sub(r"(?<=[a-z])\.$|(?<=\d)\.0+$", "", key)
    return _SYNONYMS.get(key, key)


def event_code(level: str) -> int | None:
    """1 if the level says that the event happened, 0 if that it did not, and None if it says neither."""
    key = level_key(level)
    if coded := re.fullmatch(r"([01])(:.*)?", key):
        return int(coded[1])
    return 1 if _EVENT.fullmatch(key) else 0 if _NO_EVENT.fullmatch(key) else None


def is_bad_news(level: str) -> bool:
    """Whether, of two classes, this is the one that a test is meant to detect."""
    disease = r"malignan\w+|cancer|carcinoma|tumou?r|invasive|metastatic|high([-_]?risk)?|poor|case|sick|diseased"
    return event_code(level) == 1 or bool(re.fullmatch(disease, level_key(level)))


def same_level(typed: str, level: str) -> bool:
    """Whether a user who types this means that level. The code of `1:Recurred`, or its words, will do."""
    key, full = level_key(typed), level_key(level)
    coded = re.fullmatch(r"(\d+):(.+)", full)
    return key == full or bool(coded and key in (coded[1], level_key(coded[2])))
