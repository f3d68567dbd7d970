"""What a column is, judged by its name.

A name is split into lower-case words and tried against the rules in order. Rules for outcomes and context come
first and fire on any telling word. A feature counts as known at diagnosis only if every word of its name is
accounted for, so `tumour size` is and `tumour size at week 12` is not.
"""

import re
from functools import cache

from bctk.readers.columns import Column, Modality

RECEPTORS = ("er", "pr", "hr", "her2")
PARTS = {"hr": ("er", "pr"), "npi": ("nodes", "grade", "size"), "stage": ("nodes", "size", "m_stage")}
"""Concepts that are worked out from others. Neither may predict the other."""
UNRECOGNISED = Column(at_diagnosis=False)


def _outcome(concept: str, sources: tuple[str, ...] = (), modality: Modality | None = None) -> Column:
    return Column(role="outcome", at_diagnosis=False, concept=concept, sources=sources, modality=modality)


def _context(concept: str) -> Column:
    return Column(role="context", at_diagnosis=False, concept=concept)


def _feature(concept: str | None, modality: Modality) -> Column:
    return Column(concept=concept, modality=modality)


_DEATH = r"os|dss|bcss|css|death|deaths|dead|died|deceased|alive|vital|mortality|surv|survival|survived|sstat|dod"
_RELAPSE = (
    r"[dpre]fs|d[mr]f[si]|idfs|lrfs|ddfs|[drp]fi|bcfi|tt[prf]|lrr|ibtr|recur\w*|relaps\w*|progress\w*"
    r"|(disease|event|metastasis) free|distant (metastas[ie]s|mets?)"
    r"|mfs|tdm|^((bone|brain|liver|lung|visceral) )?(metastas[ie]s|metastatic|mets)( status)?$"
)
_SPAN = r"time|t|days?|weeks?|months?|mos?|years?|yrs?|duration|interval"
_RADIOMIC = r"glcm|glrlm|glszm|gldm|gldzm|ngtdm|ngldm|firstorder|original shape\w*|haralick|wavelet|tspm|tscm|tsfos"
_SCAN = (
    rf"{_RADIOMIC}|d?lbp|d?hog|texture|solidity|elongation|compactness|irregularity|spiculation|axis length"
    r"|enhanc\w*|wash ?(in|out)|uptake|time to peak|ser|ftv|bpe|adc|ktrans|kep|sphericity|entropy|kurtosis|skewness"
    r"|autocorrelation|homogeneity\d?|dissimilarity|cluster (prominence|shade|tendency)|post ?con|fgt|tissue t1"
    r"|radius|perimeter|smoothness|concavity|concave points|symmetry|fractal|area (mean|se|worst)|(mean|worst) area"
)
_SURELY_LATER = (
    r"(?<!t1 )(?<!t1w )post(?! ?(con|gad|menop))|post(op|tx|nact?|treatment)|after|^mid|mid$|eot|(?<= )v[2-9]$|c\dd\d+"
    r"|delta|pch|change$|reduction|shrinkage|pre ?surg\w*|inter ?reg\w*"
    r"|\d+ ?(mo|months?|wks?|weeks?|cycles?)|(wk|week|month|cycle|day) ?[1-9]\d*"
)
_LATER = (
    rf"{_SURELY_LATER}|following|residual|final|late(?! enhanc)|later|end|second|subsequent|change|yp?[tnm]|ypstage"
    r"|\d+ ?m|pre ?op\w*|at metastas[ie]s|^(adc|ftv|ser)( \w+)? ([2-9]|early|diff)$"
)

# These fire wherever in the name they match.
_TELLING: list[tuple[str, Column]] = [
    (r"^diagnostics", _context("acquisition")),
    (r"(other|opposite) side|contralateral (er|pr|her2|grade|subtype)", _context("other side")),
    (r"^(metastatic|metastas[ie]s|distant \w+) at (presentation|diagnosis)", _feature("m_stage", "clinical")),
    (r"^(diagnosis age|age( in)?( years)? at (initial pathologic )?(diagnosis|dx))$", _feature("age", "clinical")),
    (r"^(days (to|from) birth|birth days to|birth from .*|date of birth days)$", _feature("age", "clinical")),
    (r"^(race|ethnicity) id$", _feature("race", "clinical")),
    (r"^(hrt|hormone replacement( therapy)?|oral contraceptives?)( use)?$", _feature(None, "clinical")),
    (r"family history|fh", _feature("family_history", "clinical")),
    (r"nte|new (tumor|neoplasm|primary)|(tumor|cancer|disease) status$", _context("follow-up")),
    (r"last|lost|contact|follow ?up|fup?|futime|f u|survival (unit|type)|aol", _context("follow-up")),
    (rf"(date|age|site|location|type|cause)\b.*\b({_DEATH}|{_RELAPSE})", _context("follow-up")),
    (rf"({_DEATH}|{_RELAPSE})\b.*\b(site|location|type|cause)|({_DEATH}|{_RELAPSE}) date", _context("follow-up")),
    (r"oncotype\w*|odx|recurrence score|^rs( score)?$", _outcome("oncotype", modality="genomic")),
    (rf"^({_DEATH}|{_RELAPSE}|event) (at |within )?\d+ ?({_SPAN}|y)$", _outcome("event")),
    (rf"^\d+ ?({_SPAN}|y) ({_DEATH}|{_RELAPSE}|event)", _outcome("event")),
    (rf"({_SPAN})\b.*\b({_DEATH}|{_RELAPSE}|event|metastas[ie]s|mets?)", _outcome("duration")),
    (rf"({_DEATH}|{_RELAPSE}|event)\b.*\b({_SPAN})|^(time|duration|tte|months|days)$", _outcome("duration")),
    (_DEATH, _outcome("death")),
    (_RELAPSE, _outcome("relapse")),
    (r"^redcap|^complete( \d+)?$", _context("record")),
    (r"events?|censor\w*|cens|^status$|^fustat$", _outcome("event")),
    (r"pcr|p cr|rcb|respon\w+|recist|miller payne|residual|yp ?[tnm]\w{0,3}|ypstage", _outcome("response")),
    (r"clin resp|pepi|cps eg|chevallier|sataloff|tumor regression", _outcome("response")),
    (r"histolog\w* (sub ?)?type|icd o 3 histology", _feature("histology", "pathology")),
    (r"pam ?50|claudin|intrinsic|int ?clust\w*|integrative cluster", _outcome("subtype", modality="genomic")),
    (r"(three|3) ?gene|scmod\d|scmgene|ic10|tnbc ?type|tnbc \w+ \d ?class", _outcome("subtype", modality="genomic")),
    (r"^bp\b.*\b(her2|hr|immune)|^rps \d|^drd immune|her2 \d state|i spy2 subtypes?", _outcome("subtype", RECEPTORS)),
    (r"blue ?print|^bp sub ?type|^(immune|drd)$|^(basal|luminal|her2) index$", _outcome("subtype", modality="genomic")),
    (r"(mol|molecular|receptor|ihc|surrogate|clinical|hr|her2) (sub ?types?|group)", _outcome("subtype", RECEPTORS)),
    (r"tnbc|triple neg\w*|^tn$|(hr|er|pr) her2|st gallen|luminal|^lum ?[ab]$", _outcome("subtype", RECEPTORS)),
    (r"sub ?types?|^basal( like)?$", _outcome("subtype")),
    (r"^(final |pathologic\w* )?(diagnosis|dx)$|^classification$|^(is )?(malignan\w+|benign)$", _outcome("diagnosis")),
    (r"^(label|target|class|outcome|truth|ground truth|y)$|outcome", _outcome("label")),
    (
        r"\w*therap\w+|treat\w*|tx|trt\w*|rx|chemo(?!kine)\w*|\w*adjuvant|nact?|radiation|irradiat\w+|rt|xrt|arm|regimen|drugs?"
        r"|dose|cycles?|medications?|endocrine|tamoxifen|trastuzumab|herceptin|pertuzumab|taxanes?|paclitaxel"
        r"|anthracyclines?|aromatase|surg\w+|\w+ectomy|bcs|re ?excision|resection|operation|alnd|slnb|margin status"
        r"|^hormon(e|al)$|^ht$",
        _context("treatment"),
    ),
    (r"ids?|uuid|barcode|mrn|\w{2,}(?<=patient)id|(case|sample|subject|tissue|study)id|accession", _context("id")),
    (r"file ?name|path$|^(image|mask|series|dataset|notes?|comments?)$", _context("record")),
    (r"^(anatomic|tumor|primary)\b.*\b(site|subdivision)$|icd o 3 site", _feature("location", "clinical")),
    (r"^site$|(source|study|trial) site|cent(er|re)$|hospital|institution|cohort|batch|plate|^study", _context("site")),
    (r"date|dob|(dx|diagnosis) year|year of|^year$|days to|^visit$|^time ?point$", _context("date")),
    (
        r"consent|form|collection|freeze|pan ?can\w*|staging edition|version|project|verification|number of samples"
        r"|sample (type|count)|somatic status|metastasis site|metastatic (site|tumor)|^fold$|^split$",
        _context("record"),
    ),
    (
        r"manufacturer|scanner|vendor|field strength|scan options|(repetition|echo) time|flip angle|slice thickness"
        r"|acquisition|contrast (agent|bolus)|fov|pixel (size|spacing)|reconstruction diameter|position (of|during)"
        r"|^(rows|columns|spacing)$|^(start|end) (row|column|slice)$",
        _context("acquisition"),
    ),
]

# These must account for the whole name, with the help of the qualifiers below.
_FEATURES: list[tuple[str, Column]] = [
    (r"her ?2( neu)?|erbb2 (status|ihc|fish)|c erb ?b ?2|ce(nt|p) ?17", _feature("her2", "pathology")),
    (r"er(pos|status)?|o?estrogen", _feature("er", "pathology")),
    (r"pg?r(pos|status)?|progesterone", _feature("pr", "pathology")),
    (r"hr|hormone receptors?", _feature("hr", "pathology")),
    (r"ki ?67|mib ?1", _feature("ki67", "pathology")),
    (r"mamma ?print|mp[12]?|70 genes?", _feature("mammaprint", "genomic")),
    (r"npi|nottingham prognostic index", _feature("npi", "pathology")),
    (r"age at (biopsy|(study )?entry|menarche)|age( y)?", _feature("age", "clinical")),
    (r"sex|gender", _feature("sex", "clinical")),
    (r"race|ethnicity|(genetic )?ancestry", _feature("race", "clinical")),
    (r"(pre|post)?menopaus\w+", _feature("menopause", "clinical")),
    (r"bmi|body mass index|weight|height|parity|smok\w+|alcohol|menarche|signs|symptoms", _feature(None, "clinical")),
    (r"ecog|karnofsky|charlson|comorbidit\w+|diabetes|hypertension|pregnancies", _feature(None, "clinical")),
    (r"prior (dx|diagnosis|cancer)|history other malignancy", _feature("prior_cancer", "clinical")),
    (r"stag(e|ing)|[cp]?tnm|^[cp]?[tnm]$|by 1|(clinical|pathologic) [tnm]|ajcc", _feature("stage", "clinical")),
    (r"grade|grading|nhg|sbr|elston( ellis)?|bloom richardson|differentiation", _feature("grade", "pathology")),
    (r"histo\w*|oncotree|(cancer|tumor) type|morphology", _feature("histology", "pathology")),
    (r"cellularity|purity|s?tils?|lvi|\w*vascular invasion|mito(tic|ses)|necrosis", _feature(None, "pathology")),
    (r"nodes?|nodal|ln|lymphadenopathy", _feature("nodes", "clinical")),
    (r"(tum)?size|diameter", _feature("size", "clinical")),
    (r"laterality|side|quadrant|location|bilateral|multi(focal|centric)\w*|focality", _feature("location", "clinical")),
    (r"n?s?tmb|mutation (count|burden|load)|aneuploidy|fraction genome altered|fga|hrd", _feature(None, "genomic")),
    (r"msi ?(sensor|mantis)?|(buffa|winter|ragnum) hypoxia|break load|ploidy", _feature(None, "genomic")),
    (
        r"^status (\d\d? )?\d\d?[pq]$|^\S+ (mut|mutation|mutated|amp|del|cna)$|brca[12]? status|^g?brca$",
        _feature(None, "genomic"),
    ),
    (
        r"bi ?rads|shape|margins?|density|calcifications?|echogenicity|posterior( acoustic shadowing| features)?|halo"
        r"|architectural distortion|skin thickening|tissue composition|solid|volume|ld|surface area",
        _feature(None, "radiology"),
    ),
]
_QUALIFIER_WORDS = """
    a and at by in of or the per to status state score level value category class code group label type index count
    number total positive pos negative neg percent percentage pct ratio intensity ihc fish ish cish snp6 measured
    receptor allred h amplified amplification tumor cancer neoplasm disease lesion mass breast primary invasive
    patient diagnosis dx presentation screening baseline initial enrolment enrollment pre clinical path pathologic
    pathological histologic histological nottingham nuclear tubule mitotic overall t n m pt pn pm ct cn cm mm kg
    years yrs ajcc american joint committee on metastasis lymph node nodes axillary examined he suspicious inferred
    detailed other nonsynonymous raw mb mantis nx mx replaced most positivity icd o multifocal largest longest max
    maximum radiomics ethnicity mammography mammographic characteristics us ultrasound mri features findings size
    stage no cat ca tum num expression labelling labeling proliferation copy low stromal
"""
_QUALIFIERS = frozenset(_QUALIFIER_WORDS.split())
_IMAGING_WORDS = frozenset({"mammography", "mammographic", "us", "ultrasound", "mri"})


_CAPITAL_STARTS_WORD = re.compile(r"(?<=[A-Za-z][a-z])(?=[A-Z])|(?<=[A-Z\d])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W_]+")
# GEO's channel, REDCap's number of a choice, and a legend in brackets.
_TRIMMING = re.compile(
    r"[:.]ch1$|___\d+$|[(\[](\d ?=.*|choice=.*|.*e\.g\..*|\d([-/]\d)+|y(es)?/no?|kg/m.+)[)\]]$", re.I
)
_BEFORE_TREATMENT = re.compile(r"\b(pre|before|prior to) ?(treatment|tx|nact?|therapy|chemo\w*)\b")
# German, French and Spanish. Outcomes matter most: one that is not recognised could pass for a feature.
_FOREIGN = {
    "recurrence": r"\w*rezidiv\w*|r[ée]cidiv[ea]|rechute|reca[íi]da",
    "metastasis": r"\w*metastasen|m[ée]t[aá]stas[ei]s?",
    "death": r"tod|verstorben|d[ée]c[èe]s|d[ée]c[ée]d[ée]e?|muerte|fallecid[oa]|exitus",
    "survival": r"\w*(ü|ue)berleben\w*|survie|supervivencia",
    "followup": r"nachbeobachtung\w*|suivi|seguimiento",
    "therapy": r"\w*th[ée]rapie|\w*terapia|bestrahlung|chirurgie|cirug[íi]a",
    "months": r"monate|mois|meses",
    "years": r"jahre|ans|años",
    "age": r"alter|âge|edad",
    "size": r"(tumor)?gr(ö|oe)sse|taille( tumorale| mm)|tamaño( tumoral)?",
    "date": r"\w*datum|fecha",
}
_FOREIGN_WORD = re.compile(rf"\b(?:{'|'.join(f'(?P<{english}>{words})' for english, words in _FOREIGN.items())})\b")


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b")


_TELLING_RULES = [(_compile(pattern), column) for pattern, column in _TELLING]
_FEATURE_RULES = [(_compile(pattern), column) for pattern, column in _FEATURES]
_RADIOMIC_RULE, _SCAN_RULE, _LATER_RULE = _compile(_RADIOMIC), _compile(_SCAN), _compile(_LATER)
_SURELY_LATER_RULE = _compile(_SURELY_LATER)
_ANY_RULE = _compile("|".join([_SCAN, *(pattern for pattern, _ in _TELLING + _FEATURES)]))


def words_of(name: str) -> str:
    """`ERStatus (IHC)` as `er status ihc`."""
    name = _TRIMMING.sub("", name)
    spaced = name if name.isupper() or name.islower() else _CAPITAL_STARTS_WORD.sub(" ", name)
    return " ".join(_WORD.findall(spaced.casefold())).replace("tumour", "tumor")


@cache
def recognise(name: str) -> Column:
    """The role of a column with this name. An unknown name is a feature not known to precede the outcome."""
    # Capitals may start words, as in `ERStatus`, or not, as in `TNBCtype`.
    spellings = dict.fromkeys((words_of(name), words_of(name.lower())))
    english = (_FOREIGN_WORD.sub(lambda found: str(found.lastgroup), words) for words in spellings)
    return next((column for column in map(_judge, english) if column is not UNRECOGNISED), UNRECOGNISED)


def says_later(name: str) -> bool:
    """Whether the name places a measurement after baseline, as `volume_post` does."""
    return bool(_SURELY_LATER_RULE.search(words_of(name)))


def _judge(words: str) -> Column:
    if not _ANY_RULE.search(words):
        return UNRECOGNISED
    if _BEFORE_TREATMENT.search(words) and (early := _judge(_BEFORE_TREATMENT.sub("baseline", words))).at_diagnosis:
        return early
    telling = next((column for rule, column in _TELLING_RULES if rule.search(words)), None)
    # GLCM has a feature called Id.
    if _SCAN_RULE.search(words) and (telling is None or (telling.concept == "id" and _RADIOMIC_RULE.search(words))):
        later = bool(_LATER_RULE.search(re.sub(r"\bpost ?con\w*", "", words)))
        return Column(modality="radiology", at_diagnosis=not later)
    if telling is not None:
        return UNRECOGNISED if telling.role == "feature" and _LATER_RULE.search(words) else telling
    column = UNRECOGNISED
    for rule, candidate in _FEATURE_RULES:
        if rule.search(words):
            # A metastasis is part of staging, but its own size or receptors came later.
            later = "at metastasis" in words or ("metastasis" in words and candidate.concept not in ("stage", "nodes"))
            if not later and _QUALIFIERS.issuperset(rule.sub(" ", words).split()):
                imaged = candidate.concept in ("size", "nodes") and _IMAGING_WORDS.intersection(words.split())
                return candidate.model_copy(update={"modality": "radiology"}) if imaged else candidate
            if column is UNRECOGNISED and candidate.concept in (*RECEPTORS, "ki67", "mammaprint"):
                # It keeps its concept, so that a label made from receptors still excludes it.
                column = candidate.model_copy(update={"at_diagnosis": False})
    return column
